"""Sums, extremes and their positions, norms and running sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from convertkit.graph.attributes import DType, Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.build import along, axes_of
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.registry import converter
from convertkit.ops.shape import at_least_1d

_Kind = ReduceKind | Literal["mean"]


def _reduced(data: Tensor, axes: Sequence[int], keepdims: bool, element: build.Element) -> Tensor:
    """`element` gets indices into `data`, with 0 for the reduced axes."""
    kept = [n for n in range(data.ndim) if n not in axes]
    result = build.compute(
        [data.shape[n] for n in kept],
        lambda at: element(tuple(at[kept.index(n)] if n in kept else 0 for n in range(data.ndim))),
    )
    ones = [size if n in kept else 1 for n, size in enumerate(data.shape)]
    return build.reshape(result, ones) if keepdims else result


def _wide(dtype: str, count: Dim) -> str:
    """MXNet compensates for rounding in its sums; long ones need float64 to keep up with that."""
    if not expr.is_float(dtype):
        return "int64"
    return "float64" if dims.interval(count)[1] > 4096 else expr.widened(dtype)


def mean_at(data: Tensor, at: Shape, axes: Sequence[int], term: Callable[[Expr], Expr]) -> Expr:
    total = along("sum", data, at, axes, term)
    return total / expr.number(dims.product(data.shape[n] for n in axes), total.dtype)


def _aggregate(kind: _Kind, data: Tensor, axes: list[int], keepdims: bool, dtype: str) -> Tensor:
    count = dims.product(data.shape[n] for n in axes)
    wide = _wide(dtypes.promoted(data.dtype, dtype), count)
    if kind in ("max", "min"):
        wide = dtype
        require(count - 1, f"the {kind} of no elements is undefined")

    def element(at: Shape) -> Expr:
        total = along("sum" if kind == "mean" else kind, data, at, axes, lambda x: cast(x, wide))
        if kind != "mean":
            return cast(total, dtype)
        divisor = count if expr.is_float(wide) else dims.maximum(count, 1)
        return cast(total / expr.number(divisor, wide), dtype)

    return _reduced(data, axes, keepdims, element)


def _legacy(kind: _Kind, *aliases: str) -> None:
    @converter(kind, *aliases)
    def convert(
        data: Tensor, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        named = axes_of(axis or (), data.ndim)
        axes = [n for n in range(data.ndim) if not named or (n in named) != exclude]
        return at_least_1d(_aggregate(kind, data, axes, keepdims, data.dtype))


_legacy("sum", "sum_axis")
_legacy("max", "max_axis")
_legacy("min", "min_axis")
_legacy("mean")
_legacy("prod")


def _numpy_axes(data: Tensor, axis: Ints | None) -> list[int]:
    if data.ndim == 0 and axis in ((0,), (-1,)):
        return []
    return sorted(axes_of(range(data.ndim) if axis is None else axis, data.ndim))


def _numpy(kind: _Kind, *aliases: str) -> None:
    @converter(f"_npi_{kind}", *aliases)
    def convert(
        data: Tensor,
        *,
        axis: Ints | None = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        initial: Literal["None"] = "None",
    ) -> Tensor:
        default = "int64" if data.dtype == "bool" and kind in ("sum", "prod") else data.dtype
        default = dtypes.real(default) if kind == "mean" else default
        return _aggregate(kind, data, _numpy_axes(data, axis), keepdims, dtype or default)


_numpy("sum", "_np_sum")
_numpy("prod", "_np_prod", "_np_product")
_numpy("max", "_np_max", "_np_amax", "_npi_amax")
_numpy("min", "_np_min", "_np_amin", "_npi_amin")
_numpy("mean")


def _quantifier(kind: str, *names: str) -> None:
    @converter(*names)
    def convert(data: Tensor, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
        axes = _numpy_axes(data, axis)

        def element(at: Shape) -> Expr:
            misses = along("max", data, at, axes, lambda x: cast(x, "bool") ^ (kind == "all"))
            return misses ^ (kind == "all")

        return _reduced(data, axes, keepdims, element)


_quantifier("all", "_npi_all", "_np_all")
_quantifier("any", "_npi_any", "_np_any", "_np_sometrue")


def _spread(name: str, finish: Callable[[Expr], Expr]) -> None:
    @converter(name)
    def convert(
        data: Tensor,
        *,
        axis: Ints | None = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        ddof: int = 0,
    ) -> Tensor:
        axes, result = _numpy_axes(data, axis), dtype or data.dtype
        wide = expr.widened(dtypes.promoted(data.dtype, result))
        count = dims.product(data.shape[n] for n in axes)

        def of_floats(at: Shape) -> Expr:
            mean = mean_at(data, at, axes, lambda x: cast(x, wide))
            return along("sum", data, at, axes, lambda x: squared(cast(x, wide) - mean))

        def of_integers(at: Shape) -> Expr:
            """MXNet keeps the mean and the squares in the data's own dtype."""
            total = along("sum", data, at, axes, lambda x: cast(x, "int64"))
            mean = cast(total / expr.number(dims.maximum(count, 1)), data.dtype)
            return along("sum", data, at, axes, lambda x: cast(squared(x - mean), "float64"))

        def element(at: Shape) -> Expr:
            total = of_floats(at) if expr.is_float(data.dtype) else of_integers(at)
            return cast(finish(total / expr.number(count - ddof, total.dtype)), result)

        return _reduced(data, axes, keepdims, element)


