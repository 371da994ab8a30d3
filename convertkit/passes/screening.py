"""Finds the largest output of a wide float32 dense layer, without computing them all in float32.

    before:  %y[i, j] = dot(k: %x[i, k], %w column j)
             %best[i] = top_k(j: %y[i, j]), of which one is kept
    after:   %upper[i, j] = int8 dot(k: %codes[i, k], %w.screen column j) + bound[i, j]
             %candidates[i] = top_k(j: %upper[i, j]), of which 16 are kept
             %exact[i, n] = sum(k: %x[i, k] * %w[%candidates[i, n], k])
             %best = if all rows are proven: the best of %exact, else: as before

No output exceeds its `upper`. So a row is proven if its best exact output is above the other exact
ones, and above the last candidate's `upper`. A tie or a NaN proves nothing. `exact` adds its terms
in the dense kernel's order, so both branches name the same output even in the closest race.

The bound. The mean column `m` is taken out of the weights, and both sides are rotated as in
`rotation.py`, so that `x . w = x . m + u . v`. With `U` and `V` for the quantized `u` and `v`,

    u . v - U . V  =  u . (v - V) + (u - U) . V  <=  |u| |v - V| + |u - U| |V|

The norms of each column are found in float64 while converting, and those of each row at run time.
What remains is float32's rounding: in the rotation, the norms, the dequantization, `x . m`, and the
layer's own sum. For a depth K of 128 or more, each of these five is less than
`2 K 2^-24 |u| (|v| + |V| + |rotated m|)`, and the bound adds them all. It has room for underflow,
and is infinite wherever a sum could overflow.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Axis, Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Binary, Dot, Load, ReduceKind, Rotated
from convertkit.ir.program import Conditions, Function, collecting
from convertkit.ir.rewrite import replace, substitute
from convertkit.ir.tensor import Array, Constant, Map, Tensor, TopK, indices
from convertkit.passes import Options, Pass, on_each, rotation
from convertkit.passes.matrices import unpacked, unpacked_weight
from convertkit.passes.operands import Ranges, computed
from convertkit.passes.packing import Floats, WeightFormat

_CANDIDATES = 16  # enough for every row of t5-small's greedy translations in the benchmarks
_FEWEST_OUTPUTS = 2048  # recomputing a candidate reads a whole panel, so narrow layers gain nothing
_ROUNDINGS = 10 * 2.0**-24  # the five roundings, for each unit of depth
_COLUMNS_AT_ONCE = 1024  # bounds the memory of the float64 copies
_DEEPEST = 8192  # a longer sum is added up in blocks, unlike a dense layer's
_TINY = float(np.finfo(np.float32).tiny)
_LARGEST_NORM = 2.0**50  # of a column. A row's finite norm is under 2^64, so no sum overflows.


def is_worth_screening(outputs: int, inputs: int) -> bool:
    return outputs >= _FEWEST_OUTPUTS and rotation.SMALLEST_BLOCK <= inputs <= _DEEPEST


class _Screen:
    """The constants of one matrix's screen, which are made on demand."""

    def __init__(self, layout: WeightFormat, values: Callable[[], Floats]) -> None:
        self._layout, self._values = layout, values

    @functools.cached_property
    def arrays(self) -> dict[str, Array]:
        matrix = self._values()
        mean = matrix.mean(axis=0, dtype=np.float64).astype(np.float32)
        factors = rotation.input_factors(matrix - mean)
        parts = np.split(matrix, range(_COLUMNS_AT_ONCE, len(matrix), _COLUMNS_AT_ONCE))
        columns = [self._columns(part, mean, factors) for part in parts]
        joined = {name: np.concatenate([x[name] for x in columns]) for name in columns[0]}
        joined["codes"] = self._layout.in_panels(joined["codes"])
        return joined | {"mean": mean, "factors": factors}

    def _columns(self, matrix: Floats, mean: Floats, factors: Floats) -> dict[str, Array]:
        def rotated(rows: Floats) -> Floats:
            return rotation.rotated_weights(rows, factors)

        exact = rotated(matrix.astype(np.float64) - mean)
        scales = self._layout.scales(exact.astype(np.float32))
        codes = self._layout.codes(exact, scales)
        rounded = codes * scales[:, None]
        norm = functools.partial(np.linalg.norm, axis=1)
        sizes = norm(exact) + norm(rounded) + norm(rotated(mean[None].astype(np.float64)))
        errors = norm(exact - rounded) + _ROUNDINGS * matrix.shape[1] * sizes + _TINY
        floats = {
            "scales": scales,
            "sums": rounded.sum(axis=1),
            "norms": norm(rounded),
            "errors": np.where(sizes < _LARGEST_NORM, errors, np.inf),
        }
        return {"codes": codes.astype(np.int8)} | {n: x.astype("f") for n, x in floats.items()}

    def tensor(self, kind: str, shape: Shape, name: str, dtype: str = "float32") -> Tensor:
        return Tensor(shape, dtype, Constant(lambda: self.arrays[kind]), f"{name}.screen.{kind}")


