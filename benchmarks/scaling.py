"""The time at ten times the batch over the time at one. The two sizes take turns."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path

from benchmarks.harness import bundles
from benchmarks.harness.tables import figure, markdown
from benchmarks.harness.workers import first_of, race
from benchmarks.harness.workloads import Workload


def shortened(row: Workload) -> Workload:
    """The row with a batch that can be afforded ten times over."""
    if not row.takes_seconds:
        return row
    return dataclasses.replace(row, batch=min(max(row.batch // 4, 1), 96))


def one_and_ten(
    options: argparse.Namespace, row: Workload, bundle: Path, rounds: int
) -> tuple[float, float]:
    """The time in ms of the row's batch, and of ten copies of it."""
    workers = {
        name: bundles.ours(options, row, bundle, row.request(options, bundle, copies))
        for name, copies in (("one", 1), ("ten", 10))
    }
    warm_up = first_of(workers["one"].request, row.batch) if row.takes_seconds else None
    one, ten = race(workers, rounds, max(row.calls // 2, 1), warm_up).values()
    for worker in workers.values():
        worker.close()
    return one, ten


def main() -> None:
    arguments = bundles.parser(__doc__)
    arguments.set_defaults(rounds=3)
    options, lines = bundles.parse(arguments), []
    for whole, bundle in bundles.build(options, options.work).items():
        row = shortened(whole)
        one, ten = one_and_ten(options, row, bundle, options.rounds)
        lines.append([row.name, row.size, figure(one), figure(ten), f"{ten / one:.1f}"])
    print(markdown(["Row", "Input", "ms", "At ten times the batch", "Growth"], lines, labels=2))
