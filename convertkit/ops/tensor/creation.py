"""Arrays that hold one value throughout, or the shape of another array."""

from __future__ import annotations

from typing import Literal

from convertkit.graph.attributes import DTYPES, DType, Ints
from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, number
from convertkit.ir.program import Refusal, unknown_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import Context, converter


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


@converter("shape_array", "_npx_shape_array")
def shape_array(data: Tensor) -> Tensor:
    def size(at: Shape) -> Expr:
        result = expr.number(0)
        for axis in reversed(range(data.ndim)):
            result = expr.select(expr.below(at[0], axis + 1), expr.number(data.shape[axis]), result)
        return result

    return build.view([data.ndim], size)


@converter("size_array")
def size_array(data: Tensor) -> Tensor:
    return build.view([1], lambda _: number(data.count))


@converter("_zeros_without_dtype", ignore=["ctx"])
def zeros_without_dtype(*, shape: Ints = (), dtype: int = -1, context: Context) -> Tensor:
    """`dtype` is a type flag. With -1 MXNet takes the dtype from the reader; here it is float32."""
    if not -1 <= dtype < len(DTYPES):
        raise Refusal(f"dtype={dtype} is not the flag of a supported dtype")
    return full(shape=shape, value=0, dtype=DType(DTYPES[max(dtype, 0)]), context=context)
