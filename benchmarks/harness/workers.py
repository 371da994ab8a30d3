"""Runs each engine in a process of its own, and lets them take turns.

A machine's speed drifts by tens of percent within minutes. Short turns spread that drift evenly, so
only ratios from one run mean anything.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from convertkit.runtime.format.manifest import WEIGHTS

CHECKOUT = Path(__file__).resolve().parents[2]


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--peers", default=".peers/bin/python", help="the interpreter that has the peers"
    )
    options.add_argument(
        "--old-mxnet",
        default=".peers/mxnet/bin/python",
        help="the interpreter that has requirements-mxnet.txt",
    )
    options.add_argument(
        "--work", type=Path, default=Path("build/benchmarks"), help="for bundles and exports"
    )
    options.add_argument("--threads", type=int, default=2)
    options.add_argument("--rounds", type=int, default=7)
    return options


class Worker:
    """An engine that has loaded a model. Its `request` is part of whatever it is asked."""

    def __init__(
        self,
        options: argparse.Namespace,
        engine: str,
        environment: Mapping[str, str] | None = None,
        request: Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        interpreters = {"convertkit": sys.executable, "mxnet_1": options.old_mxnet}
        python, self.request = interpreters.get(engine, options.peers), request or {}
        if not shutil.which(python):
            raise SystemExit(f"{engine} needs {python}; docs/performance.md shows how to make it")
        setup = json.dumps(
            {"engine": engine, "threads": options.threads, "work": options.work, **arguments},
            default=str,
        )
        self.process = subprocess.Popen(
            [python, "-m", "benchmarks.engines", setup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={
                **os.environ,
                "PYTHONPATH": str(CHECKOUT),
                "OMP_NUM_THREADS": str(options.threads),
                "TRANSFORMERS_VERBOSITY": "error",
                **(environment or {}),
            },
        )
        self.about = self._answer()
        self.results: Any = None  # of its latest call, unless they are an array

    def _answer(self) -> Any:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise SystemExit("an engine stopped; its error is above")
        return json.loads(line)

    def ask(self, **request: Any) -> Any:
        line = json.dumps({**self.request, **request}, default=str)
        print(line, file=self.process.stdin, flush=True)
        answer = self._answer()
        self.results = answer["results"]
        return answer

    def peak_bytes(self, bundle: Path) -> int:
        """The most memory that the process has held, counting all of a bundle's weights.

        Weights are mapped, so how many of them are resident would depend on the input.
        """
        process = Path("/proc", str(self.process.pid))
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())
        mappings = (process / "smaps").read_text()
        resident = re.findall(rf"{WEIGHTS}\n.*?^Rss:\s*(\d+)", mappings, re.M | re.S)
        return (int(peak) - sum(map(int, resident))) * 1024 + (bundle / WEIGHTS).stat().st_size

    def close(self) -> None:
        self.process.communicate()


def first_of(request: Mapping[str, Any], count: int) -> dict[str, Any]:
    """The change to a request that leaves only its first few texts or prompts."""
    return {key: request[key][:count] for key in ("texts", "ids") if key in request}


def race(
    workers: Mapping[str, Worker],
    rounds: int,
    calls: int,
    warm_up: Mapping[str, Any] | None = None,
    **request: Any,
) -> dict[str, float]:
    """Each engine's median time in ms, after one call to warm up, which `warm_up` may change."""
    times: dict[str, list[float]] = {name: [] for name in workers}
    for worker in workers.values():
        worker.ask(calls=1, **{**request, **(warm_up or {})})
    for _ in range(rounds):
        for name, worker in workers.items():
            time.sleep(0.25)  # lets the previous engine's threads stop spinning
            times[name] += worker.ask(calls=calls, **request)["seconds"]
    return {name: statistics.median(seconds) * 1e3 for name, seconds in times.items()}
