"""Helpers for stacks of matrices, which lie along the last two axes."""

from __future__ import annotations

from collections.abc import Callable

from convertkit.ir import build, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes


def sizes(a: Tensor) -> tuple[Shape, Dim, Dim]:
    """The batch shape, the number of rows and the number of columns."""
    if a.ndim < 2:
        raise Refusal(f"{a} must have at least 2 dimensions")
    return a.shape[:-2], a.shape[-2], a.shape[-1]


def square_sizes(a: Tensor) -> tuple[Shape, Dim]:
    batch, rows, columns = sizes(a)
    return batch, same_size(rows, columns)


def matrices(
    batch: Shape, rows: Dim, columns: Dim, element: Callable[[Shape, Dim, Dim], Expr]
) -> Tensor:
    """A stack of matrices. `element` gets the position in the batch, the row and the column."""
    return build.compute((*batch, rows, columns), lambda at: element(at[:-2], at[-2], at[-1]))


def vectors(batch: Shape, size: Dim, element: Callable[[Shape, Dim], Expr]) -> Tensor:
    return build.compute((*batch, size), lambda at: element(at[:-1], at[-1]))


def total(size: Dim, term: Callable[[Dim], Expr]) -> Expr:
    """The sum of `term(i)` for every `i` below `size`."""
    return build.over("sum", [size], lambda at: term(at[0]))


def same(i: Dim, j: Dim) -> Expr:
    return expr.equal(expr.number(i), expr.number(j))


def transposed(a: Tensor, when: bool = True) -> Tensor:
    sizes(a)
    return build.move_axis(a, a.ndim - 1, a.ndim - 2) if when else a


def identity(batch: Shape, rows: Dim, columns: Dim) -> Tensor:
    return matrices(batch, rows, columns, lambda _, i, j: expr.cast(same(i, j), "float64"))


def lower_triangle(a: Tensor) -> Tensor:
    return matrices(*sizes(a), lambda b, i, j: expr.select(expr.below(i, j), 0, a[*b, i, j]))


def side_by_side(left: Tensor, right: Tensor) -> Tensor:
    return build.concatenate([left, right], left.ndim - 1)


def split_columns(a: Tensor, edge: Dim) -> tuple[Tensor, Tensor]:
    last = a.ndim - 1
    return build.window(a, last, 0, edge), build.window(a, last, edge, a.shape[last] - edge)


def precise(a: Tensor) -> Tensor:
    """Factorisations run in float64, so that they add no error to that of MXNet's LAPACK."""
    return build.cast(a, "float64")


def lapack_dtype(*operands: Tensor) -> str:
    """The dtype of a `linalg_*` operator's result."""
    dtype = dtypes.shared(*operands)
    if dtype not in ("float32", "float64"):
        raise Refusal(f"the data must be float32 or float64, not {dtype}")
    return dtype


def numpy_dtype(*operands: Tensor) -> str:
    """The dtype of the result of an `np.linalg` function that also takes integers."""
    found = {x.dtype for x in operands}
    if "float16" in found:
        raise Refusal("MXNet does not factorise float16; cast the data to float32 first")
    return "float32" if found == {"float32"} else "float64"