@dataclasses.dataclass(frozen=True)
class _Layer:
    """A float32 dense layer of rows by columns, whose epilogue at most adds a bias."""

    row: Axis
    column: Axis
    dot: Dot
    body: Expr

    def input(self, row: Dim, position: Dim) -> Expr:
        return substitute(self.dot.row, {self.row: row, self.dot.axis: position})

    def output(self, product: Expr, row: Dim, column: Dim) -> Expr:
        """The epilogue of `product`. It keeps order, so it turns a bound into a bound."""
        return substitute(
            replace(self.body, {self.dot: product}), {self.row: row, self.column: column}
        )

    def over_depth(self, kind: ReduceKind, term: Callable[[Dim], Expr]) -> Expr:
        return build.over(kind, [self.dot.axis.extent], lambda at: term(at[0]))


def _screenable(best: Tensor) -> _Layer | None:
    """The layer of whose outputs `best` finds each row's largest."""
    match best.op:
        case TopK(descending=True, rows=(row,), over=over, key=Load() as key):
            whole = key.indices == indices([row, over]) and key.tensor.shape[1] == over.extent
            op = key.tensor.op
        case _:
            return None
    if best.shape[1] != 1 or not whole or not isinstance(op, Map) or op.place is not None:
        return None
    match op.body:
        case (Dot() as dot) | Binary(kind="add", left=Dot() as dot, right=Load()):
            layer = _Layer(op.axes[0], op.axes[1], dot, op.body)
        case _:
            return None
    in_float32 = dot.dtype == dot.row.dtype == "float32" and dot.weights.dtype != "int8"
    if not in_float32 or dot.column != layer.column.index:
        return None
    return layer if is_worth_screening(*dims.fixed([over.extent, dot.axis.extent])) else None


