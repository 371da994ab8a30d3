"""`np.linalg.norm`, of vectors and of matrices."""

from __future__ import annotations

import math
from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast, select
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.matrices import total, transposed
from convertkit.ops.linalg._jacobi import singular_values
from convertkit.ops.registry import converter

# The values of `flag` that MXNet's kernel tells apart.
_FLATTENED, _FROBENIUS, _NUCLEAR = -2, 1, 2


def _power_norm(x: Tensor, count: int, order: float) -> Tensor:
    """The p-norm over the last `count` axes. MXNet skips zeros, which matters if `order` < 0."""
    batch, inner = x.shape[: x.ndim - count], x.shape[x.ndim - count :]

    def size(at: Shape) -> Expr:
        return expr.absolute(cast(x[at], "float64"))

    def summed(b: Shape, term: build.Element) -> Expr:
        return build.over("sum", inner, lambda at: term(b + at))

    if order == 0:
        return build.compute(
            batch, lambda b: summed(b, lambda at: cast(cast(x[at], "bool"), "int64"))
        )
    if order == 1:
        return build.compute(batch, lambda b: summed(b, size))
    if order == 2 and x.dtype != "float64":  # the squares cannot overflow
        return build.compute(
            batch, lambda b: expr.call("sqrt", summed(b, lambda at: size(at) * size(at)))
        )
    largest = build.compute(batch, lambda b: build.over("max", inner, lambda at: size(b + at)))
    scale = build.elementwise(lambda top: select((top > 0) & (top < math.inf), top, 1), largest)

    def power(base: Expr, exponent: float) -> Expr:
        if exponent in (2, 0.5):
            return base * base if exponent == 2 else expr.call("sqrt", base)
        return select(
            expr.equal(base, 0), 0, expr.call("pow", base, expr.const(exponent, "float64"))
        )

    sums = build.compute(batch, lambda b: summed(b, lambda at: power(size(at) / scale[b], order)))
    return build.elementwise(lambda value, top: power(value, 1 / order) * top, sums, scale)


def _matrix_norm(x: Tensor, order: float, flag: int) -> Tensor:
    if flag == _FROBENIUS:
        return _power_norm(x, 2, 2)
    if abs(order) == 2:
        values = singular_values(x)
    else:  # sums of columns for 1 and -1, and of rows for any other order
        values = _power_norm(transposed(x, abs(order) == 1), 1, 1)
    batch, count = values.shape[:-1], values.shape[-1]
    if abs(order) == 2 and flag == _NUCLEAR:
        return build.compute(batch, lambda b: total(count, lambda i: values[*b, i]))
    kind: ReduceKind = "max" if order > 0 else "min"
    filled = expr.below(0, dims.minimum(count, 1))
    return build.compute(
        batch, lambda b: select(filled, build.over(kind, [count], lambda at: values[b + at]), 0)
    )


@converter("_npi_norm")
def numpy_norm(
    data: Tensor,
    *,
    ord: float = 2,
    axis: Ints | None = None,
    keepdims: bool = False,
    flag: Literal[-2, -1, 0, 1, 2, 3, 4] = -1,
) -> Tensor:
    dtype = dtypes.floating(data)
    if flag == _FLATTENED:
        if axis is not None:
            raise Refusal(f"flag={flag} is the norm of all elements, and takes no axis")
        axes = list(range(data.ndim))
    else:
        axes = build.axes_of((-2, -1)[-max(data.ndim, 1) :] if axis is None else axis, data.ndim)
    x = build.transpose(data, [n for n in range(data.ndim) if n not in axes] + axes)
    if flag == _FLATTENED:
        result = _power_norm(x, x.ndim, 2)
    elif len(axes) == 2:
        result = _matrix_norm(x, ord, flag)
    elif len(axes) != 1:
        raise Refusal(f"axis={axis} must name one axis or two")
    elif flag == _NUCLEAR or not math.isfinite(ord):
        raise Refusal(f"MXNet's kernel has no norm of vectors with ord={ord} and flag={flag}")
    else:
        result = _power_norm(x, 1, ord)
    ones = [1 if n in axes else size for n, size in enumerate(data.shape)]
    return build.cast(build.reshape(result, ones) if keepdims else result, dtype)
