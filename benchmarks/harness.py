"""Runs each engine in a process of its own, and lets them take turns.

A machine's speed drifts by tens of percent within minutes. Short turns spread that drift evenly, so
only ratios from one run mean anything.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
OURS = ("convertkit", "mxnet")  # engines that run in this environment


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--peers", default=".peers/bin/python", help="the interpreter that has the peers"
    )
    options.add_argument(
        "--work", type=Path, default=Path("build/benchmarks"), help="for bundles and exports"
    )
    options.add_argument("--threads", type=int, default=2)
    options.add_argument("--rounds", type=int, default=7)
    return options


def bundle(work: Path, name: str, source: str, **options: Any) -> Path:
    import convertkit

    # A cache of its own keeps earlier tuning out of the figures.
    os.environ["CONVERTKIT_CACHE"] = str(work / "no-records")
    return convertkit.convert(source, output=work / name, force=True, **options).bundle


class Worker:
    def __init__(self, options: argparse.Namespace, engine: str, **arguments: Any) -> None:
        python = sys.executable if engine in OURS else options.peers
        setup = json.dumps(
            {"engine": engine, "threads": options.threads, "work": options.work, **arguments},
            default=str,
        )
        self.process = subprocess.Popen(
            [python, HERE / "engines.py", setup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={
                **os.environ,
                "OMP_NUM_THREADS": str(options.threads),
                "TRANSFORMERS_VERBOSITY": "error",
            },
        )
        self.about = self._answer()

    def _answer(self) -> Any:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise SystemExit("an engine stopped; its error is above")
        return json.loads(line)

    def ask(self, **request: Any) -> Any:
        print(json.dumps(request, default=str), file=self.process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self.process.communicate()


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
