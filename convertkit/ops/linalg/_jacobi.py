"""Jacobi's method, for the eigenvalues of symmetric matrices and for singular values.

A sweep rotates every pair of rows once, and sweeps repeat until one has nothing to rotate. In round
`r` of a sweep, row `i` pairs with row `(r - i) mod n`. Those pairs are disjoint, so a round is a
few maps over the whole batch.
"""

from __future__ import annotations

from collections.abc import Callable

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, select
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.matrices import (
    identity,
    matrices,
    same,
    side_by_side,
    sizes,
    split_columns,
    square_sizes,
    total,
    vectors,
)
from convertkit.ops.linalg.factorizations import normalized

_MOST_SWEEPS = 100  # convergence is quadratic, and takes about ten
# A coupling is left alone under this share of the two diagonal elements, which is rounding error,
_RELATIVE = 1e-15
# or under this size, in a matrix whose largest element is about 1.
_ABSOLUTE = 1e-40

# An element of the symmetric matrix that the rotations make diagonal, given the current rows.
_Coupling = Callable[[Tensor, Shape, Dim, Dim], Expr]


def _tangent(first: Expr, second: Expr, coupling: Expr) -> Expr:
    """The tangent of the smaller angle that diagonalises a symmetric 2 x 2 matrix. NaN stays."""
    gap, square = second - first, coupling * coupling
    size = 2 * coupling / (expr.absolute(gap) + expr.call("sqrt", gap * gap + 4 * square))
    negligible = square <= expr.absolute(first * second) * _RELATIVE**2 + _ABSOLUTE**2
    return select(negligible, 0, select(gap < 0, -size, size))


def _round(x: Tensor, number: Dim, coupling: _Coupling, two_sided: bool) -> tuple[Tensor, Tensor]:
    """The tangent of each row's rotation, and the rotated rows."""
    batch, size, width = sizes(x)

    def partner(i: Dim) -> Dim:
        return (number + size - i) % dims.maximum(size, 1)

    def tangent(b: Shape, i: Dim) -> Expr:
        # Both rows of a pair compute the very same number, so the rotation is orthogonal.
        low, high = dims.minimum(i, partner(i)), dims.maximum(i, partner(i))
        pairs = (low, low), (high, high), (high, low)
        t = _tangent(*(coupling(x, b, *pair) for pair in pairs))
        return select(same(i, partner(i)), 0, select(expr.below(i, partner(i)), t, -t))

    tangents = vectors(batch, size, tangent)
    cosines = build.elementwise(lambda t: 1 / expr.call("sqrt", 1 + t * t), tangents)

    def by_rows(b: Shape, i: Dim, j: Dim) -> Expr:
        return cosines[*b, i] * (x[*b, i, j] - tangents[*b, i] * x[*b, partner(i), j])

    def by_both(b: Shape, i: Dim, j: Dim) -> Expr:
        mixed = by_rows(b, i, j) - tangents[*b, j] * by_rows(b, i, partner(j))
        cleared = same(j, partner(i)) & (expr.absolute(tangents[*b, i]) > 0)
        inside = select(cleared, 0, cosines[*b, j] * mixed)
        return expr.branch(expr.below(j, size), inside, by_rows(b, i, j))

    return tangents, matrices(batch, size, width, by_both if two_sided else by_rows)


