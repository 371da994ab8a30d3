"""Runs one job in a child process and brings back its answer."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from convertkit.config.scratch import check_not_full, check_room
from convertkit.errors import BadInput, Unavailable
from convertkit.tracer.environments import MXNET_2, MissingModule

__all__ = ["Crashed", "JobFailed", "MissingModule", "run_job"]


class _NoMxnet(MissingModule):
    """The child's interpreter cannot import MXNet."""


class JobFailed(BadInput):
    """MXNet, or the user's code, raised an exception."""


class Crashed(Unavailable):
    """The child ended with no answer."""


def run_job(
    job: str,
    arguments: dict[str, Any],
    folder: Path,
    python: str | None = None,
    environment: dict[str, str] | None = None,
) -> Any:
    """Runs a job of `child.py` and returns its result. The two exchange files in `folder`.

    With no `python`, this interpreter runs it if it can import MXNet, or else the managed one.
    """
    if python:
        return _run(job, arguments, folder, python, environment)
    try:
        return _run(job, arguments, folder, sys.executable, environment)
    except _NoMxnet:
        return _run(job, arguments, folder, MXNET_2.python(), environment)


def _run(
    job: str,
    arguments: dict[str, Any],
    folder: Path,
    python: str,
    environment: dict[str, str] | None,
) -> Any:
    executable = shutil.which(python)
    if executable is None:
        raise Unavailable(f"the interpreter '{python}' does not exist or cannot be run")
    request, answer = folder / "request.json", folder / "answer.json"
    request.write_text(json.dumps({"job": job, "arguments": arguments}, default=os.fspath))
    answer.unlink(missing_ok=True)
    # The child ends when its standard input closes, which happens however this process ends.
    childs_end, our_end = os.pipe()
    try:
        child = subprocess.run(
            [executable, str(Path(__file__).with_name("child.py")), str(request), str(answer)],
            stdin=childs_end,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env={**os.environ, **(environment or {})},
            check=False,
        )
    finally:
        os.close(childs_end)
        os.close(our_end)
    # A full disk is an OSError, so that no caller takes it for a graph that MXNet cannot run.
    check_not_full(folder)
    if child.returncode or not answer.exists():
        check_room(child.stdout, folder)
        code = child.returncode
        how = (
            f"was killed by {signal.Signals(-code).name}"
            if code < 0
            else f"stopped with code {code}"
        )
        last = "".join(f"\n  {line}" for line in child.stdout.splitlines()[-4:])
        raise Crashed(f"MXNet's process {how} during the {job} job{last}")
    reply = json.loads(answer.read_text())
    if "missing" in reply:
        raise (_NoMxnet if reply.get("mxnet") else MissingModule)(
            f"{executable} cannot import what the {job} job needs: {reply['missing']}"
        )
    if "no_room" in reply:
        raise OSError(reply["no_room"], os.strerror(reply["no_room"]), str(folder))
    if "system" in reply:
        raise Unavailable(reply["system"])
    if "error" in reply:
        raise JobFailed(reply["error"])
    return reply["result"]
