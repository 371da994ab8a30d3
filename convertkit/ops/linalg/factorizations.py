"""Cholesky, LU and QR, and the solvers, inverses and determinants that rest on them.

Each is a loop with one step for a column, and a step updates the whole batch. Where LAPACK stops
MXNet, at a matrix that is singular or not positive definite, the result has infinities or NaN.
"""

from __future__ import annotations

from collections.abc import Callable

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, below, select
from convertkit.ir.program import require, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.matrices import (
    identity,
    lapack_dtype,
    lower_triangle,
    matrices,
    numpy_dtype,
    precise,
    same,
    side_by_side,
    sizes,
    split_columns,
    square_sizes,
    total,
    transposed,
    vectors,
)
from convertkit.ops.common.shapes import at_least_1d
from convertkit.ops.linalg.blas import on_the_left, scaled
from convertkit.ops.linalg.dot import matmul
from convertkit.ops.registry import Context, at_least, converter

_EXPONENT_BITS = 0x7FF << 52  # of a float64


def _repeat(count: Dim, start: Tensor, step: Callable[[Dim, Tensor], Tensor]) -> Tensor:
    _, (result,) = build.loop(count, [start], lambda k, states: ([], [step(k, states[0])]))
    return result


@converter("_linalg_potrf", "linalg_potrf")
@converter("_npi_cholesky")
def cholesky(a: Tensor, *, lower: bool = True) -> Tensor:
    dtype = lapack_dtype(a)
    batch, size = square_sizes(a)

    def step(k: Dim, x: Tensor) -> Tensor:
        def element(b: Shape, i: Dim, j: Dim) -> Expr:
            column = x[*b, i, k] / expr.call("sqrt", x[*b, k, k])
            rest = x[*b, i, j] - x[*b, i, k] * (x[*b, j, k] / x[*b, k, k])
            return expr.branch(below(k, j), rest, expr.branch(below(j, k), x[*b, i, j], column))

        return matrices(batch, size, size, element)

    factor = lower_triangle(_repeat(size, precise(transposed(a, not lower)), step))
    return build.cast(transposed(factor, not lower), dtype)


def _substitute(triangle: Tensor, right: Tensor, lower: bool) -> Tensor:
    """Solves `triangle @ x = right`. The other half of `triangle` has no effect."""
    batch, size, columns = sizes(right)

    def step(count: Dim, x: Tensor) -> Tensor:
        k = count if lower else size - 1 - count

        def element(b: Shape, i: Dim, j: Dim) -> Expr:
            solved = x[*b, k, j] / triangle[*b, k, k]
            pending = below(k, i) if lower else below(i, k)
            done = select(same(i, k), solved, x[*b, i, j])
            return select(pending, x[*b, i, j] - triangle[*b, i, k] * solved, done)

        return matrices(batch, size, columns, element)

    return _repeat(size, right, step)


