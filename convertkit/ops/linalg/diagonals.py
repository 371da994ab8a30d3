"""Diagonals and triangles of square matrices, to and from vectors."""

from __future__ import annotations

import math

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape, Symbol
from convertkit.ir.expr import Expr
from convertkit.ir.program import require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.matrices import matrices, same, square_sizes, total, transposed, vectors
from convertkit.ops.common.shapes import at_least_1d
from convertkit.ops.registry import converter


def _diagonal_size(a: Tensor, offset: int) -> tuple[Shape, Dim]:
    dtypes.floating(a)
    batch, size = square_sizes(a)
    require(size - abs(offset) - 1, f"offset={offset} lies outside a matrix of size {size}")
    return batch, size - abs(offset)


def _vector_size(a: Tensor) -> tuple[Shape, Dim]:
    dtypes.floating(a)
    return a.shape[:-1], a.shape[build.axis_of(-1, a.ndim)]


@converter("_linalg_extractdiag", "linalg_extractdiag")
def extract_diagonal(a: Tensor, *, offset: int = 0) -> Tensor:
    down, right = max(-offset, 0), max(offset, 0)
    return vectors(*_diagonal_size(a, offset), lambda b, i: a[*b, i + down, i + right])


@converter("_linalg_makediag", "linalg_makediag")
def make_diagonal(a: Tensor, *, offset: int = 0) -> Tensor:
    batch, count = _vector_size(a)
    size = count + abs(offset)

    def element(b: Shape, i: Dim, j: Dim) -> Expr:
        return expr.branch(same(i + offset, j), a[*b, i if offset >= 0 else j], 0)

    return matrices(batch, size, size, element)


@converter("_linalg_sumlogdiag", "linalg_sumlogdiag")
def sum_log_diagonal(a: Tensor) -> Tensor:
    dtypes.floating(a)
    batch, size = square_sizes(a)
    sums = build.compute(batch, lambda b: total(size, lambda i: expr.call("log", a[*b, i, i])))
    return at_least_1d(sums)


def _triangle(side: Dim) -> Dim:
    """How many elements a triangle with this many rows has."""
    return side * (side + 1) // 2


def _whole_rows(count: Dim) -> Expr:
    """The inverse of `_triangle`, rounded down. float64 is exact for any size that fits memory."""
    root = expr.call("sqrt", expr.number(count, "float64") * 8 + 1)
    return expr.cast((root - 1) * 0.5, "int64")


def _is_upper(offset: int, lower: bool) -> bool:
    """An upper triangle is packed as its transpose is: column by column."""
    return offset > 0 or (offset == 0 and not lower)


@converter("_linalg_extracttrian", "linalg_extracttrian")
def extract_triangle(a: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    batch, side = _diagonal_size(a, offset)
    a = transposed(a, _is_upper(offset, lower))

    def element(b: Shape, n: Dim) -> Expr:
        row = build.position(_whole_rows(n), side)
        return a[*b, row + abs(offset), dims.clamp(n - _triangle(row), 0, side - 1)]

    return vectors(batch, _triangle(side), element)


def _side_of_triangle(count: Dim) -> Dim:
    side: Dim = (math.isqrt(8 * dims.interval(count)[1] + 1) - 1) // 2
    if not isinstance(count, int):
        side = Symbol("side", 0, side, build.compute([1], lambda _: _whole_rows(count))).dim
    require(_triangle(side) - count, f"{count} elements do not fill a triangle")
    return side


@converter("_linalg_maketrian", "linalg_maketrian")
def make_triangle(a: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    batch, count = _vector_size(a)
    size = _side_of_triangle(count) + abs(offset)

    def element(b: Shape, i: Dim, j: Dim) -> Expr:
        row = i - abs(offset)
        return expr.branch(expr.below(j, row + 1), a[*b, _triangle(row) + j], 0)

    return transposed(matrices(batch, size, size, element), _is_upper(offset, lower))
