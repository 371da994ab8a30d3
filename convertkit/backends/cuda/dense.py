"""Dense layers and convolutions on a GPU. A block computes one tile of the result.

A convolution is the same product, whose rows are windows that are read in place. The products are
in product.cuh and tensor_product.cuh; this chooses a tile, finds its rows and applies the epilogue.

A larger tile reads less for each multiplication, but makes fewer blocks. So each call takes the
largest tile that keeps the multiprocessors busy, and launches one kernel.
"""

from __future__ import annotations

from dataclasses import dataclass

from convertkit.backends.cuda.calls import returned, run, unspilled
from convertkit.backends.cuda.epilogue import Epilogue, ResultColumns
from convertkit.backends.cuda.grid import GpuBuilder, upper_bound
from convertkit.backends.cuda.multiprocessors import multiprocessors
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Dot
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import extents, offset

_VECTOR_ROWS = 4  # a decoding step of one sentence, with the usual number of beams
_CHUNK = 8  # halves in one copy
_FLOAT_KNOBS: Knobs = {
    "few_height": [32, 64],
    "few_width": [32, 64, 128],
    "height": [64, 32],
    "width": [128, 64],
    "vector_warps": [8, 4],
}
_TENSOR_KNOBS: Knobs = {
    "few_height": [32, 16],
    "height": [128, 64],
    "width": [128, 64],
    "vector_warps": [8, 4],
    # The percentage of the multiprocessors that a tile must give a block, to be chosen.
    "busy": [70, 35, 140],
}


@dataclass(frozen=True)
class _Tile:
    template: str
    arguments: tuple[int | str, ...]  # those after the operands
    height: int
    width: int
    threads: int
    sums: int  # of one thread
    parts: int = 1  # the rows reach the epilogue in so many turns


def _matrix_vector(dtype: str, warps: int) -> _Tile:
    name, columns = ("half", 8) if dtype == "float16" else ("float", 4)
    arguments = name, _VECTOR_ROWS, warps
    return _Tile("MatrixVector", arguments, _VECTOR_ROWS, 16, warps * 32, _VECTOR_ROWS * columns)


