"""Peak memory beside its bound: the weights, twice the largest live activations, the interpreter.

The peak is the most that a process holds over three calls, counting all the weights as resident.
The interpreter is the same for a bundle of one tiny layer. Live activations are found from the
kernels that a call launches, in their order. The exit status is 1 if a row is over the bound.
"""

from __future__ import annotations

import argparse
import itertools
import json
import re
import sys
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bundles
import numpy as np
from costs import cost
from harness import Worker, markdown
from launches import Launch, watch
from workloads import Workload

import convertkit
from convertkit.ir.tensor import Map
from convertkit.runtime.format.manifest import WEIGHTS


@dataclass
class _Activation:
    """It is live from the launch `first` to the launch `last`."""

    first: int
    last: int
    whole: int
    written: int = 0  # stays 0 for an input

    @property
    def size(self) -> int:
        """Of a cache that is filled bit by bit, only what was filled."""
        return min(self.written, self.whole) or self.whole


def largest_live(launches: list[Launch], weights: Container[int]) -> int:
    """The most bytes that are live at once. `weights` holds addresses."""
    activations: list[_Activation] = []
    latest: dict[int, _Activation] = {}
    for now, launch in enumerate(launches):
        found, reads = cost(launch.kernel, launch.sizes), len(launch.kernel.reads)
        updates = isinstance(op := launch.kernel.op, Map) and op.place is not None
        for number, (address, whole) in enumerate(zip(launch.addresses, found.whole, strict=True)):
            if address in weights:
                continue
            held = latest.get(address)
            if held is None or held.whole != whole or (number >= reads and not updates):
                activations.append(held := _Activation(now, now, whole))
                latest[address] = held
            held.last = now
            held.written += found.touched[number] if number >= reads else 0
    changes = [0] * (len(launches) + 1)
    for held in activations:
        changes[held.first] += held.size
        changes[held.last + 1] -= held.size
    return max(itertools.accumulate(changes))


def peak_without_weights(worker: Worker) -> int:
    """Ends the worker. Weights are mapped, so how many are resident depends on the input."""
    worker.ask(calls=3)
    process = Path("/proc", str(worker.process.pid))
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())
    mapped = re.findall(
        rf"{WEIGHTS}\n.*?^Rss:\s*(\d+)", (process / "smaps").read_text(), re.M | re.S
    )
    worker.close()
    return (int(peak) - sum(map(int, mapped))) * 1024


def interpreter(options: argparse.Namespace) -> int:
    bundle, data = options.work / "tiny", options.work / "tiny-input.npy"
    if not (options.reuse and bundle.exists()):
        source = f"{bundles.CHECKOUT}/docs/example.py:build"
        settings = {"inputs": ["data=batch,8"], "force": True, "verify": False}
        bundles.convert({"source": source, "output": bundle, **settings})
    np.save(data, np.ones((1, 8), np.float32))
    setup = {"bundle": bundle, "model": "tiny"}
    return peak_without_weights(Worker(options, "convertkit", request={"data": data}, **setup))


def measure(options: argparse.Namespace, row: Workload, bundle: Path, base: int) -> dict[str, Any]:
    model, request = convertkit.load(bundle), row.request(options, bundle, options.copies)
    launches = watch(options, row, model, request)
    live = largest_live(launches, {x.data_ptr() for x in model.library.weights})
    weights = model.manifest["weights"]["bytes"]
    return {
        "row": row.name,
        "weights": weights,
        "live": live,
        "interpreter": base,
        "bound": weights + 2 * live + base,
        "peak": weights + peak_without_weights(bundles.ours(options, row, bundle, request)),
    }


def main() -> int:
    arguments = bundles.parser(__doc__)
    arguments.add_argument("--copies", type=int, default=1, help="multiplies each row's batch")
    options = bundles.parse(arguments)
    built, base = bundles.build(options, options.work, options.reuse), interpreter(options)
    results = [measure(options, row, bundle, base) for row, bundle in built.items()]
    (options.work / "footprint.json").write_text(json.dumps(results, indent=1))
    keys = ("weights", "live", "interpreter", "bound", "peak")
    cells = (
        [
            x["row"],
            *(f"{x[key] / 1e6:,.1f}" for key in keys),
            "yes" if x["peak"] <= x["bound"] else "no",
        ]
        for x in results
    )
    print(markdown(["Row", *(f"{key.title()}, MB" for key in keys), "Within"], cells))
    return 0 if all(x["peak"] <= x["bound"] for x in results) else 1


if __name__ == "__main__":
    sys.exit(main())
