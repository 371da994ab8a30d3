"""BLAS's products: `gemm`, `syrk` and `trmm`."""

from __future__ import annotations

import operator

from convertkit.ir import build, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.matrices import (
    lapack_dtype,
    matrices,
    sizes,
    square_sizes,
    total,
    transposed,
)
from convertkit.ops.linalg.dot import matmul
from convertkit.ops.registry import converter


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else build.elementwise(lambda value: value * factor, x)


@converter("_linalg_gemm2", "linalg_gemm2")
def gemm2(
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    axis: int = -2,
) -> Tensor:
    """`axis` holds the rows of the matrices. Their columns are always the last axis."""
    dtypes.floating(a, b)
    build.expect_ndim(b, a.ndim)
    rows, usual = build.axis_of(axis, a.ndim), a.ndim - 2
    if rows > usual:
        raise Refusal(f"axis={axis} must come before the last axis, which holds the columns")
    a = transposed(build.move_axis(a, rows, usual), transpose_a)
    b = transposed(build.move_axis(b, rows, usual), transpose_b)
    build.expect_shape(b, a.shape[:-2] + b.shape[-2:])
    return build.move_axis(scaled(matmul(a, b), alpha), usual, rows)


@converter("_linalg_gemm", "linalg_gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Tensor:
    product = gemm2(a, b, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    dtypes.shared(product, c)
    build.expect_shape(c, product.shape)
    if beta == 0:  # BLAS does not read `c` then, so a NaN in it has no effect
        return product
    return build.elementwise(operator.add, product, scaled(c, beta))


@converter("_linalg_syrk", "linalg_syrk")
def syrk(a: Tensor, *, transpose: bool = False, alpha: float = 1.0) -> Tensor:
    return gemm2(a, a, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)


def on_the_left(
    a: Tensor, b: Tensor, transpose: bool, rightside: bool, lower: bool
) -> tuple[Tensor, Tensor, bool]:
    """The operands of trmm or trsm with the triangle on the left, and whether it is a lower one.

    With `rightside`, the result has to be transposed back.
    """
    batch, size = square_sizes(a)
    a, b = transposed(a, transpose != rightside), transposed(b, rightside)
    build.expect_shape(b, (*batch, size, b.shape[-1]))
    return a, b, lower == (transpose == rightside)


@converter("_linalg_trmm", "linalg_trmm")
def trmm(
    a: Tensor,
    b: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Tensor:
    lapack_dtype(a, b)
    a, b, lower = on_the_left(a, b, transpose, rightside, lower)

    def element(at: Shape, i: Dim, j: Dim) -> Expr:
        def term(k: Dim) -> Expr:
            outside = expr.below(i, k) if lower else expr.below(k, i)
            return expr.select(outside, 0, a[*at, i, k] * b[*at, k, j])

        return total(b.shape[-2], term)

    return transposed(scaled(matrices(*sizes(b), element), alpha), rightside)
