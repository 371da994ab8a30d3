"""The time at ten times the batch over the time at one. The two sizes take turns."""

from __future__ import annotations

import dataclasses

from benchmarks.harness import bundles
from benchmarks.harness.tables import figure, markdown
from benchmarks.harness.workers import race


def main() -> None:
    arguments = bundles.parser(__doc__)
    arguments.set_defaults(rounds=3)
    options, lines = bundles.parse(arguments), []
    for row, bundle in bundles.build(options, options.work, options.reuse).items():
        if row.takes_seconds:
            row = dataclasses.replace(row, batch=max(row.batch // 4, 1))
        workers = {
            name: bundles.ours(options, row, bundle, row.request(options, bundle, copies))
            for name, copies in (("one", 1), ("ten", 10))
        }
        one, ten = race(workers, options.rounds, max(row.calls // 2, 1)).values()
        for worker in workers.values():
            worker.close()
        lines.append([row.name, row.size, figure(one), figure(ten), f"{ten / one:.1f}"])
    print(markdown(["Row", "Input", "ms", "At ten times the batch", "Growth"], lines, labels=2))
