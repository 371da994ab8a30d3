"""Dense layers on packed weights: `[panel][word][column]`, with the inputs left as rows.

Threads claim blocks, each of a few panels and many rows. Within one the depth is cut into slabs, so
that one slab of one panel stays in the first-level cache while all rows pass over it, and the slab
of inputs stays in the second. Sums wait in a per-thread buffer between slabs; the epilogue (bias,
activation, residual) reads them from there. Weights come from memory exactly once, and are
prefetched one slab ahead.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

import numpy as np

from convertkit.backends.cpu import tile
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.backends.cpu.work_stealing import runs
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Dim
from convertkit.ir.nodes import Dot, Load
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Map, Tensor, extents, offset

_LINE = 64  # bytes


def dense_layer(b: CpuBuilder) -> Match | None:
    """A map that holds a `Dot`. The rest of its body is the epilogue."""
    op = b.kernel.op
    if not isinstance(op, Map) or not find(Dot, op.body):
        return None
    knobs: Knobs = {
        "slab": [256 if b.panel <= 16 else 96, 64, 128, 192, 384, 768],  # words
        "block_columns": [384, 64, 128, 192, 768],
        "block_rows": [192, 48, 96, 384],
        "unroll": list(b.microkernel.unrolls),
    }
    return Match(b, lambda choices: _DenseKernel(b, op, choices).write(), knobs)


def _flat(tensor: Tensor, position: Dim) -> Load:
    """The load at an offset from the start of a tensor."""
    return Load(tensor.dtype, tensor, (*[0] * (tensor.ndim - 1), position))


def _divisor(number: int, at_most: int) -> int:
    return next(n for n in range(min(at_most, number), 0, -1) if number % n == 0)


@dataclass(frozen=True)
class _Slab:
    """One slab of one panel, for one block of rows."""

    top: Dim  # the block's first row
    column: Dim  # where its sums wait
    begin: Dim  # its first word
    rounds: Dim  # of the unrolled loop
    here: Dim  # its offset in the weights
    ahead: Dim  # the offset to prefetch from


class _DenseKernel:
    def __init__(self, b: CpuBuilder, op: Map, choices: Choices) -> None:
        self.b, self.op = b, op
        (self.dot,) = find(Dot, op.body)
        self.input, self.packed = self.dot.row, self.dot.weights
        self.panels, self.words, _ = dims.fixed(self.packed.shape)
        self.rows = dims.product(extents(op.axes[:-1]))
        self.tile_rows, self.step = b.microkernel.rows, b.microkernel.words_per_step
        self.unroll = _divisor(self.words // self.step, choices["unroll"]) * self.step
        self.slabs = -(-self.words // choices["slab"])
        self.slab = -(-self.words // (self.slabs * self.unroll)) * self.unroll
        self.block_panels = min(max(choices["block_columns"] // b.panel, 1), self.panels)
        self.block_rows = min(choices["block_rows"], max(dims.interval(self.rows)[1], 1))
        self.line = _LINE // np.dtype(self.packed.dtype).itemsize

    def write(self) -> None:
        b = self.b
        height = self._height()
        units = dims.ceil_div(self.rows, height) * self.panels
        with (
            runs(b, units, self._longest) as (unit, count),
            b.linking(b.microkernel.llvm_functions),
        ):
            self.sums = b.scratch([self.block_rows, self.block_panels * b.panel], self.dot.dtype)
            top = b.hold_dim(unit // self.panels * height)
            rows = b.hold_dim(dims.clamp(self.rows - top, 0, height))
            self._block(top, rows, b.hold_dim(unit % self.panels), count)

    def _height(self) -> Dim:
        """Rows are spread evenly over their blocks, in whole tiles."""
        blocks = dims.maximum(dims.ceil_div(self.rows, self.block_rows), 1)
        even = dims.ceil_div(self.rows, blocks * self.tile_rows) * self.tile_rows
        return self.b.hold_dim(dims.clamp(even, 1, self.block_rows))

    def _longest(self, unit: Dim) -> Dim:
        return dims.minimum(self.panels - unit % self.panels, self.block_panels)

    def _block(self, top: Dim, height: Dim, first: Dim, count: Dim) -> None:
        b, width = self.b, self.b.panel
        # With very few rows little is reused, and a panel is best read straight through.
        few = expr.below(height, 8)
        whole = expr.select(few, 0, expr.number(height // self.tile_rows))
        tiles = b.hold_dim(dims.clamp(expr.to_dim(whole), 0, self.block_rows))
        rest = b.hold_dim(dims.clamp(height - tiles * self.tile_rows, 0, 7))
        slab = b.hold_dim(
            dims.clamp(
                expr.to_dim(expr.select(few, expr.number(self.words), self.slab)), 1, self.words
            )
        )
        with b.loop(dims.ceil_div(self.words, slab)) as number, b.loop(count) as panel:
            begin = b.hold_dim(number * slab)
            here = b.hold_dim(((first + panel) * self.words + begin) * width)
            # What is needed next: the same slab of the next panel, the next slab, or the next
            # block.
            ahead = expr.number((first + count) * self.words * width)
            for condition, position in (
                (expr.below(begin + slab, self.words), (first * self.words + begin + slab) * width),
                (expr.below(panel + 1, count), here + self.words * width),
                (few, here + 48 * self.line),
            ):
                ahead = expr.select(condition, expr.number(position), ahead)
            rounds = b.hold_dim(dims.clamp(self.words - begin, 0, slab) // self.unroll)
            part = _Slab(top, panel * width, begin, rounds, here, b.hold_dim(expr.to_dim(ahead)))
            with b.outlined(), b.loop(tiles) as n:
                self._tile(part, n * self.tile_rows, self.tile_rows, quarter=dims.minimum(n, 3))
            for rows in (4, 2, 1):
                left = rest % (2 * rows)
                with b.when(expr.below(rows - 1, left)), b.outlined():
                    self._tile(part, b.hold_dim(height - left), rows, quarter=None)
        self._epilogue(top, height, first * width, count * width)

    def _tile(self, slab: _Slab, row: Dim, rows: int, quarter: Dim | None) -> None:
        """`rows` rows over one slab, while the weights of the next slab are prefetched.

        When many tiles pass over a slab, the first four each fetch one `quarter` of the next, which
        spreads the traffic. A tile of leftover rows may be the only one, so it fetches everything.
        """
        b = self.b
        first_input = substitute(self.input, {self.dot.axis: slab.begin * b.microkernel.group})
        starts = [
            b.hold_dim(
                offset(substitute(first_input, assigned(self.op.axes[:-1], slab.top + row + n)))
            )
            for n in range(rows)
        ]
        columns = [slab.column + at + b.lane.dim for at in range(0, b.panel, b.lanes)]
        waiting = [[self.sums[row + n, column] for column in columns] for n in range(rows)]
        sums = [
            [b.variable(expr.const(0, self.dot.dtype), b.lane) for _ in columns] for _ in waiting
        ]
        pairs = list(zip(chain(*sums), chain(*waiting), strict=True))
        with b.when(expr.below(0, slab.begin)):
            for cell, kept in pairs:
                b.store(cell, kept, b.lane)
        per_round = self.unroll * b.panel // (1 if quarter is None else 4)
        fetch = b.hold_dim(slab.ahead + (quarter or 0) * slab.rounds * per_round)
        with b.loop(slab.rounds) as n:
            for line in range(0, per_round, self.line):
                b.prefetch(_flat(self.packed, fetch + n * per_round + line))
            for step in range(0, self.unroll, self.step):
                tile.multiply(
                    b,
                    b.microkernel,
                    sums,
                    lambda r, k: _flat(self.input.tensor, starts[r] + k),
                    lambda word, c: _flat(self.packed, slab.here + word * b.panel + c),
                    n * self.unroll + step,
                )
        for cell, kept in pairs:
            b.store(kept, cell, b.lane)

    def _epilogue(self, top: Dim, height: Dim, left: Dim, width: Dim) -> None:
        b, n = self.b, self.op.axes[-1]
        count = b.hold_dim(dims.maximum(dims.minimum(n.extent - left, width), 0))
        with b.loop(height) as row:
            at = assigned(self.op.axes[:-1], top + row)
            body = substitute(replace(self.op.body, {self.dot: self.sums[row, n.dim - left]}), at)
            b.assign(n, substitute(b.target(self.op), at), body, left, count)
