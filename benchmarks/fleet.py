"""The `x86-64` bundle beside the `cpu` bundle: its time at each level, its size, and its loading.

Loading is timed from the start of a new process, with the files in the page cache.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import agreement
import bundles
from compare import original_output
from harness import figure, markdown, race
from workloads import Workload

from convertkit.runtime.format.manifest import read_manifest
from convertkit.runtime.host import cpu_flags

CAP = "CONVERTKIT_CPU_LEVEL"
TIME_RATIO, SIZE_RATIO, SECONDS_TO_LOAD = 1.05, 1.15, 2  # the most that each may be


def size_on_disk(bundle: Path) -> int:
    return sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())


def measure(options: argparse.Namespace, row: Workload, cpu: Path, fleet: Path) -> dict[str, Any]:
    request, levels = row.request(options, cpu), read_manifest(fleet)["levels"]
    runnable = [x["name"] for x in levels if set(x["cpu_features"]) <= cpu_flags()]
    want = original_output(options, row, request)
    workers = {"cpu": bundles.ours(options, row, cpu, request)}
    workers |= {x: bundles.ours(options, row, fleet, request, **{CAP: x}) for x in runnable}
    outputs = {
        name: agreement.judge(agreement.output(worker, options.work), want, row.precision, True)
        for name, worker in workers.items()
    }
    times = race(workers, row.rounds(options), row.calls)
    for worker in workers.values():
        worker.close()
    best = runnable[-1]
    return {
        "row": row.name,
        "ms": times,
        "level": best,
        "unmeasured": [x["name"] for x in levels if x["name"] not in runnable],
        "time_ratio": times[best] / times["cpu"],
        "bytes": size_on_disk(fleet),
        "size_ratio": size_on_disk(fleet) / size_on_disk(cpu),
        "seconds_to_load": workers[best].seconds_to_start,
        "outputs": outputs,
    }


def verdict(result: dict[str, Any]) -> str:
    limits = {
        "time": result["time_ratio"] <= TIME_RATIO,
        "size": result["size_ratio"] <= SIZE_RATIO,
        "loading": result["seconds_to_load"] < SECONDS_TO_LOAD,
        **{f"outputs of {name}": found["agrees"] for name, found in result["outputs"].items()},
    }
    missed = [name for name, met in limits.items() if not met]
    return f"no: {', '.join(missed)}" if missed else "yes"


def main() -> None:
    default = ["resnet50", "mobilenet", "lstm", "bert"]
    options = bundles.parse(bundles.parser(f"{__doc__} It runs {default} unless told."), default)
    cpu = bundles.build(options, options.work, options.reuse)
    fleet = bundles.build(options, options.work / "x86-64", options.reuse, target="x86-64")
    results = [measure(options, row, cpu[row], fleet[row]) for row in options.rows]
    (options.work / "fleet.json").write_text(json.dumps(results, indent=1))
    columns = ["cpu", *sorted({name for x in results for name in x["ms"]} - {"cpu"})]
    cells = (
        [
            x["row"],
            x["level"],
            *(figure(x["ms"][name]) if name in x["ms"] else "" for name in columns),
            f"{x['time_ratio']:.2f}",
            figure(x["bytes"] / 1e6),
            f"{x['size_ratio']:.2f}",
            f"{x['seconds_to_load']:.2f}",
            verdict(x),
        ]
        for x in results
    )
    heads = ["Row", "Level here", *(f"`{name}`, ms" for name in columns), "Time over `cpu`'s"]
    print(markdown([*heads, "MB", "Size over `cpu`'s", "Loads in, s", "Met"], cells, labels=2))
    if unmeasured := sorted({name for x in results for name in x["unmeasured"]}):
        print(f"\nUnmeasured, since this CPU cannot run them: {', '.join(unmeasured)}.")


if __name__ == "__main__":
    main()