@converter("_linalg_trsm", "linalg_trsm")
def trsm(
    a: Tensor,
    b: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Tensor:
    dtype = lapack_dtype(a, b)
    a, b, lower = on_the_left(a, b, transpose, rightside, lower)
    solution = _substitute(precise(a), scaled(precise(b), alpha), lower)
    return build.cast(transposed(solution, rightside), dtype)


@converter("_linalg_potri", "linalg_potri")
def inverse_from_cholesky(a: Tensor, *, lower: bool = True) -> Tensor:
    dtype = lapack_dtype(a)
    batch, size = square_sizes(a)
    half = _substitute(precise(transposed(a, not lower)), identity(batch, size, size), lower=True)
    return build.cast(matmul(transposed(half), half), dtype)


def _eliminate(a: Tensor) -> tuple[Tensor, Tensor]:
    """Gaussian elimination with partial pivoting, of matrices that are at least as wide as tall.

    Gives matrices whose upper triangle is the result, and the sign of the permutation of the rows.
    """
    batch, rows, columns = sizes(a)

    def step(k: Dim, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        x, sign = states
        heights = vectors(
            batch, rows, lambda b, i: select(below(i, k), -1, expr.absolute(x[*b, i, k]))
        )
        largest = build.top_k(heights, 1, descending=True)

        def pivot_row(b: Shape) -> Dim:
            return build.position(largest[*b, 0], rows)

        def element(b: Shape, i: Dim, j: Dim) -> Expr:
            p = pivot_row(b)

            def swapped(column: Dim) -> Expr:
                return select(same(i, p), x[*b, k, column], x[*b, i, column])

            # A pivot of 0 has only zeros under it, and the determinant must come out as 0.
            factor = select(expr.equal(x[*b, p, k], 0), 0, swapped(k) / x[*b, p, k])
            done = select(below(i, k), x[*b, i, j], x[*b, p, j])
            return select(below(k, i), swapped(j) - factor * x[*b, p, j], done)

        flipped = build.compute(batch, lambda b: select(same(pivot_row(b), k), sign[b], -sign[b]))
        return [], [matrices(batch, rows, columns, element), flipped]

    _, (upper, sign) = build.loop(rows, [a, build.full(batch, 1, "float64")], step)
    return upper, sign


def _solve(a: Tensor, b: Tensor) -> Tensor:
    square_sizes(a)
    upper, _ = _eliminate(side_by_side(precise(a), precise(b)))
    return _substitute(*split_columns(upper, a.shape[-1]), lower=False)


@converter("_linalg_inverse", "linalg_inverse", "_npi_inv")
def inverse(a: Tensor) -> Tensor:
    batch, size = square_sizes(a)
    return build.cast(_solve(a, identity(batch, size, size)), lapack_dtype(a))


@converter("_npi_solve")
def solve(a: Tensor, b: Tensor) -> Tensor:
    build.expect_ndim(b, a.ndim - 1, a.ndim)
    columns = b if b.ndim == a.ndim else build.reshape(b, (*b.shape, 1))
    return build.cast(build.reshape(_solve(a, columns), b.shape), numpy_dtype(a, b))


@converter("_npi_tensorinv", check=at_least(1, "ind"))
def tensor_inverse(a: Tensor, *, ind: int = 2) -> Tensor:
    front, back = a.shape[:ind], a.shape[ind:]
    size = same_size(dims.product(front), dims.product(back))
    result = _solve(build.reshape(a, [size, size]), identity((), size, size))
    return build.cast(build.reshape(result, back + front), numpy_dtype(a))


@converter("_npi_tensorsolve")
def tensor_solve(a: Tensor, b: Tensor, *, a_axes: Ints = ()) -> Tensor:
    if a.ndim and b.ndim:
        last = build.axes_of(a_axes, a.ndim)
        a = build.transpose(a, [n for n in range(a.ndim) if n not in last] + last)
    shape = a.shape[b.ndim if a.ndim > b.ndim else b.ndim - a.ndim :]
    size = same_size(dims.product(shape), b.count)
    result = _solve(build.reshape(a, [size, size]), build.reshape(b, [size, 1]))
    return build.cast(build.reshape(result, shape), numpy_dtype(a, b))


def _signed_log_determinant(a: Tensor) -> tuple[Tensor, Tensor]:
    batch, size = square_sizes(a)
    upper, swaps = _eliminate(precise(a))

    def sign(x: Expr) -> Expr:
        return expr.cast(x > 0, x.dtype) - expr.cast(x < 0, x.dtype)

    def signs(b: Shape) -> Expr:
        return swaps[b] * build.over("prod", [size], lambda at: sign(upper[*b, *at, *at]))

    def logarithms(b: Shape) -> Expr:
        return total(size, lambda i: expr.call("log", expr.absolute(upper[*b, i, i])))

    return build.compute(batch, signs), build.compute(batch, logarithms)


def _per_matrix(x: Tensor, dtype: str, context: Context) -> Tensor:
    return build.cast(x if context.numpy_shapes else at_least_1d(x), dtype)


@converter("_linalg_det", "linalg_det", "_npi_det")
def determinant(a: Tensor, *, context: Context) -> Tensor:
    parts = _signed_log_determinant(a)
    result = build.elementwise(lambda sign, log: sign * expr.call("exp", log), *parts)
    return _per_matrix(result, lapack_dtype(a), context)


@converter("_linalg_slogdet", "linalg_slogdet", "_npi_slogdet")
def signed_log_determinant(a: Tensor, *, context: Context) -> list[Tensor]:
    return [_per_matrix(x, lapack_dtype(a), context) for x in _signed_log_determinant(a)]


def normalized(a: Tensor) -> tuple[Tensor, Tensor]:
    """Each matrix in float64, divided by a power of two near its largest element; and the powers.

    The division is exact, and keeps sums of squares from overflowing or vanishing.
    """
    batch, rows, columns = sizes(a)
    a = precise(a)
    largest = build.compute(
        batch, lambda b: build.over("max", [rows, columns], lambda at: expr.absolute(a[*b, *at]))
    )

    def power(x: Expr) -> Expr:
        rounded = expr.reinterpret(expr.reinterpret(x, "int64") & _EXPONENT_BITS, "float64")
        return select((x <= 0) | (rounded <= 0), 1, rounded)

    scale = build.elementwise(power, largest)
    return matrices(batch, rows, columns, lambda b, i, j: a[*b, i, j] / scale[b]), scale


def _reflector(x: Tensor, k: Dim) -> Tensor:
    """The `u` for which `1 - u u^T` clears column `k` under the diagonal.

    As in LAPACK, the diagonal element changes its sign, unless the column is clear already.
    """
    batch, rows, _ = sizes(x)
    tails = build.compute(
        batch, lambda b: total(rows, lambda i: select(below(k, i), x[*b, i, k] * x[*b, i, k], 0))
    )

    def element(b: Shape, i: Dim) -> Expr:
        head = x[*b, k, k]
        length = expr.call("sqrt", head * head + tails[b])
        signed = select(expr.reinterpret(head, "int64") < 0, -length, length)
        direction = select(below(k, i), x[*b, i, k], head + signed)
        unused = below(i, k) | expr.equal(tails[b], 0)
        return select(unused, 0, direction / expr.call("sqrt", signed * (head + signed)))

    return vectors(batch, rows, element)


def _reflect(x: Tensor, u: Tensor) -> Tensor:
    batch, rows, columns = sizes(x)
    along = vectors(batch, columns, lambda b, j: total(rows, lambda i: u[*b, i] * x[*b, i, j]))
    return matrices(batch, rows, columns, lambda b, i, j: x[*b, i, j] - u[*b, i] * along[*b, j])


def householder(a: Tensor) -> tuple[Tensor, Tensor]:
    """Reduced QR of `normalized` matrices. R is not cleared under its diagonal."""
    batch, rows, columns = sizes(a)
    count = dims.minimum(rows, columns)

    def step(k: Dim, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        u = _reflector(states[0], k)
        return [u], [_reflect(states[0], u)]

    (reflectors,), (r,) = build.loop(count, [a], step)
    start = identity(batch, rows, count)
    q = _repeat(count, start, lambda k, x: _reflect(x, build.row(reflectors, count - 1 - k)))
    return q, build.window(r, a.ndim - 2, 0, count)


@converter("_npi_qr")
def qr(a: Tensor) -> list[Tensor]:
    unit, scale = normalized(a)
    q, r = householder(unit)
    upper = matrices(*sizes(r), lambda b, i, j: select(below(j, i), 0, r[*b, i, j] * scale[b]))
    return [build.cast(x, numpy_dtype(a)) for x in (q, upper)]


def expect_wide(a: Tensor) -> None:
    _, rows, columns = sizes(a)
    require(columns - rows, f"the matrices have {rows} rows, more than their {columns} columns")


@converter("_linalg_gelqf", "linalg_gelqf")
def lq(a: Tensor) -> list[Tensor]:
    lapack_dtype(a)
    expect_wide(a)
    batch, rows, columns = sizes(a)
    q, r = qr(transposed(a))
    return [
        matrices(batch, rows, columns, lambda b, i, j: q[*b, j, i]),
        matrices(batch, rows, rows, lambda b, i, j: r[*b, j, i]),
    ]