def _upper_bounds(layer: _Layer, layout: WeightFormat, name: str) -> Tensor:
    rows, packed = layer.row.extent, layer.dot.weights
    outputs, size = dims.fixed([layer.column.extent, layer.dot.axis.extent])
    assert isinstance(packed.op, Constant)
    make = packed.op.make
    screen = _Screen(layout, lambda: unpacked(make())[:outputs])
    weights = screen.tensor("codes", layout.shape(outputs, size), name, layout.word)
    factors = screen.tensor("factors", rotation.blocks(size), name)
    mean = screen.tensor("mean", (size,), name)
    scales, sums, norms, errors = (
        screen.tensor(kind, (outputs,), name) for kind in ("scales", "sums", "norms", "errors")
    )

    def rotate(at: Shape) -> Expr:
        along = Axis(size)
        return Rotated("float32", along, layer.input(at[0], along.index), factors, 0, at[1])

    def extreme(kind: ReduceKind, at: Shape) -> Expr:
        return layer.over_depth(kind, lambda k: rotated[at[0], k])

    def code(at: Shape) -> Expr:
        value = ranges.quantized(rotated[at], at[:1], layout.activations)
        return expr.branch(expr.below(at[1], size), value, 0)

    def lost(row: Dim, k: Dim) -> Expr:
        restored = expr.cast(codes[row, k], "float32") * ranges.scale[row] + ranges.least[row]
        return rotated[row, k] - restored

    def for_each_row(value: Callable[[Dim], Expr]) -> Tensor:
        return computed((rows,), lambda at: value(at[0]), name)

    def row_norms(element: Callable[[Dim, Dim], Expr]) -> Tensor:
        def norm(row: Dim) -> Expr:
            squares = layer.over_depth("sum", lambda k: element(row, k) * element(row, k))
            return expr.call("sqrt", squares + size * _TINY)  # a square may have underflowed

        return for_each_row(norm)

    rotated = computed((rows, size), rotate, name)
    ranges = Ranges.measure((rows,), extreme, layout.levels(size), name)
    codes = computed((rows, layout.depth(size)), code, name)
    lengths, losses = row_norms(lambda row, k: rotated[row, k]), row_norms(lost)
    shared = for_each_row(lambda i: layer.over_depth("sum", lambda k: layer.input(i, k) * mean[k]))

    def upper(at: Shape) -> Expr:
        (i, j), depth = at, Axis(layout.depth(size))
        total = Dot("int32", depth, codes.load([i, depth.dim]), weights, j)
        estimate = ranges.restored(total, (i,), scales[j], sums[j]) + shared[i]
        bound = lengths[i] * errors[j] + (losses[i] * norms[j] + _TINY)
        return layer.output(estimate + bound, i, j)

    return computed((rows, outputs), upper, name)


def _screened(best: Tensor, layer: _Layer, layout: WeightFormat) -> Tensor:
    name, rows = layer.dot.weights.name, layer.row.extent
    upper = _upper_bounds(layer, layout, name)
    candidates = build.top_k(upper, _CANDIDATES, descending=True)

    def column(row: Dim, number: Dim) -> Dim:
        return build.position(candidates[row, number], layer.column.extent)

    def recomputed(at: Shape) -> Expr:
        def term(k: Dim) -> Expr:
            return layer.input(at[0], k) * unpacked_weight(layer.dot.weights, column(*at), k)

        return layer.output(layer.over_depth("sum", term), at[0], column(*at))

    exact = computed(candidates.shape, recomputed, name)
    top = computed(
        (rows,), lambda at: build.over("max", [_CANDIDATES], lambda n: exact[*at, *n]), name
    )

    def sum_unbeaten(row: Dim, value: Callable[[Dim], Expr | int]) -> Expr:
        def term(at: Shape) -> Expr:
            zero = expr.const(0, "int32")
            return expr.select(exact[row, at[0]] < top[row], zero, value(at[0]))

        return build.over("sum", [_CANDIDATES], term)

    def is_proven(at: Shape) -> Expr:
        (row,) = at
        alone = expr.equal(sum_unbeaten(row, lambda _: 1), 1)
        return expr.cast(alone & (upper[row, column(row, _CANDIDATES - 1)] < top[row]), "int32")

    proven = computed((rows,), is_proven, name)
    all_proven = computed((1,), lambda _: build.over("min", [rows], proven.__getitem__) > 0, name)
    winners = computed(
        best.shape, lambda at: sum_unbeaten(at[0], lambda n: candidates[at[0], n]), name
    )
    (result,) = build.conditional(all_proven, [winners], [best])
    return result


def screening_pass(int8: WeightFormat) -> Pass:
    """The pass for a device whose int8 format, which must be quantized, is this."""
    layout = dataclasses.replace(int8, rotated=True)

    def screen_best_columns(function: Function, _: Options) -> None:
        with collecting(Conditions()):
            for number, best in enumerate(function.outputs):
                if layer := _screenable(best):
                    function.outputs[number] = _screened(best, layer, layout)

    return on_each(screen_best_columns)
