"""Dense layers on packed weights: `[panel][word][column]`, with the inputs left as rows.

Threads claim blocks, each of a few strips and many rows. Within one the depth is cut into slabs, so
that one slab of one strip stays in the first-level cache while all rows pass over it, and the slab
of inputs stays in the second. Sums wait in a per-thread buffer between slabs; the epilogue (bias,
activation, residual) reads them from there. Weights come from memory exactly once, and are
prefetched one slab ahead.

A strip is the columns under one tile, and is usually one panel. Weights that several levels of CPU
share have the narrowest level's panels, so a wider tile reads adjacent ones side by side, each as a
sequential stream.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from convertkit.backends.cpu import microkernels, tile
from convertkit.backends.cpu.microkernels.base import Microkernel
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.backends.cpu.work_stealing import runs
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Dim
from convertkit.ir.nodes import Dot, Load
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Map, extents, flat, offset

_LINE = 64  # bytes
_LEAD = (
    48  # lines that are prefetched ahead, over all panels, when a strip is read straight through
)


def dense_layer(b: CpuBuilder) -> Match | None:
    """A map that holds a `Dot`. The rest of its body is the epilogue."""
    op = b.kernel.op
    if not isinstance(op, Map) or not find(Dot, op.body):
        return None
    knobs: Knobs = {
        "slab": [256 if b.panel <= 16 else 96, 64, 128, 192, 384, 768],  # words
        "block_columns": [384, 64, 128, 192, 768],
        "block_rows": [192, 48, 96, 384],
        "unroll": list(_microkernel(b, op).unrolls),
    }
    return Match(b, lambda choices: _DenseKernel(b, op, choices).write(), knobs)


def _microkernel(b: CpuBuilder, op: Map) -> Microkernel:
    """That of the model's precision, unless this layer's weights were kept in float32."""
    (dot,) = find(Dot, op.body)
    return microkernels.available()["fp32"] if dot.weights.dtype == "float32" else b.microkernel


def _divisor(number: int, at_most: int) -> int:
    return next(n for n in range(min(at_most, number), 0, -1) if number % n == 0)


@dataclass(frozen=True)
class _Slab:
    """One slab of one strip, for one block of rows."""

    top: Dim  # the block's first row
    column: Dim  # where its sums wait
    begin: Dim  # its first word
    rounds: Dim  # of the unrolled loop
    here: list[Dim]  # its offset in the weights, for each panel
    ahead: Dim  # the offset to prefetch from, for the first of them
    turn: Dim  # the round from which `ahead` is past its panel's end


class _DenseKernel:
    def __init__(self, b: CpuBuilder, op: Map, choices: Choices) -> None:
        self.b, self.op, self.microkernel = b, op, _microkernel(b, op)
        (self.dot,) = find(Dot, op.body)
        self.input, self.packed = self.dot.row, self.dot.weights
        self.panels, self.words, self.panel = dims.fixed(self.packed.shape)
        assert b.panel % self.panel == 0 == self.panel % b.lanes
        self.streams = min(b.panel // self.panel, max(self.panels, 1))  # the panels of a strip
        self.strips, self.width = -(-self.panels // self.streams), self.streams * self.panel
        self.stride = self.words * self.panel  # from one panel to the next
        self.rows = dims.product(extents(op.axes[:-1]))
        self.tile_rows, self.step = self.microkernel.rows, self.microkernel.words_per_step
        self.unroll = _divisor(self.words // self.step, choices["unroll"]) * self.step
        self.slabs = -(-self.words // choices["slab"])
        self.slab = -(-self.words // (self.slabs * self.unroll)) * self.unroll
        self.block_strips = min(max(choices["block_columns"] // self.width, 1), self.strips)
        self.block_rows = min(choices["block_rows"], max(dims.interval(self.rows)[1], 1))
        self.line = _LINE // np.dtype(self.packed.dtype).itemsize

    def write(self) -> None:
        b = self.b
        height = self._height()
        units = dims.ceil_div(self.rows, height) * self.strips
        with (
            runs(b, units, self._longest) as (unit, count),
            b.linking(self.microkernel.llvm_functions),
        ):
            self.sums = b.scratch([self.block_rows, self.block_strips * self.width], self.dot.dtype)
            top = b.hold_dim(unit // self.strips * height)
            rows = b.hold_dim(dims.clamp(self.rows - top, 0, height))
            self._block(top, rows, b.hold_dim(unit % self.strips), count)

    def _height(self) -> Dim:
        """Rows are spread evenly over their blocks, in whole tiles."""
        blocks = dims.maximum(dims.ceil_div(self.rows, self.block_rows), 1)
        even = dims.ceil_div(self.rows, blocks * self.tile_rows) * self.tile_rows
        return self.b.hold_dim(dims.clamp(even, 1, self.block_rows))

    def _longest(self, unit: Dim) -> Dim:
        return dims.minimum(self.strips - unit % self.strips, self.block_strips)

    def _block(self, top: Dim, height: Dim, first: Dim, count: Dim) -> None:
        b, width = self.b, self.width
        # With very few rows little is reused, and a strip is best read straight through.
        few = expr.below(height, 8)
        whole = expr.select(few, 0, expr.number(height // self.tile_rows))
        tiles = b.hold_dim(dims.clamp(expr.to_dim(whole), 0, self.block_rows))
        rest = b.hold_dim(dims.clamp(height - tiles * self.tile_rows, 0, 7))
        slab = b.hold_dim(
            dims.clamp(
                expr.to_dim(expr.select(few, expr.number(self.words), self.slab)), 1, self.words
            )
        )
        size, lead = self.words * width, _LEAD // self.streams * self.line
        turn: Dim = self.words  # never reached
        if self.streams > 1:
            rounds_before = max(self.stride - lead, 0) // (self.unroll * self.panel)
            turn = b.hold_dim(expr.to_dim(expr.select(few, expr.number(rounds_before), self.words)))
        with b.loop(dims.ceil_div(self.words, slab)) as number, b.loop(count) as strip:
            begin = b.hold_dim(number * slab)
            here = b.hold_dim((first + strip) * size + begin * self.panel)
            # What is needed next: the same slab of the next strip, the next slab, or the next
            # block.
            ahead = expr.number((first + count) * size)
            for condition, position in (
                (expr.below(begin + slab, self.words), first * size + (begin + slab) * self.panel),
                (expr.below(strip + 1, count), here + size),
                (few, here + lead),
            ):
                ahead = expr.select(condition, expr.number(position), ahead)
            rounds = b.hold_dim(dims.clamp(self.words - begin, 0, slab) // self.unroll)
            streams, fetch = self._streams(first + strip, here), b.hold_dim(expr.to_dim(ahead))
            part = _Slab(top, strip * width, begin, rounds, streams, fetch, turn)
            with b.outlined(), b.loop(tiles) as n:
                self._tile(part, n * self.tile_rows, self.tile_rows, quarter=dims.minimum(n, 3))
            for rows in (4, 2, 1):
                left = rest % (2 * rows)
                with b.when(expr.below(rows - 1, left)), b.outlined():
                    self._tile(part, b.hold_dim(height - left), rows, quarter=None)
        self._epilogue(top, height, first * width, count * width)

    def _streams(self, strip: Dim, here: Dim) -> list[Dim]:
        """A last strip that lacks panels repeats its last one. Those sums are never read."""
        in_last = self.panels - (self.strips - 1) * self.streams
        last = self.panels - 1 - strip * self.streams
        return [
            here + n * self.stride
            if n < in_last
            else self.b.hold_dim(here + dims.minimum(n, last) * self.stride)
            for n in range(self.streams)
        ]

    def _weight(self, slab: _Slab, word: Dim, column: Dim) -> Load:
        """`column` is that of a whole vector, which lies within one panel."""
        (first,) = dims.fixed([column - self.b.lane.dim])
        stream = first // self.panel
        return flat(self.packed, slab.here[stream] + (word - stream) * self.panel + column)

    def _prefetcher(self, slab: _Slab, quarter: Dim | None) -> Callable[[Dim], None]:
        """Gives what prefetches for one round. Of four panels, a quarter is one whole panel."""
        b, per_round, streams = self.b, self.unroll * self.panel, self.streams
        start = slab.ahead
        if quarter is not None and streams == 4:
            start, streams = start + quarter * self.stride, 1
        elif quarter is not None:
            per_round //= 4
            start += quarter * slab.rounds * per_round
        start = b.hold_dim(start)

        def prefetch(n: Dim) -> None:
            at = start + n * per_round
            if quarter is None and streams > 1:
                # What follows a panel is its neighbour, so each stream jumps to the next strip.
                jump = expr.select(
                    expr.below(n, slab.turn), 0, expr.number((streams - 1) * self.stride)
                )
                at = b.hold_dim(at + expr.to_dim(jump))
            for stream in range(streams):
                for line in range(0, per_round, self.line):
                    b.prefetch(flat(self.packed, at + stream * self.stride + line))

        return prefetch

    def _tile(self, slab: _Slab, row: Dim, rows: int, quarter: Dim | None) -> None:
        """`rows` rows over one slab, while the weights of the next slab are prefetched.

        When many tiles pass over a slab, the first four each fetch one `quarter` of the next, which
        spreads the traffic. A tile of leftover rows may be the only one, so it fetches everything.
        """
        b = self.b
        first_input = substitute(self.input, {self.dot.axis: slab.begin * self.microkernel.group})
        starts = [
            b.hold_dim(
                offset(substitute(first_input, assigned(self.op.axes[:-1], slab.top + row + n)))
            )
            for n in range(rows)
        ]
        columns = [slab.column + at + b.lane.dim for at in range(0, self.width, b.lanes)]
        waiting = [[self.sums[row + n, column] for column in columns] for n in range(rows)]
        sums = [
            [b.variable(expr.const(0, self.dot.dtype), b.lane) for _ in columns] for _ in waiting
        ]
        pairs = list(zip(chain(*sums), chain(*waiting), strict=True))
        with b.when(expr.below(0, slab.begin)):
            for cell, kept in pairs:
                b.store(cell, kept, b.lane)
        prefetch = self._prefetcher(slab, quarter)
        with b.loop(slab.rounds) as n:
            prefetch(n)
            for step in range(0, self.unroll, self.step):
                tile.multiply(
                    b,
                    self.microkernel,
                    sums,
                    lambda r, k: flat(self.input.tensor, starts[r] + k),
                    lambda word, column: self._weight(slab, word, column),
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
