"""Dense layers on packed weights: `[panel][word][column]`, with the inputs left as rows.

A register tile is a few rows by one strip of columns. Threads claim blocks, each of a few strips
and many rows. Within a block K is cut into K tiles, so that the weights of one K tile of one strip
stay in the L1 cache while all rows pass over them, and the inputs of that K tile stay in L2.
Accumulators are spilled to a per-thread buffer between K tiles, and the epilogue (bias, activation,
residual) reads them from there. A block reads its weights from memory once, and prefetches them one
K tile ahead.

A strip is usually one panel. Weights that several levels of CPU share have the narrowest level's
panels, so a wider tile reads adjacent ones side by side, each as a sequential stream.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from convertkit.backends.cpu import microkernels, tile
from convertkit.backends.cpu.machine import CACHE_LINE
from convertkit.backends.cpu.microkernels.base import Microkernel
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.backends.cpu.work_stealing import claimed_chunks
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Dim
from convertkit.ir.nodes import Dot, Load
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Map, extents, flat, offset

# How many cache lines ahead to prefetch, over all its panels, when few rows pass over a strip.
_LEAD = 48


def dense_layer(b: CpuBuilder) -> Match | None:
    """A map that holds a `Dot`. The rest of its body is the epilogue."""
    op = b.kernel.op
    if not isinstance(op, Map) or not find(Dot, op.body):
        return None
    return Match(b, lambda choices: DenseKernel(b, op, choices).write(), knobs(b, op))


def knobs(b: CpuBuilder, op: Map) -> Knobs:
    return {
        "slab": [256 if b.panel <= 16 else 96, 64, 128, 192, 384, 768],  # the words of a K tile
        "block_columns": [384, 64, 128, 192, 768],
        "block_rows": [192, 48, 96, 384],
        "unroll": list(_microkernel(b, op).unrolls),
    }


def _microkernel(b: CpuBuilder, op: Map) -> Microkernel:
    """The microkernel of the model's precision, unless the layer has a format of its own."""
    (dot,) = find(Dot, op.body)
    if dot.weights.dtype == "float32":
        return microkernels.available()["fp32"]
    if b.microkernel.weights != "float32":
        return b.microkernel
    if dot.dtype == "int32":  # a screen
        return b.machine.microkernel("int8")
    return microkernels.available()["bf16_widened"]


def _divisor(number: int, at_most: int) -> int:
    """The largest divisor of `number` that is no more than `at_most`."""
    return next(n for n in range(min(at_most, number), 0, -1) if number % n == 0)


@dataclass(frozen=True)
class _KTile:
    """One K tile of one strip, for one block of rows."""

    top: Dim  # the block's first row
    column: Dim  # the strip's first column in the buffer of spilled accumulators
    begin: Dim  # the K tile's first word
    iterations: Dim  # of the unrolled loop over K
    here: list[Dim]  # the K tile's offset in the weights, for each panel of the strip
    ahead: Dim  # the offset to prefetch from, for the first panel
    jump_at: Dim  # the iteration at which prefetching passes its panel's end


