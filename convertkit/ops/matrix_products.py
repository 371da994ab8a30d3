"""BLAS's products, and the tensor, Kronecker, Khatri-Rao and cross products."""

from __future__ import annotations

import operator
from functools import reduce

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.linalg import matmul, numpy_dot
from convertkit.ops.matrices import lapack_dtype, matrices, sizes, square_sizes, total, transposed
from convertkit.ops.registry import at_least, converter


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


def _merged_last(x: Tensor, axes: list[int]) -> Tensor:
    """`x` with these axes as one last axis, since the dense kernels sum over only one."""
    kept = [n for n in range(x.ndim) if n not in axes]
    merged = dims.product(x.shape[n] for n in axes)
    return build.reshape(build.transpose(x, kept + axes), [*(x.shape[n] for n in kept), merged])


@converter("_npi_tensordot")
def tensordot(a: Tensor, b: Tensor, *, a_axes_summed: Ints, b_axes_summed: Ints) -> Tensor:
    dtypes.floating(a, b)
    if not a.ndim or not b.ndim:
        return build.elementwise(operator.mul, a, b)
    if len(a_axes_summed) != len(b_axes_summed):
        raise Refusal(f"the axes {a_axes_summed} and {b_axes_summed} must be equally many")
    a_axes, b_axes = build.axes_of(a_axes_summed, a.ndim), build.axes_of(b_axes_summed, b.ndim)
    for first, second in zip(a_axes, b_axes, strict=True):
        same_size(a.shape[first], b.shape[second])
    a, b = _merged_last(a, a_axes), _merged_last(b, b_axes)
    return numpy_dot(a, transposed(b) if b.ndim > 1 else b)


@converter("_npi_tensordot_int_axes", check=at_least(0, "axes"))
def tensordot_last_axes(a: Tensor, b: Tensor, *, axes: int) -> Tensor:
    count = axes if a.ndim and b.ndim else 0
    if count > min(a.ndim, b.ndim):
        raise Refusal(f"axes={axes} is more than the dimensions of an input")
    return tensordot(a, b, a_axes_summed=tuple(range(-count, 0)), b_axes_summed=tuple(range(count)))


@converter("_npi_kron")
def kron(a: Tensor, b: Tensor) -> Tensor:
    dtypes.shared(a, b)
    ndim = max(a.ndim, b.ndim)
    a, b = (build.reshape(x, (1,) * (ndim - x.ndim) + x.shape) for x in (a, b))
    pairs = list(zip(a.shape, b.shape, strict=True))
    blocks = build.compute(
        [size for pair in pairs for size in pair], lambda at: a[at[0::2]] * b[at[1::2]]
    )
    return build.reshape(blocks, [outer * inner for outer, inner in pairs])


@converter("khatri_rao", ignore=["num_args"])
def khatri_rao(first: Tensor, *rest: Tensor) -> Tensor:
    """The Kronecker product of each column of the inputs."""
    factors = (first, *rest)
    dtypes.shared(*factors)
    for x in factors:
        build.expect_ndim(x, 2)
    columns = reduce(same_size, (x.shape[1] for x in factors))
    rows = [x.shape[0] for x in factors]
    blocks = build.compute(
        [*rows, columns],
        lambda at: reduce(operator.mul, (x[at[n], at[-1]] for n, x in enumerate(factors))),
    )
    return build.reshape(blocks, [dims.product(rows), columns])


def _components(x: Tensor, axis: int) -> list[Tensor]:
    x = build.move_axis(x, build.axis_of(axis, x.ndim), 0)
    count = x.shape[0]
    if not isinstance(count, int) or count not in (2, 3):
        raise Refusal(f"the vectors must have a fixed size of 2 or 3, not {count}")
    return [build.row(x, n) for n in range(count)]


@converter("_npi_cross")
def cross(a: Tensor, b: Tensor, *, axisa: int = -1, axisb: int = -1, axisc: int = -1) -> Tensor:
    """A vector of two has no third component. The product of two such has only the third."""
    dtypes.floating(a, b)
    u, v = _components(a, axisa), _components(b, axisb)

    def component(i: int, j: int) -> Tensor:
        if i >= len(u) or j >= len(v):
            return build.elementwise(lambda x, y: -(x * y), u[j], v[i])
        if j >= len(u) or i >= len(v):
            return build.elementwise(operator.mul, u[i], v[j])
        return build.elementwise(lambda w, x, y, z: w * x - y * z, u[i], v[j], u[j], v[i])

    if len(u) == len(v) == 2:
        return component(0, 1)
    parts = [component(1, 2), component(2, 0), component(0, 1)]
    result = build.concatenate([build.reshape(x, (1, *x.shape)) for x in parts], 0)
    return (
        result
        if result.ndim == 1
        else build.move_axis(result, 0, build.axis_of(axisc, result.ndim))
    )
