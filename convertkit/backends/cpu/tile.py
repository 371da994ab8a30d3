"""One step of a register tile, with any microkernel. Dense layers and attention share it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from convertkit.backends.cpu.microkernels.base import Microkernel
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.ir.dims import Dim
from convertkit.ir.nodes import Expr, Load


def multiply(
    b: CpuBuilder,
    microkernel: Microkernel,
    sums: Sequence[Sequence[Load]],
    inputs: Callable[[int, Dim], Load],
    weights: Callable[[Dim, Dim], Expr],
    word: Dim,
) -> None:
    """One step from `word`: `sums[row][vector] += inputs(row, k) * weights(word, column)`."""
    words = [word + n for n in range(microkernel.words_per_step)]
    columns = [
        [b.hold(weights(at, n * b.lanes + b.lane.dim), b.lane) for at in words]
        for n in range(len(sums[0]))
    ]
    for position, accumulate in enumerate(microkernel.accumulate):
        for row, totals in enumerate(sums):
            xs = [inputs(row, at * microkernel.group + position) for at in words]
            for total, ws in zip(totals, columns, strict=True):
                b.store(total, accumulate(total, xs, ws), b.lane)
