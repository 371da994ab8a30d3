"""Convolutions as products that read their windows in place, with no copy of the patches.

Pixels are rows, with their channels last, and filters are packed in panels of 16. A register tile
is a few pixels by a few vectors of filters, and its accumulators stay in registers for all of K.
That needs only a few bytes a cycle from the L2 cache, so unlike in a dense layer K is not tiled.
The tile's height is chosen to divide an image's pixels, since 49 pixels in tiles of 6 would waste a
tenth.

A strip is the filters of one register tile. Threads claim units, each a block of pixels by one
strip. While the block passes over that strip, the next is prefetched.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convertkit.backends.cpu import microkernels, tile
from convertkit.backends.cpu.machine import CACHE_LINE
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.backends.cpu.work_stealing import claimed_chunks
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Convolve
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Map, Tensor, extents, flat, offset

_CACHED_WEIGHTS = 2**18  # bytes of weights that stay in the L2 cache while pixels pass
_WIDEST = 4  # the most vectors in a row of a register tile
_LONGEST_UNROLLED = 8  # an inner loop of at most this many steps is unrolled whole


def convolution(b: CpuBuilder) -> Match | None:
    """A map that holds a `Convolve`. The rest of its body is the epilogue."""
    op = b.kernel.op
    if not isinstance(op, Map) or not find(Convolve, op.body):
        return None
    layer = _Layer(b, op)
    return Match(b, lambda choices: _Kernel(b, layer, choices).write(), layer.knobs())


@dataclass(frozen=True)
class _MergedAxis:
    """An axis of K, or several that are contiguous in memory and so need only one loop."""

    length: int
    stride: Dim


def _merged_axes(node: Convolve) -> list[_MergedAxis]:
    merged: list[_MergedAxis] = []
    for axis, length in zip(node.axes, dims.fixed(extents(node.axes)), strict=True):
        stride = dims.stride(offset(node.pixel), axis)
        assert stride is not None
        if merged and merged[-1].stride == stride * length:
            length *= merged.pop().length
        merged.append(_MergedAxis(length, stride))
    return merged


class _Layer:
    """A convolution's sizes, axes and microkernel: all that does not depend on tuning choices."""

    def __init__(self, b: CpuBuilder, op: Map) -> None:
        self.op, self.lanes = op, b.lanes
        (self.node,) = find(Convolve, op.body)
        weights = self.node.weights
        self.groups, self.panels, self.words, self.panel = dims.fixed(weights.shape)
        self.item = np.dtype(weights.dtype).itemsize
        in_float32 = weights.dtype == "float32"
        self.microkernel = microkernels.available()["fp32"] if in_float32 else b.microkernel
        self.registers = self.microkernel.rows * b.panel // b.lanes  # for accumulators
        *leading, self.filter = op.axes
        # The group is either an axis of its own, or a range of the filters.
        self.group_axis = next((x for x in leading if x in dims.free(self.node.group)), None)
        self.pixel_axes = [axis for axis in leading if axis is not self.group_axis]
        self.pixels = dims.product(extents(self.pixel_axes))
        (filters,) = dims.fixed([self.filter.extent])
        self.filters = filters if self.group_axis else filters // self.groups
        self.vectors = -(-self.filters // b.lanes)
        self.is_cached = dims.interval(weights.count)[1] * self.item <= _CACHED_WEIGHTS

    def in_group(self, group: Dim, column: Dim) -> dict[Axis, Dim]:
        """The values of the output's axes that select one filter of one group."""
        if self.group_axis:
            return {self.group_axis: group, self.filter: column}
        return {self.filter: group * self.filters + column}

    def width(self, rows: int) -> int:
        """The most vectors in a row, for a register tile of this many rows."""
        return max(min(self.registers // rows, _WIDEST, self.vectors), 1)

    def _cost(self, rows: int) -> float:
        """A tile height's relative time, from its wasted rows and its loads per multiplication."""
        image = math.prod(x for x in extents(self.pixel_axes) if isinstance(x, int))
        waste = -(-image // rows) * rows / image if image >= rows else 1
        tiles = -(-self.vectors // self.width(rows))
        return waste * (1 + 0.15 * (1 / rows + tiles / self.vectors))

    def knobs(self) -> Knobs:
        heights = [rows for rows in (6, 4, 5, 7, 8) if rows <= self.registers]
        blocks = [24, 48, 96, 200, 400]
        return {
            "rows": sorted(heights, key=self._cost),
            "vectors": [4, 1, 2, 3],
            "block_rows": blocks if self.is_cached else [200, 24, 48, 96, 400],
            "unroll": list(self.microkernel.unrolls),
        }


class _Kernel:
    def __init__(self, b: CpuBuilder, layer: _Layer, choices: Choices) -> None:
        self.b, self.layer, self.microkernel = b, layer, layer.microkernel
        self.rows = min(choices["rows"], max(dims.interval(layer.pixels)[1], 1))
        self.vectors = min(choices["vectors"], layer.width(self.rows))
        self.width = self.vectors * b.lanes
        self.block_tiles = max(choices["block_rows"] // self.rows, 1)
        *self.outer, self.inner = _merged_axes(layer.node)
        steps = self.inner.length // self.microkernel.group // self.microkernel.words_per_step
        most = steps if steps <= _LONGEST_UNROLLED and choices["unroll"] >= 4 else choices["unroll"]
        self.unroll = next(n for n in range(most, 0, -1) if steps % n == 0)
        self.iterations = steps // self.unroll

    def write(self) -> None:
        b, layer = self.b, self.layer
        tiles = b.hold_dim(dims.ceil_div(layer.pixels, self.rows))
        blocks = b.hold_dim(dims.ceil_div(tiles, self.block_tiles))
        strips = -(-layer.vectors // self.vectors)
        shape = (blocks, layer.groups, strips)
        longest = layer.groups * strips if layer.is_cached else 1
        with (
            claimed_chunks(b, dims.product(shape), lambda _: 4 * longest) as (start, count),
            b.linking(self.microkernel.llvm_functions),
            b.loop(count) as number,
        ):
            block, group, strip = (
                b.hold_dim(dims.clamp(index, 0, dims.maximum(size - 1, 0)))
                for index, size in zip(dims.unflatten(start + number, shape), shape, strict=True)
            )
            # Tiles are spread evenly over the blocks.
            first = b.hold_dim(tiles * block // blocks)
            height = b.hold_dim(dims.maximum(tiles * (block + 1) // blocks - first, 0))
            whole, rest = divmod(layer.filters, self.width)
            if whole:
                with b.when(expr.below(strip, whole)):
                    self._unit(first, height, group, strip * self.width, self.width)
            if rest:
                with b.when(expr.below(whole - 1, strip)):
                    self._unit(first, height, group, whole * self.width, rest)

    def _unit(self, first: Dim, tiles: Dim, group: Dim, left: Dim, filters: int) -> None:
        b, layer = self.b, self.layer
        with b.outlined(), b.loop(tiles) as number:
            top = b.hold_dim((first + number) * self.rows)
            results = self._tile(top, number, group, left, -(-filters // b.lanes))
            with b.loop(dims.clamp(layer.pixels - top, 0, self.rows)) as row:
                self._epilogue(
                    results, row, assigned(layer.pixel_axes, top + row), group, left, filters
                )

    def _starts(self, top: Dim, group: Dim) -> list[Dim]:
        """Where each row's window begins. Rows past the last pixel repeat it."""
        b, layer = self.b, self.layer
        corner = dict.fromkeys(layer.node.axes, 0) | layer.in_group(group, 0)
        pixel = substitute(layer.node.pixel, corner)
        rows = (b.hold_dim(dims.minimum(top + n, layer.pixels - 1)) for n in range(self.rows))
        return [b.hold_dim(offset(substitute(pixel, assigned(layer.pixel_axes, x)))) for x in rows]

    def _tile(self, top: Dim, number: Dim, group: Dim, left: Dim, vectors: int) -> Tensor:
        """Multiplies one register tile over all of K. Gives its results in scratch memory."""
        b, layer, microkernel = self.b, self.layer, self.microkernel
        source, packed = layer.node.pixel.tensor, layer.node.weights
        starts, panel_size = self._starts(top, group), layer.words * layer.panel
        accumulators = [
            [b.variable(expr.const(0, layer.node.dtype), b.lane) for _ in range(vectors)]
            for _ in starts
        ]

        def weight(word: Dim, column: Dim) -> Dim:
            panel, within = dims.divide(left + column, layer.panel)
            return (group * layer.panels + panel) * panel_size + word * layer.panel + within

        # The next strip follows this one in memory. Each tile fetches its own part of it.
        per_iteration = self.unroll * microkernel.words_per_step
        line = CACHE_LINE // layer.item
        sharers = min(self.block_tiles, -(-self._least_pixels() // self.rows))
        lines = 0 if layer.is_cached else -(-per_iteration * self.width // (line * sharers))
        all_iterations = layer.words // per_iteration
        share = dims.minimum(number, sharers - 1) * all_iterations * lines * line
        ahead = b.hold_dim(weight(0, vectors * b.lanes) + share)

        lengths = [*(axis.length for axis in self.outer), self.iterations]
        with b.loops(lengths) as at:
            done = dims.flatten(at, lengths)
            moved = sum(n * axis.stride for n, axis in zip(at, self.outer, strict=False))
            for n in range(lines):
                b.prefetch(flat(packed, ahead + (done * lines + n) * line))
            before = (done - at[-1]) * per_iteration  # the words of earlier inner loops
            for step in range(0, per_iteration, microkernel.words_per_step):
                tile.multiply(
                    b,
                    microkernel,
                    accumulators,
                    lambda row, k: flat(source, starts[row] + moved + k * self.inner.stride),
                    lambda word, column: flat(packed, weight(before + word, column)),
                    at[-1] * per_iteration + step,
                )
        results = b.scratch([self.rows, vectors * b.lanes], layer.node.dtype)
        for row, row_accumulators in enumerate(accumulators):
            for n, accumulator in enumerate(row_accumulators):
                b.store(results[row, n * b.lanes + b.lane.dim], accumulator, b.lane)
        return results

    def _least_pixels(self) -> int:
        """The output pixels at a batch of one. An image of unknown size counts as a full block."""
        sizes = [x for x in extents(self.layer.pixel_axes) if not isinstance(x, int)]
        known = math.prod(x for x in extents(self.layer.pixel_axes) if isinstance(x, int))
        return known if len(sizes) <= 1 else self.block_tiles * self.rows

    def _epilogue(
        self, results: Tensor, row: Dim, at: dict[Axis, Dim], group: Dim, left: Dim, filters: int
    ) -> None:
        """Applies the epilogue to one pixel, in whole vectors and then in narrower ones."""
        b, layer, column = self.b, self.layer, Axis(filters)
        place = at | layer.in_group(group, left + column.index)
        body = substitute(replace(layer.op.body, {layer.node: results[row, column.index]}), place)
        b.assign_fixed(column, substitute(b.target(layer.op), place), body)
