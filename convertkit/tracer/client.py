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

from convertkit.errors import BadInput, Unavailable


class MissingModule(Unavailable):
    """The child's interpreter lacks a package that the job needs."""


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
    """`folder` holds the request and the answer."""
    executable = shutil.which(python) if python else sys.executable
    if executable is None:
        raise Unavailable(f"the interpreter '{python}' does not exist or cannot be run")
    request, answer = folder / "request.json", folder / "answer.json"
    request.write_text(json.dumps({"job": job, "arguments": arguments}, default=os.fspath))
    answer.unlink(missing_ok=True)
    child = subprocess.run(
        [executable, str(Path(__file__).with_name("child.py")), str(request), str(answer)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env={**os.environ, **(environment or {})},
        check=False,
    )
    if child.returncode or not answer.exists():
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
        raise MissingModule(
            f"{executable} cannot import what the {job} job needs: {reply['missing']}"
        )
    if "system" in reply:
        raise Unavailable(reply["system"])
    if "error" in reply:
        raise JobFailed(reply["error"])
    return reply["result"]