class DenseKernel:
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
        self.k_tiles = -(-self.words // choices["slab"])
        self.k_tile_words = -(-self.words // (self.k_tiles * self.unroll)) * self.unroll
        self.block_strips = min(max(choices["block_columns"] // self.width, 1), self.strips)
        self.block_rows = min(choices["block_rows"], max(dims.interval(self.rows)[1], 1))
        self.line = CACHE_LINE // np.dtype(self.packed.dtype).itemsize

    def write(self) -> None:
        b = self.b
        height = self._height()
        units = dims.ceil_div(self.rows, height) * self.strips
        with (
            claimed_chunks(b, units, self._longest) as (unit, count),
            b.linking(self.microkernel.llvm_functions),
        ):
            self.spill = b.scratch(
                [self.block_rows, self.block_strips * self.width], self.dot.dtype
            )
            top = b.hold_dim(unit // self.strips * height)
            rows = b.hold_dim(dims.clamp(self.rows - top, 0, height))
            first = b.hold_dim(unit % self.strips)
            self.multiply(top, rows, first, count)
            self._epilogue(top, rows, first * self.width, count * self.width)

    def _height(self) -> Dim:
        """The rows of a block: all rows spread evenly over the blocks, in whole register tiles."""
        blocks = dims.maximum(dims.ceil_div(self.rows, self.block_rows), 1)
        even = dims.ceil_div(self.rows, blocks * self.tile_rows) * self.tile_rows
        return self.b.hold_dim(dims.clamp(even, 1, self.block_rows))

    def _longest(self, unit: Dim) -> Dim:
        """The most strips that a block can have if it starts at `unit`."""
        return dims.minimum(self.strips - unit % self.strips, self.block_strips)

    def multiply(self, top: Dim, height: Dim, first: Dim, count: Dim) -> None:
        """Fills `spill` with a block: `height` rows from `top`, by `count` strips from `first`."""
        b, width = self.b, self.width
        # With very few rows little is reused, so a whole strip is one K tile.
        few = expr.below(height, 8)
        whole = expr.select(few, 0, expr.number(height // self.tile_rows))
        tiles = b.hold_dim(dims.clamp(expr.to_dim(whole), 0, self.block_rows))
        rest = b.hold_dim(dims.clamp(height - tiles * self.tile_rows, 0, 7))
        length = expr.select(few, expr.number(self.words), self.k_tile_words)
        k_tile = b.hold_dim(dims.clamp(expr.to_dim(length), 1, self.words))
        size, lead = self.words * width, _LEAD // self.streams * self.line
        jump_at: Dim = self.words  # never reached
        if self.streams > 1:
            within_panel = max(self.stride - lead, 0) // (self.unroll * self.panel)
            jump_at = b.hold_dim(
                expr.to_dim(expr.select(few, expr.number(within_panel), self.words))
            )
        with b.loop(dims.ceil_div(self.words, k_tile)) as number, b.loop(count) as strip:
            begin = b.hold_dim(number * k_tile)
            end = begin + k_tile
            here = b.hold_dim((first + strip) * size + begin * self.panel)
            # Prefetch the same K tile of the next strip, or else the next K tile of the first
            # strip, or else the next block. The last condition that holds wins.
            ahead = expr.number((first + count) * size)
            for condition, position in (
                (expr.below(end, self.words), first * size + end * self.panel),
                (expr.below(strip + 1, count), here + size),
                (few, here + lead),
            ):
                ahead = expr.select(condition, expr.number(position), ahead)
            iterations = b.hold_dim(dims.clamp(self.words - begin, 0, k_tile) // self.unroll)
            streams = self.panel_offsets(first + strip, here)
            fetch = b.hold_dim(expr.to_dim(ahead))
            current = _KTile(top, strip * width, begin, iterations, streams, fetch, jump_at)
            with b.outlined(), b.loop(tiles) as n:
                self._tile(current, n * self.tile_rows, self.tile_rows, quarter=dims.minimum(n, 3))
            for rows in (4, 2, 1):
                left = rest % (2 * rows)
                with b.when(expr.below(rows - 1, left)), b.outlined():
                    self._tile(current, b.hold_dim(height - left), rows, quarter=None)

    def panel_offsets(self, strip: Dim, here: Dim) -> list[Dim]:
        """The offset of each panel of a strip, given that of its first.

        If the last strip lacks panels it repeats its last one, and those results are never read.
        """
        in_last = self.panels - (self.strips - 1) * self.streams
        last = self.panels - 1 - strip * self.streams
        return [
            here + n * self.stride
            if n < in_last
            else self.b.hold_dim(here + dims.minimum(n, last) * self.stride)
            for n in range(self.streams)
        ]

    def _weight(self, k_tile: _KTile, word: Dim, column: Dim) -> Load:
        """A vector of weights. `column` counts from the strip's start, and stays in one panel."""
        (first,) = dims.fixed([column - self.b.lane.dim])
        stream = first // self.panel
        return flat(self.packed, k_tile.here[stream] + (word - stream) * self.panel + column)

    def _prefetcher(self, k_tile: _KTile, quarter: Dim | None) -> Callable[[Dim], None]:
        """A function that emits the prefetches of one iteration of the loop over K.

        With `quarter`, the loop fetches only that quarter of the next K tile. In a strip of four
        panels that is one whole panel, and otherwise a quarter of each panel's lines.
        """
        b, per_iteration, streams = self.b, self.unroll * self.panel, self.streams
        start = k_tile.ahead
        if quarter is not None and streams == 4:
            start, streams = start + quarter * self.stride, 1
        elif quarter is not None:
            per_iteration //= 4
            start += quarter * k_tile.iterations * per_iteration
        start = b.hold_dim(start)

        def prefetch(n: Dim) -> None:
            at = start + n * per_iteration
            if quarter is None and streams > 1:
                # Past its panel's end a stream would run into its neighbour's, which is already
                # being read. So it jumps to the same panel of the next strip.
                jump = expr.select(
                    expr.below(n, k_tile.jump_at), 0, expr.number((streams - 1) * self.stride)
                )
                at = b.hold_dim(at + expr.to_dim(jump))
            for stream in range(streams):
                for line in range(0, per_iteration, self.line):
                    b.prefetch(flat(self.packed, at + stream * self.stride + line))

        return prefetch

    def _tile(self, k_tile: _KTile, row: Dim, rows: int, quarter: Dim | None) -> None:
        """Multiplies one register tile over one K tile, and prefetches the next K tile's weights.

        When many register tiles pass over a K tile, the first four each fetch one `quarter` of the
        next, which spreads the traffic. A tile of leftover rows may be alone, so it fetches all.
        """
        b = self.b
        first_input = substitute(self.input, {self.dot.axis: k_tile.begin * self.microkernel.group})
        starts = [
            b.hold_dim(
                offset(substitute(first_input, assigned(self.op.axes[:-1], k_tile.top + row + n)))
            )
            for n in range(rows)
        ]
        columns = [k_tile.column + at + b.lane.dim for at in range(0, self.width, b.lanes)]
        spilled = [[self.spill[row + n, column] for column in columns] for n in range(rows)]
        accumulators = [
            [b.variable(expr.const(0, self.dot.dtype), b.lane) for _ in columns] for _ in spilled
        ]
        pairs = list(zip(chain(*accumulators), chain(*spilled), strict=True))
        with b.when(expr.below(0, k_tile.begin)):
            for register, memory in pairs:
                b.store(register, memory, b.lane)
        prefetch = self._prefetcher(k_tile, quarter)
        with b.loop(k_tile.iterations) as n:
            prefetch(n)
            for step in range(0, self.unroll, self.step):
                tile.multiply(
                    b,
                    self.microkernel,
                    accumulators,
                    lambda r, k: flat(self.input.tensor, starts[r] + k),
                    lambda word, column: self._weight(k_tile, word, column),
                    n * self.unroll + step,
                )
        for register, memory in pairs:
            b.store(memory, register, b.lane)

    def _epilogue(self, top: Dim, height: Dim, left: Dim, width: Dim) -> None:
        b, n = self.b, self.op.axes[-1]
        count = b.hold_dim(dims.maximum(dims.minimum(n.extent - left, width), 0))
        with b.loop(height) as row:
            at = assigned(self.op.axes[:-1], top + row)
            body = substitute(replace(self.op.body, {self.dot: self.spill[row, n.dim - left]}), at)
            b.assign(n, substitute(b.target(self.op), at), body, left, count)
