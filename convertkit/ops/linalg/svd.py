"""The singular value decomposition, and the pseudo-inverse, rank and least squares."""

from __future__ import annotations

import numpy as np

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape, Symbol
from convertkit.ir.expr import Expr, cast, select
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.matrices import (
    lapack_dtype,
    matrices,
    numpy_dtype,
    precise,
    sizes,
    total,
    transposed,
    vectors,
)
from convertkit.ops.linalg._jacobi import (
    conventional_signs,
    is_wide,
    singular_decomposition,
    singular_values,
    times_rows,
    transposed_if_tall,
)
from convertkit.ops.linalg.dot import matmul
from convertkit.ops.linalg.factorizations import expect_wide, householder
from convertkit.ops.registry import Attributes, converter


@converter("_npi_svd")
def svd(a: Tensor) -> list[Tensor]:
    dtype = lapack_dtype(a)
    expect_wide(a)
    values, u, v = singular_decomposition(a)
    # Rows of `v` whose singular value is 0 are arbitrary. QR completes them to an orthonormal
    # basis, and keeps the other rows up to their signs.
    q, r = householder(transposed(v))
    v = matrices(
        *sizes(a), lambda b, i, j: cast(select(r[*b, i, i] < 0, -q[*b, j, i], q[*b, j, i]), dtype)
    )
    signs = conventional_signs(v)
    u = times_rows(build.cast(u, dtype), signs)
    return [transposed(u), build.cast(values, dtype), times_rows(v, signs)]


def _pseudo_inverse(a: Tensor, rcond: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The pseudo-inverse in float64, the singular values, and which of those pass the cut-off."""
    batch, rows, columns = sizes(a)
    rcond = precise(build.broadcast_to(rcond, batch))
    values, u, v = singular_decomposition(transposed_if_tall(a))
    count = values.shape[-1]
    kept = vectors(batch, count, lambda b, i: ~(values[*b, i] <= rcond[b] * values[*b, 0]))
    inverted = build.elementwise(lambda keep, value: select(keep, 1 / value, 0), kept, values)
    tall = matmul(transposed(v), times_rows(u, inverted))

    def element(b: Shape, i: Dim, j: Dim) -> Expr:
        return expr.branch(is_wide(a), tall[*b, i, j], tall[*b, j, i])

    return matrices(batch, columns, rows, element), values, kept


# MXNet's kernel does not read `hermitian`.
@converter("_npi_pinv", ignore=["hermitian"])
def pinv(a: Tensor, rcond: Tensor) -> Tensor:
    return build.cast(_pseudo_inverse(a, rcond)[0], numpy_dtype(a))


@converter("_npi_pinv_scalar_rcond", ignore=["hermitian"])
def pinv_with_scalar(a: Tensor, *, rcond: float = 1e-15) -> Tensor:
    return pinv(a, build.full((), rcond, "float64"))


def _not_hermitian(values: Attributes) -> None:
    if values["hermitian"]:
        raise Refusal("MXNet does not implement hermitian=True")


def _vector_rank(a: Tensor) -> Tensor:
    """MXNet's rank of a vector: 1 if no element is 0. NumPy's is 1 if any element is not 0."""
    return build.compute(
        (), lambda _: build.over("min", a.shape, lambda at: cast(expr.absolute(a[at]) > 0, "int64"))
    )


def _count_above(values: Tensor, limits: Tensor) -> Tensor:
    above = build.elementwise(
        lambda value, limit: cast(value > limit, "int64"),
        values,
        build.reshape(limits, (*limits.shape, 1)),
    )
    count = values.shape[-1]
    return build.compute(above.shape[:-1], lambda b: total(count, lambda i: above[*b, i]))


@converter("_npi_matrix_rank", check=_not_hermitian)
def matrix_rank(a: Tensor, tolerance: Tensor, *, hermitian: bool = False) -> Tensor:
    dtype = lapack_dtype(a, tolerance)
    require(a.count - 1, "an empty matrix has no rank")
    if a.ndim < 2:
        return _vector_rank(a)
    return _count_above(build.cast(singular_values(a), dtype), tolerance)


@converter("_npi_matrix_rank_none_tol", check=_not_hermitian)
def matrix_rank_by_precision(
    a: Tensor, *, finfoEps32: float = 0, finfoEps64: float = 0, hermitian: bool = False
) -> Tensor:
    epsilon = finfoEps32 if lapack_dtype(a) == "float32" else finfoEps64
    require(a.count - 1, "an empty matrix has no rank")
    if a.ndim < 2:
        return _vector_rank(a)
    batch, rows, columns = sizes(a)
    values = singular_values(a)
    longer = expr.number(dims.maximum(rows, columns), "float64")
    return _count_above(values, build.compute(batch, lambda b: values[*b, 0] * longer * epsilon))


def _residuals(a: Tensor, x: Tensor, b: Tensor, rank: Tensor) -> Tensor:
    """A sum of squared errors for each right-hand side. Empty unless `a` is tall, of full rank."""
    (rows, columns), sides = a.shape, b.shape[1]
    errors = build.elementwise(lambda fit, y: (fit - y) * (fit - y), matmul(a, x), b)
    present = expr.below(columns, rows) & expr.equal(rank[()], expr.number(columns))
    source = build.compute([1], lambda _: select(present, expr.number(sides), 0))
    count = 0 if dims.nonnegative(columns - rows) else Symbol("count", 0, sides, source).dim
    return vectors((), count, lambda _, j: total(rows, lambda i: errors[i, j]))


@converter("_npi_lstsq")
def least_squares(
    a: Tensor,
    b: Tensor,
    *,
    rcond: float = -1,
    finfoEps32: float = 0,
    finfoEps64: float = 0,
    new_default: bool = False,
) -> list[Tensor]:
    """Gives the solution, the residuals, the rank and the singular values."""
    dtype = numpy_dtype(a, b)
    lapack_dtype(b)
    epsilon = finfoEps32 if lapack_dtype(a) == "float32" else finfoEps64
    build.expect_ndim(a, 2)
    build.expect_ndim(b, 1, 2)
    rows, columns = a.shape
    build.expect_shape(b, (rows, *b.shape[1:]))
    longer = expr.number(dims.maximum(rows, columns), "float64")
    ratio = longer * epsilon if new_default else expr.const(rcond, "float64")
    # LAPACK takes its rounding unit for a ratio that is not between 0 and 1.
    ratio = select((ratio > 0) & (ratio < 1), ratio, float(np.finfo(dtype).eps) / 2)
    inverse, values, kept = _pseudo_inverse(a, build.compute((), lambda _: ratio))
    right = precise(b if b.ndim == 2 else build.reshape(b, (*b.shape, 1)))
    x = matmul(inverse, right)
    rank = build.compute((), lambda _: total(kept.shape[0], lambda i: cast(kept[i,], "int64")))
    return [
        build.cast(build.reshape(x, (columns, *b.shape[1:])), dtype),
        build.cast(_residuals(precise(a), x, right, rank), dtype),
        rank,
        build.cast(values, dtype),
    ]