def _float_tile(height: int, width: int) -> _Tile:
    return _Tile("FloatTile", (height, width), height, width, 128, height * width // 128)


def _tensor_tile(height: int, width: int, slab: int, down: int, across: int, split: int) -> _Tile:
    """The last three count the warps along the rows, the columns and the depth."""
    parts = 2 if height * width > 64 * 128 else 1  # the sums of a part take at most 32 KB
    arguments = height, width, slab, down, across, split, parts
    lanes = 32 * down * across
    return _Tile(
        "TensorTile", arguments, height, width, lanes * split, height * width // lanes, parts
    )


def dense_layer(b: GpuBuilder) -> Match | None:
    """A kernel that holds a `Dot` or a `Convolve`. The rest of each body is the epilogue."""
    if b.kernel.kind not in ("dense", "convolution"):
        return None
    layer = _Layer(b, Epilogue(b.kernel))
    return Match(b, layer.write, _TENSOR_KNOBS if layer.is_half else _FLOAT_KNOBS)


class _Layer:
    def __init__(self, b: GpuBuilder, epilogue: Epilogue) -> None:
        product = epilogue.product
        self.b, self.epilogue, self.weights = b, epilogue, product.weights
        if isinstance(product, Dot):
            self.input, self.window, self.groups = product.row, [product.axis], 1
        else:
            self.input, self.window = product.pixel, list(product.axes) or [Axis(1)]
            (self.groups,) = dims.fixed(self.weights.shape[:1])
        self.row_axes, self.column_axis = epilogue.row_axes, epilogue.column_axis
        self.rows = epilogue.rows
        self.columns = epilogue.columns // self.groups  # of one group
        self.is_half = self.weights.dtype == "float16"

    def _tiles(self, choices: Choices) -> list[_Tile]:
        """From the largest to the smallest. None is much wider than the matrix."""
        widest = next((n for n in (32, 64) if self.columns <= n), 128)
        height, width = choices["height"], min(choices["width"], widest)
        if not self.is_half:
            few = _float_tile(choices["few_height"], min(choices["few_width"], widest))
            return [_float_tile(height, width), few]
        # With less than 64 x 64 sums to a warp, tensor cores would wait for shared memory.
        large = _tensor_tile(height, width, 32, 2, min(width // 32, 2), 1)
        medium = _tensor_tile(64, min(64, widest), 64, 2, 2, 1)
        return [large, medium, _tensor_tile(choices["few_height"], 32, 128, 1, 1, 4)]

    def _blocks(self, tile: _Tile) -> Dim:
        across = dims.ceil_div(self.columns, tile.width)
        return dims.ceil_div(self.rows, tile.height) * across * self.groups

    def write(self, choices: Choices) -> None:
        b, rows = self.b, upper_bound(self.rows)
        *larger, smallest = self._tiles(choices)
        wanted = multiprocessors(b) * choices.get("busy", 100)
        options = [
            (
                expr.below(rows, _VECTOR_ROWS + 1),
                _matrix_vector(self.weights.dtype, choices["vector_warps"]),
            )
        ]
        for tile in larger:
            is_busy = expr.below(wanted, upper_bound(self._blocks(tile)) * 100 + 1)
            options.append((expr.below(tile.height, rows) & is_busy, tile))

        def first_of(rest: list[tuple[Expr, _Tile]]) -> None:
            if rest:
                condition, tile = rest[0]
                b.either(condition, lambda: self._launch(tile), lambda: first_of(rest[1:]))
            else:
                self._launch(smallest)

        first_of(options)

    def _strides(self) -> list[Dim]:
        """Of the input, along each axis of the window."""
        strides = [dims.stride(offset(self.input), axis) for axis in self.window]
        assert None not in strides, self.input
        return [stride or 0 for stride in strides]

    def _is_chunked(self) -> bool:
        """Whether each eight elements along the depth are provably consecutive and aligned."""
        last = self.window[-1]
        factors = dims.terms(offset(self.input) - last.index).values()
        aligned = all(factor % _CHUNK == 0 for factor in factors)
        return aligned and self._strides()[-1] == 1 and last.extent % _CHUNK == 0

    def _type(self, tile: _Tile) -> str:
        window = f"convertkit::Window<{', '.join(map(str, extents(self.window)))}>"
        panels, _, panel = self.weights.shape[-3:]
        chunked = str(self._is_chunked()).lower()
        operands = f"convertkit::Operands<{window}, {panel}, {panels}, {chunked}>"
        return f"convertkit::{tile.template}<{', '.join(map(str, (operands, *tile.arguments)))}>"

    def _launch(self, tile: _Tile) -> None:
        b, name = self.b, self._type(tile)
        down, across = dims.ceil_div(self.rows, tile.height), -(-self.columns // tile.width)
        with unspilled(b, self._blocks(tile), tile.threads) as block:
            # Neighbouring blocks share their weights.
            group, strip, band = dims.unflatten(block, (self.groups, across, down))
            top, left = b.hold_dim(band * tile.height), b.hold_dim(strip) * tile.width
            group = b.hold_dim(group)
            with b.together(tile.height) as row:
                at = assigned(self.row_axes, dims.minimum(top + row, self.rows - 1))
                at |= {self.column_axis: group * self.columns, **dict.fromkeys(self.window, 0)}
                run(b, f"{name}::start", row, offset(substitute(self.input, at)))
            sums = b.scratch([tile.sums])
            matrix = self.weights.load([group, 0, 0, 0][-self.weights.ndim :])
            run(b, f"{name}::multiply", sums, self.input.tensor, matrix, left, *self._strides())
            height = tile.height // tile.parts
            with b.loop(tile.parts) as part:
                run(b, f"{name}::publish", sums, part)
                for result in self.epilogue.results:
                    self._store(result, name, top + part * height, height, left, tile.width, group)

    def _store(
        self,
        result: ResultColumns,
        name: str,
        top: Dim,
        height: int,
        left: Dim,
        width: int,
        group: Dim,
    ) -> None:
        """One result's part of a tile. A thread stays in one column, so it reads a bias once."""
        b, across = self.b, width // result.step
        first, element = dims.divide(b.thread, across)
        step, corner = b.width // across, group * self.columns + left
        column = corner + element * result.step
        inside = result.starts_element(column)
        if self.groups > 1:
            inside = expr.below(left + element, self.columns)
        # The loop has no test inside, so that the compiler can overlap the loads of several rows.
        turns = dims.ceil_div(dims.maximum(dims.minimum(self.rows - top, height) - first, 0), step)
        with b.when(inside), b.loop(b.hold_dim(turns)) as turn:
            row = turn * step + first

            def accumulator(at: Dim) -> Expr:
                return b.hold(returned("float32", f"{name}::sum", row, at - corner))

            store = result.store(top + row, column, accumulator)
            b.store(store.target, store.value)
