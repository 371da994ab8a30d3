"""Each kernel's time, and how near it is to the cores' peak or to the bandwidth of memory.

"Peak" is the time that its operations would take at the measured peak, over its time. "Bandwidth"
is the same for its bytes, each moved once; it can pass 100% if they are in a cache. "Left" is the
time that reaching the nearer of the two limits would save. It needs a C compiler.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import statistics
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import convertkit
from benchmarks.harness import bundles, peaks
from benchmarks.harness.costs import cost
from benchmarks.harness.launches import Launch, watch
from benchmarks.harness.tables import markdown
from benchmarks.harness.workloads import Workload

Line = dict[str, Any]


def kernel_line(launches: list[Launch], rates: Mapping[str, float], bandwidth: float) -> Line:
    kernel, costs = launches[0].kernel, [cost(x.kernel, x.sizes) for x in launches]
    operations = [pair for x in costs for pair in x.operations.items()]
    ms, moved = sum(x.seconds for x in launches) * 1e3, sum(sum(x.touched) for x in costs)
    computing = sum(n / rates.get(dtype, rates["float32"]) for dtype, n in operations) / 1e6
    moving = moved / bandwidth / 1e6
    return {
        "kernel": kernel.name,
        "node": kernel.tensor.name,
        "result": repr(kernel.tensor),
        "launches": len(launches),
        "ms": ms,
        "operations": sum(n for _, n in operations),
        "bytes": moved,
        "of_peak": computing / ms,
        "of_bandwidth": moving / ms,
        "ms_left": max(ms - max(computing, moving), 0),
    }


def typical_launches(options: argparse.Namespace, row: Workload, bundle: Path) -> list[Launch]:
    """Those of one call, each with its median time."""
    model, count = convertkit.load(bundle, options.threads), row.rounds(options) + 1
    seen = watch(options, row, model, row.request(options, bundle), count)
    each = len(seen) // count  # the first call warms up
    return [
        dataclasses.replace(x, seconds=statistics.median(y.seconds for y in seen[each + n :: each]))
        for n, x in enumerate(seen[:each])
    ]


def table(lines: list[Line], longest: int) -> str:
    total = sum(x["ms"] for x in lines)

    def together(title: str, part: list[Line]) -> Line:
        sums = {key: sum(x[key] for x in part) for key in ("launches", "ms", "ms_left")}
        shares = {
            key: sum(x[key] * x["ms"] for x in part) / sums["ms"]
            for key in ("of_peak", "of_bandwidth")
        }
        return {"kernel": title, "node": "", "result": ""} | sums | shares

    shown, others = lines[:longest], lines[longest:]
    shown += [together(f"{len(others)} others", others)] if others else []
    heads = ["Kernel", "Node", "Result", "Launches", "ms", "Share", "Peak", "Bandwidth", "Left, ms"]
    cells = (
        [
            *(str(x[key]) for key in ("kernel", "node", "result", "launches")),
            f"{x['ms']:.3f}",
            *(f"{share:.0%}" for share in (x["ms"] / total, x["of_peak"], x["of_bandwidth"])),
            f"{x['ms_left']:.3f}",
        ]
        for x in [*shown, together("All", lines)]
    )
    return markdown(heads, cells, labels=3)


def main() -> None:
    arguments = bundles.parser(__doc__)
    arguments.add_argument("--batch", type=int, help="in place of each row's own")
    arguments.add_argument("--length", type=int, help="in place of each row's own")
    arguments.add_argument("--top", type=int, default=25, help="how many kernels to list")
    options = bundles.parse(arguments)
    sizes = {key: value for key in ("batch", "length") if (value := getattr(options, key))}
    built = bundles.build(options, options.work)
    rates = peaks.arithmetic(options.threads, options.work)
    bandwidth = peaks.bandwidth(options.threads)
    listed = ", ".join(f"{rate:.0f} on {dtype}" for dtype, rate in rates.items())
    print(f"{options.threads} threads reach {bandwidth:.1f} GB/s, and in GFLOP/s {listed}.")
    report: dict[str, Any] = {"gflops": rates, "bandwidth": bandwidth, "rows": {}}
    for usual, bundle in built.items():
        row, groups = dataclasses.replace(usual, **sizes), defaultdict(list)
        for launch in typical_launches(options, row, bundle):
            groups[launch.kernel].append(launch)
        lines = [kernel_line(group, rates, bandwidth) for group in groups.values()]
        report["rows"][row.name] = lines = sorted(lines, key=lambda x: -x["ms"])
        print(f"\n{row.title}, {row.precision}, {row.size}\n\n{table(lines, options.top)}")
    (options.work / "roofline.json").write_text(json.dumps(report, indent=1))
