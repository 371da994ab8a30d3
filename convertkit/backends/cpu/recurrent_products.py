"""One thread's share of a dense layer in a fused loop, on weights `[panel][word][column]`.

The share is one range of columns in each gate. The vectors that cover those ranges are numbered
gate by gate, and a tile takes consecutive ones, whichever panels they lie in. So a tile's width
depends neither on the panel's nor on the number of units. Where a gate starts within a vector, two
threads compute that vector, and each keeps its own columns.

With one row, each weight is used once and the cache's bandwidth is the limit. That tile is eight
vectors wide, which is enough accumulators to hide the latency of the multiplications. Taller tiles
are as wide as the registers allow, and all pass over the same eight vectors. Odd time steps take
the vectors in reverse, so that they start with the weights that are still in cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from convertkit.backends.cpu import tile
from convertkit.backends.cpu.machine import CACHE_LINE
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Choices
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Dot, Expr, Load
from convertkit.ir.rewrite import replace, substitute
from convertkit.ir.tensor import Map, extents, flat, offset

UNIT = 16  # columns. Shares start at multiples of it, so threads store to different cache lines.
_GROUP = 8  # the vectors that all rows pass over before the next ones
_BLOCK_ROWS = 48  # the rows whose results are buffered until the epilogue


@dataclass(frozen=True)
class Share:
    """The range of columns that one thread owns in each gate."""

    thread: Dim
    start: Dim
    count: Dim


class Product:
    """A dense layer in a loop. Create it before the threads start: it allocates for all."""

    def __init__(self, b: CpuBuilder, op: Map, dot: Dot, period: Dim, threads: Dim) -> None:
        self.b, self.rows, self.columns = b, op.axes[:-1], op.axes[-1]
        self.period, self.gates = dims.fixed([period, self.columns.extent // period])
        self.panels, self.words, self.panel = dims.fixed(dot.weights.shape)
        self.height = dims.product(extents(self.rows))
        # The most columns of a gate's first vector that can lie before a share.
        self.lead = max(gate * self.period % b.lanes for gate in range(self.gates))
        widest = dims.ceil_div(-(-self.period // UNIT), threads) * UNIT
        vectors = dims.ceil_div(widest + self.lead, b.lanes) * self.gates
        self.row_size = b.hold_dim(dims.ceil_div(vectors, _GROUP) * _GROUP * b.lanes)
        self.block_rows = b.hold_dim(dims.minimum(self.height, _BLOCK_ROWS))
        self.results = b.scratch([threads, self.block_rows, self.row_size], dot.dtype)

    def write(
        self, dot: Dot, body: Expr, target: Expr, share: Share, odd: Dim, choices: Choices
    ) -> None:
        """Stores `body`, which holds `dot`, to `target` for the columns of a share."""
        b = self.b
        span = b.hold_dim(dims.ceil_div(share.count + self.lead, b.lanes))  # vectors of one gate
        with b.loop(dims.ceil_div(self.height, _BLOCK_ROWS)) as block:
            top = b.hold_dim(block * _BLOCK_ROWS)
            height = b.hold_dim(dims.clamp(self.height - top, 0, _BLOCK_ROWS))
            tiles = _Tiles(self, dot, share, span, top, choices)
            groups = b.hold_dim(dims.ceil_div(span * self.gates, _GROUP))
            with b.loop(groups) as n:
                tiles.write(b.hold_dim((n + odd * (groups - 1 - 2 * n)) * _GROUP), height)
            with b.loop(height) as row, b.loop(self.gates) as gate:
                start = b.hold_dim(gate * self.period + share.start)
                shift = b.hold_dim(gate * span * b.lanes + start % b.lanes - start)
                total = self.result(share, row, self.columns.dim + shift)
                at = assigned(self.rows, top + row)
                value = substitute(replace(body, {dot: total}), at)
                b.assign(self.columns, substitute(target, at), value, start, share.count)

    def result(self, share: Share, row: Dim, position: Dim) -> Load:
        return flat(self.results, (share.thread * self.block_rows + row) * self.row_size + position)


@dataclass(frozen=True)
class _Tiles:
    """The register tiles of one block of rows."""

    product: Product
    dot: Dot
    share: Share
    span: Dim
    top: Dim
    choices: Choices

    def _shapes(self) -> list[tuple[int, int]]:
        """The shapes of the register tiles, as rows and vectors, tallest first."""
        b = self.product.b
        vectors = 4 if b.lanes == 16 or b.panel >= 4 * b.lanes else 2  # by the number of registers
        tall = {self.choices["rows"], min(self.choices["rows"], 4)} - {1, 2}
        shapes = [*((rows, vectors) for rows in sorted(tall, reverse=True)), (2, 4), (1, _GROUP)]
        most = dims.interval(self.product.height)[1]
        return [shape for shape in shapes if shape[0] <= most]

    def write(self, first: Dim, height: Dim) -> None:
        """Multiplies all rows by the group of vectors that starts at vector `first`."""
        b = self.product.b
        count = b.hold_dim(dims.clamp(self.span * self.product.gates - first, 0, _GROUP))
        left = height
        for rows, vectors in self._shapes():
            tiles, done = b.hold_dim(left // rows), height - left
            if tiles != 0:
                with (
                    b.when(expr.below(0, tiles)),
                    b.outlined(),
                    b.loop(dims.ceil_div(count, vectors) if vectors < _GROUP else 1) as part,
                ):
                    position = first + part * vectors
                    weights = [self._weights_of(position + n) for n in range(vectors)]
                    with b.loop(tiles) as n:
                        self._tile(done + n * rows, rows, position, weights)
            left = b.hold_dim(left % rows)

    def _weights_of(self, number: Dim) -> Dim:
        """Where the weights of a vector start. Numbers past the share repeat its last vector."""
        product, b = self.product, self.product.b
        number = b.hold_dim(dims.clamp(number, 0, self.span * product.gates - 1))
        gate, within = dims.divide(number, self.span)
        vector = (gate * product.period + self.share.start) // b.lanes + within
        per_panel = product.panel // b.lanes
        vector = b.hold_dim(dims.clamp(vector, 0, product.panels * per_panel - 1))
        panel, within = dims.divide(vector, per_panel)
        return b.hold_dim(panel * product.words * product.panel + within * b.lanes)

    @contextmanager
    def _words(self, rows: int) -> Iterator[list[Dim]]:
        """The unrolled loop over K. Gives the first word of each step in one iteration."""
        b = self.product.b
        step = b.microkernel.words_per_step
        steps = self.product.words // step
        wanted = self.choices["unroll"] if rows == 1 else 1
        unroll = wanted if steps % wanted == 0 else 1
        with b.loop(steps // unroll) as iteration:
            yield [(iteration * unroll + n) * step for n in range(unroll)]

    def _tile(self, row: Dim, rows: int, position: Dim, weights: list[Dim]) -> None:
        product, b, dot = self.product, self.product.b, self.dot
        first = substitute(dot.row, {dot.axis: 0})
        lines: list[dict[Axis, Dim]] = [
            assigned(product.rows, self.top + row + n) for n in range(rows)
        ]
        starts = [b.hold_dim(offset(substitute(first, at))) for at in lines]
        accumulators = [
            [b.variable(expr.const(0, dot.dtype), b.lane) for _ in weights] for _ in lines
        ]

        def word_of(word: Dim, column: Dim) -> Load:
            vector, lane = dims.divide(column, b.lanes)
            assert isinstance(vector, int)
            return flat(dot.weights, weights[vector] + word * product.panel + lane)

        line = max(CACHE_LINE // np.dtype(dot.weights.dtype).itemsize, b.lanes)
        ahead = self.choices["prefetch"]
        with self._words(rows) as words:
            for word in words:
                for column in range(0, len(weights) * b.lanes, line) if ahead else ():
                    for n in range(b.microkernel.words_per_step):
                        b.prefetch(word_of(word + n + ahead, column))
                tile.multiply(
                    b,
                    b.microkernel,
                    accumulators,
                    lambda r, k: flat(dot.row.tensor, starts[r] + k),
                    word_of,
                    word,
                )
        for r, row_accumulators in enumerate(accumulators):
            for n, accumulator in enumerate(row_accumulators):
                place = (position + n) * b.lanes + b.lane.dim
                b.store(product.result(self.share, row + r, place), accumulator, b.lane)