def _rotated(a: Tensor, coupling: _Coupling, two_sided: bool, track: bool) -> tuple[Tensor, Tensor]:
    """`a` after all sweeps, and the product of the rotations, which is empty without `track`."""
    batch, size, width = sizes(a)

    def one_round(number: Dim, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        tangents, x = _round(states[0], number, coupling, two_sided)
        return [tangents], [x]

    def sweep(_: Dim, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (tangents,), (x,) = build.loop(size, states[1:], one_round)
        moved = build.over("max", tangents.shape, lambda at: expr.absolute(tangents[at]) > 0)
        return [], [build.compute((), lambda _: moved), x]

    start = side_by_side(a, identity(batch, size, size)) if track else a
    _, (_, x) = build.loop(_MOST_SWEEPS, [build.full((), True, "bool"), start], sweep, alive=0)
    return split_columns(x, width)


def _sorted(values: Tensor, descending: bool, *stacks: Tensor) -> list[Tensor]:
    """The values in order, then each stack of matrices with its rows in that order."""
    batch, size = values.shape[:-1], values.shape[-1]
    order = build.top_k(values, size, descending)

    def source(b: Shape, i: Dim) -> Dim:
        return build.position(order[*b, i], size)

    def rows(x: Tensor) -> Tensor:
        return matrices(*sizes(x), lambda b, i, j: x[*b, source(b, i), j])

    return [vectors(batch, size, lambda b, i: values[*b, source(b, i)]), *map(rows, stacks)]


def symmetric_eigen(a: Tensor, with_vectors: bool = True) -> list[Tensor]:
    """Ascending eigenvalues, and eigenvectors as rows, in float64. Reads the lower triangle."""
    batch, size = square_sizes(a)
    full = matrices(
        batch, size, size, lambda b, i, j: a[*b, dims.maximum(i, j), dims.minimum(i, j)]
    )
    unit, scale = normalized(full)
    x, rotations = _rotated(unit, lambda x, b, i, j: x[*b, i, j], True, with_vectors)
    return _sorted(vectors(batch, size, lambda b, i: x[*b, i, i] * scale[b]), False, rotations)


def singular_decomposition(a: Tensor, with_vectors: bool = True) -> list[Tensor]:
    """`s`, `u` and `v` in float64 with `a = u^T diag(s) v`, for matrices no taller than wide.

    `s` descends. A row of `v` means nothing where `s` is 0, or as small as rounding error.
    """
    batch, rows, columns = sizes(a)

    def product(x: Tensor, b: Shape, i: Dim, j: Dim) -> Expr:
        return total(columns, lambda k: x[*b, i, k] * x[*b, j, k])

    def direction(b: Shape, i: Dim, j: Dim) -> Expr:
        return select(expr.equal(lengths[*b, i], 0), 0, x[*b, i, j] / lengths[*b, i])

    unit, scale = normalized(a)
    x, rotations = _rotated(unit, product, False, with_vectors)
    lengths = vectors(batch, rows, lambda b, i: expr.call("sqrt", product(x, b, i, i)))
    values = vectors(batch, rows, lambda b, i: lengths[*b, i] * scale[b])
    return _sorted(values, True, rotations, matrices(batch, rows, columns, direction))


def is_wide(a: Tensor) -> Expr:
    return expr.below(a.shape[-2], a.shape[-1] + 1)


def transposed_if_tall(a: Tensor) -> Tensor:
    """The matrices, transposed if they are tall. Symbolic sizes decide that at run time."""
    batch, rows, columns = sizes(a)
    return matrices(
        batch,
        dims.minimum(rows, columns),
        dims.maximum(rows, columns),
        lambda b, i, j: expr.branch(is_wide(a), a[*b, i, j], a[*b, j, i]),
    )


def singular_values(a: Tensor) -> Tensor:
    return singular_decomposition(transposed_if_tall(a), with_vectors=False)[0]


def conventional_signs(rows: Tensor) -> Tensor:
    """The sign that makes each row's largest element positive, as in MXNet. Ties take the first."""
    batch, count, size = sizes(rows)
    largest = build.top_k(build.elementwise(expr.absolute, rows), 1, descending=True)

    def sign(b: Shape, i: Dim) -> Expr:
        negative = rows[*b, i, build.position(largest[*b, i, 0], size)] < 0
        return select(negative, expr.const(-1, rows.dtype), 1)

    return vectors(batch, count, sign)


def times_rows(x: Tensor, factors: Tensor) -> Tensor:
    return matrices(*sizes(x), lambda b, i, j: x[*b, i, j] * factors[*b, i])
