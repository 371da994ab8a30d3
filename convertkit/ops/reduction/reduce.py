"""`sum`, `prod`, `mean`, `max` and `min`, in their legacy, NumPy and NaN-skipping forms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from convertkit.graph.attributes import DType, Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.build import along, axes_of
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, cast, is_nan, select
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.shapes import at_least_1d
from convertkit.ops.reduction._axes import numpy_axes, reduced
from convertkit.ops.registry import converter

_Kind = ReduceKind | Literal["mean"]


def _accumulator_dtype(dtype: str, count: Dim) -> str:
    """MXNet compensates for rounding in its sums; long ones need float64 to keep up with that."""
    if not expr.is_float(dtype):
        return "int64"
    return "float64" if dims.interval(count)[1] > 4096 else expr.widened(dtype)


def mean_at(data: Tensor, at: Shape, axes: Sequence[int], term: Callable[[Expr], Expr]) -> Expr:
    total = along("sum", data, at, axes, term)
    return total / expr.number(dims.product(data.shape[n] for n in axes), total.dtype)


def _aggregate(kind: _Kind, data: Tensor, axes: list[int], keepdims: bool, dtype: str) -> Tensor:
    count = dims.product(data.shape[n] for n in axes)
    wide = _accumulator_dtype(dtypes.promoted(data.dtype, dtype), count)
    if kind in ("max", "min"):
        wide = dtype
        require(count - 1, f"the {kind} of no elements is undefined")

    def element(at: Shape) -> Expr:
        total = along("sum" if kind == "mean" else kind, data, at, axes, lambda x: cast(x, wide))
        if kind != "mean":
            return cast(total, dtype)
        divisor = count if expr.is_float(wide) else dims.maximum(count, 1)
        return cast(total / expr.number(divisor, wide), dtype)

    return reduced(data, axes, keepdims, element)


def legacy_reduction(
    kind: _Kind, data: Tensor, axis: Ints | None, keepdims: bool = False, exclude: bool = False
) -> Tensor:
    """With no `axis` it runs over all of them. `exclude` runs over those that are not named."""
    named = axes_of(axis or (), data.ndim)
    axes = [n for n in range(data.ndim) if not named or (n in named) != exclude]
    return at_least_1d(_aggregate(kind, data, axes, keepdims, data.dtype))


def _register_legacy(kind: _Kind, *aliases: str) -> None:
    @converter(kind, *aliases)
    def convert(
        data: Tensor, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        return legacy_reduction(kind, data, axis, keepdims, exclude)


_register_legacy("sum", "sum_axis")
_register_legacy("max", "max_axis")
_register_legacy("min", "min_axis")
_register_legacy("mean")
_register_legacy("prod")


def _register_numpy(kind: _Kind, *aliases: str) -> None:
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
        return _aggregate(kind, data, numpy_axes(data, axis), keepdims, dtype or default)


_register_numpy("sum", "_np_sum")
_register_numpy("prod", "_np_prod", "_np_product")
_register_numpy("max", "_np_max", "_np_amax", "_npi_amax")
_register_numpy("min", "_np_min", "_np_amin", "_npi_amin")
_register_numpy("mean")


def _register_skipping_nan(kind: ReduceKind) -> None:
    @converter(f"nan{kind}")
    def convert(
        data: Tensor, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        neutral = expr.identity(kind, data.dtype)
        numbers = build.elementwise(lambda x: select(is_nan(x), neutral, x), data)
        return legacy_reduction(kind, numbers, axis, keepdims, exclude)


_register_skipping_nan("sum")
_register_skipping_nan("prod")
