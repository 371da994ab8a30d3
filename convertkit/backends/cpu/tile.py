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
    accumulators: Sequence[Sequence[Load]],
    inputs: Callable[[int, Dim], Load],
    weights: Callable[[Dim, Dim], Expr],
    word: Dim,
) -> None:
    """Emits one step of the microkernel along K, starting at `word`:

    accumulators[row][vector] += inputs(row, k) * weights(word, column)
    """
    words = [word + n for n in range(microkernel.words_per_step)]
    columns = [
        [b.hold(weights(at, n * b.lanes + b.lane.dim), b.lane) for at in words]
        for n in range(len(accumulators[0]))
    ]
    for position, accumulate in enumerate(microkernel.accumulate):
        for row, row_accumulators in enumerate(accumulators):
            xs = [inputs(row, at * microkernel.group + position) for at in words]
            for accumulator, ws in zip(row_accumulators, columns, strict=True):
                b.store(accumulator, accumulate(accumulator, xs, ws), b.lane)