def squared(x: Expr) -> Expr:
    return x * x


_spread("_npi_var", lambda variance: variance)
_spread("_npi_std", lambda variance: expr.call("sqrt", variance))


@converter("norm", "_npx_norm")
def norm(
    data: Tensor,
    *,
    ord: Literal[1, 2] = 2,
    axis: Ints | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Tensor:
    axes = _numpy_axes(data, axis or None)
    term = squared if ord == 2 else expr.absolute
    if ord == 2 and not expr.is_float(out_dtype or data.dtype):
        raise Refusal("MXNet's 2-norm of integers is wrong; cast the data to a float first")

    def element(at: Shape) -> Expr:
        # MXNet rescales as it goes; float64 keeps large squares finite just as well.
        total = along("sum", data, at, axes, lambda x: term(cast(x, "float64")))
        return cast(expr.call("sqrt", total) if ord == 2 else total, out_dtype or data.dtype)

    return at_least_1d(_reduced(data, axes, keepdims, element))


def _position_of(
    kind: ReduceKind, data: Tensor, axis: int | None, keepdims: bool, dtype: str
) -> Tensor:
    """The first position of the extreme, or of a NaN."""
    rows = build.ravel(data) if axis is None else data
    n = build.axis_of(axis or 0, rows.ndim)
    size = rows.shape[n]
    require(size - 1, f"the {kind} of no elements has no position")

    def element(at: Shape) -> Expr:
        best = along(kind, rows, at, [n], lambda x: x)

        def candidate(inner: Shape) -> Expr:
            x = rows[build.put(at, n, *inner)]
            found = expr.equal(x, best) | expr.is_nan(x)
            return expr.select(found, expr.number(inner[0], "int32"), 2**31 - 1)

        return cast(build.over("min", [size], candidate), dtype)

    result = _reduced(rows, [n], keepdims, element)
    return build.reshape(result, [1] * data.ndim) if keepdims and axis is None else result


def _arg(kind: ReduceKind) -> None:
    @converter(f"arg{kind}")
    def legacy(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return at_least_1d(_position_of(kind, data, axis, keepdims, data.dtype))

    @converter(f"_npi_arg{kind}")
    def numpy(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return _position_of(kind, data, axis, keepdims, "int64")


_arg("max")
_arg("min")


@converter("_npi_cumsum", "cumsum", "_np_cumsum")
def cumsum(data: Tensor, *, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    data = build.cast(data, dtype or ("int64" if data.dtype == "bool" else data.dtype))
    if axis is None:
        return build.running_sum(build.ravel(data))
    axis, last = build.axis_of(axis, data.ndim), data.ndim - 1
    return build.move_axis(build.running_sum(build.move_axis(data, axis, last)), last, axis)
