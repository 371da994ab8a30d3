"""Polynomials of each element: `polyval` and `quadratic`."""

from __future__ import annotations

from convertkit.ir import build, expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr, cast
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import as_float32
from convertkit.ops.registry import converter

_LONGEST_UNROLLED_POLYNOMIAL = 16


@converter("_npi_polyval")
def polyval(coefficients: Tensor, x: Tensor) -> Tensor:
    """Horner's rule, from the highest power down."""
    dtype = dtypes.shared(coefficients, x)
    build.expect_ndim(coefficients, 1)
    count, result = coefficients.count, build.full(x.shape, 0, dtype)

    def step(n: Dim, total: Tensor) -> Tensor:
        return build.elementwise(lambda so_far, value: so_far * value + coefficients[n], total, x)

    if isinstance(count, int) and count <= _LONGEST_UNROLLED_POLYNOMIAL:
        for n in range(count):
            result = step(n, result)
        return result
    _, (result,) = build.loop(count, [result], lambda n, totals: ([], [step(n, *totals)]))
    return result


@converter("_contrib_quadratic")
def quadratic(data: Tensor, *, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Tensor:
    a, b, c = map(as_float32, (a, b, c))

    def element(x: Expr) -> Expr:
        x = cast(x, expr.widened(data.dtype))
        return cast(x * (a * x + b) + c, data.dtype)

    return build.elementwise(element, data)
