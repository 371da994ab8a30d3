"""Arrays made from attributes and shapes alone."""

from __future__ import annotations

import math
from typing import Literal

from convertkit.graph.attributes import DType, Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, unknown_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import Context, at_least, converter


@converter("_full", ignore=["ctx"])
def full(*, shape: Ints, value: float, dtype: DType | None = None, context: Context) -> Tensor:
    unknown = -1 if context.numpy_shapes else 0
    sizes = [unknown_size(axis) if size == unknown else size for axis, size in enumerate(shape)]
    return build.full(sizes, value, dtype or "float32")


@converter("_npi_full", ignore=["ctx"])
def numpy_full(
    *,
    shape: Ints,
    value: float = 0.0,
    int_value: int = 0,
    uint_value: int = 0,
    double_value: float = 0.0,
    value_type: Literal[0, 1, 2] | None = None,
    dtype: DType | None = None,
    context: Context,
) -> Tensor:
    """1.x saves `value`. 2.0 saves three values, and says which of them counts."""
    if value_type is not None:
        value = (int_value, uint_value, double_value)[value_type]
    return full(shape=shape, value=value, dtype=dtype, context=context)


def _filled(value: int, *names: str) -> None:
    @converter(*names, ignore=["ctx"])
    def convert(*, shape: Ints = (), dtype: DType | None = None, context: Context) -> Tensor:
        return full(shape=shape, value=value, dtype=dtype, context=context)


_filled(0, "_zeros", "_npi_zeros")
_filled(1, "_ones", "_npi_ones")
converter("zeros_like")(lambda data: build.full(data.shape, 0, data.dtype))
converter("ones_like")(lambda data: build.full(data.shape, 1, data.dtype))


@converter("_npi_full_like", ignore=["ctx"])
def full_like(data: Tensor, *, fill_value: float, dtype: DType | None = None) -> Tensor:
    return build.full(data.shape, fill_value, dtype or data.dtype)


def _progression(position: Dim, start: float, step: float, dtype: str) -> Expr:
    first, stride = expr.const(start, dtype), expr.const(step, dtype)
    if all(float(x).is_integer() and abs(x) < 2**31 for x in (start, step)):
        return expr.number(int(start) + position * int(step), dtype)
    return first + expr.number(position, dtype) * stride


@converter("_arange", "_npi_arange", ignore=["ctx"], check=at_least(1, "repeat"))
def arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    if stop is None and infer_range:
        size = unknown_size(0)
    else:
        start, stop = (0.0, start) if stop is None else (start, stop)
        if step == 0 or not math.isfinite((stop - start) / step):
            raise Refusal(f"the range from {start} to {stop} by {step} has no end")
        size = max(math.ceil((stop - start) / step), 0) * repeat
    return build.view(
        [size], lambda at: _progression(at[0] // repeat, start, step, dtype or "float32")
    )


@converter("_contrib_arange_like", "_npx_arange_like", ignore=["ctx"], check=at_least(1, "repeat"))
def arange_like(
    data: Tensor, *, start: float = 0.0, step: float = 1.0, repeat: int = 1, axis: int | None = None
) -> Tensor:
    shape = data.shape if axis is None else (data.shape[build.axis_of(axis, data.ndim)],)
    return build.view(
        shape, lambda at: _progression(dims.flatten(at, shape) // repeat, start, step, data.dtype)
    )


@converter("shape_array", "_npx_shape_array")
def shape_array(data: Tensor) -> Tensor:
    def size(at: Shape) -> Expr:
        result = expr.number(0)
        for axis in reversed(range(data.ndim)):
            result = expr.select(expr.below(at[0], axis + 1), expr.number(data.shape[axis]), result)
        return result

    return build.view([data.ndim], size)
