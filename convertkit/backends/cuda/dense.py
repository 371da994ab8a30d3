"""Dense layers and convolutions on a GPU. A block computes one tile of the result.

A convolution is the same product, whose rows are windows that are read in place. This chooses one
of tiles.py's tiles for each call, finds its rows and applies the epilogue. The products are C++
templates with one interface, which a block calls in this order:

    prefetch   starts to read weights, while the previous kernel may still run
    start      says where one row of the inputs starts
    multiply   leaves the products in the threads' accumulators
    publish    moves one part of the rows from there to shared memory
    read       gives the epilogue a few neighbouring results of that part
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

from convertkit.backends.cuda import card, tiles
from convertkit.backends.cuda.calls import only_at_levels, run, unrolled
from convertkit.backends.cuda.epilogue import Epilogue, ResultColumns
from convertkit.backends.cuda.functions import with_cheaper_erf
from convertkit.backends.cuda.grid import GpuBuilder, upper_bound
from convertkit.backends.cuda.tiles import Tile
from convertkit.backends.cuda.vectors import Vectors, is_vector
from convertkit.codegen.backend import Choices, Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Dot
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import extents, offset

_VECTOR = 4  # elements that a thread of the epilogue stores at once
_ROWS_AT_ONCE = 4  # that it computes before it stores any, so that their loads overlap
_CACHED_WEIGHTS = 2**22  # a matrix of so many stays in the L2 cache while the rows pass


def dense_layer(b: GpuBuilder) -> Match | None:
    """A kernel that holds a `Dot` or a `Convolve`. The rest of each body is the epilogue."""
    if b.kernel.kind not in ("dense", "convolution"):
        return None
    layer = _Layer(b, Epilogue(b.kernel))
    return Match(b, layer.write, tiles.knobs(layer.is_half, b.architectures.levels))


class _Layer:
    def __init__(self, b: GpuBuilder, epilogue: Epilogue) -> None:
        product = epilogue.product
        self.b, self.epilogue, self.weights = b, epilogue, product.weights
        if isinstance(product, Dot):
            self.input, self.window, self.groups = product.row, [product.axis], 1
        else:
            self.input, self.window = product.pixel, list(product.axes) or [Axis(1)]
            (self.groups,) = dims.fixed(self.weights.shape[:1])
        self.rows, self.most_rows = epilogue.rows, upper_bound(epilogue.rows)
        self.columns = epilogue.columns // self.groups  # of one group
        self.is_half = self.weights.dtype == "float16"

    def write(self, choices: Choices) -> None:
        b, (depth,) = self.b, dims.fixed([dims.product(extents(self.window))])
        vector = tiles.matrix_vector(self.is_half, depth, choices)

        def tiles_of(level: int) -> list[Tile]:
            return tiles.for_level(level, self.is_half, self.columns, choices)

        def by_level() -> None:
            alike = itertools.groupby(reversed(b.architectures.levels), tiles_of)
            sides = [(options, sorted(levels)) for options, levels in alike]
            b.first_of(
                (b.architectures.reaches(b, levels[0]), partial(self._by_size, x, levels, choices))
                for x, levels in sides
            )

        is_few = expr.below(self.most_rows, tiles.VECTOR_ROWS + 1)
        b.either(is_few, lambda: self._launch(vector, b.architectures.levels), by_level)

    def _by_size(self, options: list[Tile], levels: list[int], choices: Choices) -> None:
        b = self.b
        wanted = card.multiprocessors(b) * choices["busy"]
        forced = card.forced_tile(b, len(options))
        sides = []
        for number, tile in enumerate(options, 1):
            is_busy = expr.below(wanted, dims.product(self._grid(tile)) * 100 + 1)
            suits = expr.below(tile.height // 2, self.most_rows) & is_busy
            chosen = expr.equal(forced, number) | (expr.equal(forced, 0) & suits)
            sides.append((chosen, partial(self._launch, tile, levels)))
        b.first_of(sides)

    def _grid(self, tile: Tile) -> tuple[int, Dim, int]:
        """The groups, the bands of rows and the strips of columns."""
        strips = -(-self.columns // tile.width)
        return self.groups, dims.ceil_div(self.most_rows, tile.height), strips

    def _corner(self, tile: Tile, block: Dim) -> tuple[Dim, Dim, Dim]:
        """A block's group, first row and first column. Neighbours share the larger operand."""
        groups, bands, strips = self._grid(tile)
        if dims.interval(self.weights.count)[1] <= _CACHED_WEIGHTS:
            band, group, strip = dims.unflatten(block, (bands, groups, strips))
        else:
            group, strip, band = dims.unflatten(block, (groups, strips, bands))
        group, band, strip = map(self.b.hold_dim, (group, band, strip))
        return group, band * tile.height, strip * tile.width

    def _strides(self) -> list[Dim]:
        """Of the input, along each axis of the window."""
        strides = [dims.stride(offset(self.input), axis) for axis in self.window]
        assert None not in strides, self.input
        return [stride or 0 for stride in strides]

    def _is_chunked(self) -> bool:
        """Whether each 16 bytes along the depth are provably consecutive and aligned."""
        last, chunk = self.window[-1], 8 if self.is_half else 4
        factors = dims.terms(offset(self.input) - last.index).values()
        aligned = all(factor % chunk == 0 for factor in factors)
        return aligned and self._strides()[-1] == 1 and last.extent % chunk == 0

    def _type(self, tile: Tile) -> str:
        window = f"convertkit::Window<{', '.join(map(str, extents(self.window)))}>"
        panels, _, panel = self.weights.shape[-3:]
        chunked = str(self._is_chunked()).lower()
        operands = f"convertkit::Operands<{window}, {panel}, {panels}, {chunked}>"
        return f"convertkit::{tile.template}<{', '.join(map(str, (operands, *tile.arguments)))}>"

    def _launch(self, tile: Tile, levels: Sequence[int]) -> None:
        b, name, epilogue = self.b, self._type(tile), self.epilogue
        blocks = dims.product(self._grid(tile))
        with (
            b.early_blocks(blocks, tile.threads, tile.resident, tile.dynamic_bytes) as block,
            only_at_levels(b, levels),
        ):
            group, top, left = self._corner(tile, block)
            early = b.scratch([tile.early_registers], "uint32")
            matrix = self.weights.load([group, 0, 0, 0][-self.weights.ndim :])
            prefetch = partial(run, b, f"{name}::prefetch", early, matrix, left, expr.below(top, 1))
            # If only the device knows the rows, a block must wait to learn whether it has any.
            is_sure = self.rows == self.most_rows
            if is_sure:
                prefetch()
            b.wait_for_previous()
            with b.when(expr.const(True, "bool") if is_sure else expr.below(top, self.rows)):
                if not is_sure:
                    prefetch()
                with b.together(tile.height) as row:
                    at = assigned(epilogue.row_axes, dims.minimum(top + row, self.rows - 1))
                    at |= dict.fromkeys(self.window, 0)
                    at[epilogue.column_axis] = group * self.columns
                    run(b, f"{name}::start", row, offset(substitute(self.input, at)))
                accumulators = b.scratch([tile.accumulators])
                operands = early, self.input.tensor, matrix, left, *self._strides()
                run(b, f"{name}::multiply", accumulators, *operands)
                with b.loop(tile.parts) as part:
                    run(b, f"{name}::publish", accumulators, part)
                    first_row = top + part * (tile.height // tile.parts)
                    for result in epilogue.results:
                        self._store(result, tile, first_row, left, group)

    def _elements_at_once(self, result: ResultColumns, tile: Tile) -> int:
        """A vector if it can be stored as one. Otherwise neighbouring threads store neighbours."""
        lane, count = Axis(_VECTOR), _VECTOR * result.step
        column = result.first + (Axis(result.end // count).dim * _VECTOR + lane.dim) * result.step
        target = result.target(Axis(self.rows).dim, column)
        is_whole = result.end % count == 0 and (self.groups == 1 or self.columns % count == 0)
        fills_block = tile.height * tile.width >= tile.threads * count
        return _VECTOR if is_whole and fills_block and is_vector(target, lane) else 1

    def _store(self, result: ResultColumns, tile: Tile, top: Dim, left: Dim, group: Dim) -> None:
        """One result's share of a part of a tile. A thread stays in its columns, and goes down."""
        b, lane = self.b, Axis(self._elements_at_once(result, tile))
        (count,), height = dims.fixed([lane.extent * result.step]), tile.height // tile.parts
        across = tile.width // count
        step = min(tile.threads // across, height)
        at_once = min(_ROWS_AT_ONCE, -(-height // step))
        first, place = map(b.hold_dim, dims.divide(b.thread, across))
        start = group * self.columns + left + place * count
        column = start + lane.index * result.step
        inside = result.starts_element(start) & expr.below(first, step)
        if self.groups > 1:
            inside &= expr.below(left + place * count, self.columns)
        rows = b.hold_dim(dims.minimum(self.rows - top, height))
        batches = dims.ceil_div(dims.maximum(rows - first, 0), step * at_once)
        with b.when(inside), b.loop(b.hold_dim(batches)) as batch:
            values = b.scratch([at_once, lane.extent], result.tensor.dtype)
            with unrolled(b, at_once) as n:
                row = b.hold_dim(dims.minimum((batch * at_once + n) * step + first, rows - 1))
                products = b.scratch([count])
                run(b, f"{self._type(tile)}::read<{count}>", products, row, place * count)
                value = result.value(top + row, column, lambda at: products[at - start])
                value = with_cheaper_erf(value) if self.is_half else value
                Vectors(b, lane).compute(values.load([n, lane.index]), value)
            with unrolled(b, at_once) as n:
                row = b.hold_dim((batch * at_once + n) * step + first)
                with b.when(expr.below(row, rows)):
                    target = result.target(top + row, column)
                    Vectors(b, lane).store(target, values.load([n, lane.index]))
