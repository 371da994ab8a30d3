"""`var`, `std` and `moments`."""

from __future__ import annotations

from collections.abc import Callable

from convertkit.graph.attributes import DType, Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.build import along
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import squared
from convertkit.ops.reduction._axes import numpy_axes, reduced
from convertkit.ops.reduction.reduce import legacy_reduction, mean_at
from convertkit.ops.registry import converter


def _register(name: str, finish: Callable[[Expr], Expr]) -> None:
    @converter(name)
    def convert(
        data: Tensor,
        *,
        axis: Ints | None = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        ddof: int = 0,
    ) -> Tensor:
        axes, result = numpy_axes(data, axis), dtype or data.dtype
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

        return reduced(data, axes, keepdims, element)


_register("_npi_var", lambda variance: variance)
_register("_npi_std", lambda variance: expr.call("sqrt", variance))


@converter("moments")
def moments(data: Tensor, *, axes: Ints, keepdims: bool = False) -> list[Tensor]:
    """The mean and the variance."""
    if not axes:
        raise Refusal("axes must name at least one axis")
    mean = legacy_reduction("mean", data, axes, keepdims=True)
    squares = build.elementwise(lambda x, centre: squared(x - centre), data, mean)
    variance = legacy_reduction("mean", squares, axes, keepdims)
    return [build.reshape(mean, variance.shape), variance]
