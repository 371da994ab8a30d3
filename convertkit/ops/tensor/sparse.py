"""Operators of sparse arrays. A bundle holds every array as a dense one."""

from __future__ import annotations

from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Constant, Tensor
from convertkit.ops.reduction.reduce import legacy_reduction
from convertkit.ops.registry import converter
from convertkit.ops.tensor.scatter import scattered


@converter("cast_storage", "_sparse_cast_storage")
def cast_storage(data: Tensor, *, stype: Literal["default", "csr", "row_sparse"]) -> Tensor:
    """A view, and not `data` itself, so that `_expect_stored_nonzeros` accepts a cast weight."""
    return build.view(data.shape, data.__getitem__)


@converter("_sparse_retain")
def retain(data: Tensor, indices: Tensor) -> Tensor:
    """Keeps the listed rows, and makes the others 0."""
    build.expect_ndim(indices, 1)
    none = build.full([data.shape[build.axis_of(0, data.ndim)]], 0, "uint8")
    listed = build.reshape(indices, [1, indices.count])
    kept = scattered(none, listed, build.full(indices.shape, 1, "uint8"))
    return build.compute(data.shape, lambda at: expr.select(kept[at[0]] > 0, data[at], 0))


@converter("_square_sum")
def square_sum(
    data: Tensor, *, axis: Ints, keepdims: bool = False, exclude: bool = False
) -> Tensor:
    build.expect_ndim(data, 2)
    if exclude or axis not in ((0,), (1,)):
        raise Refusal("MXNet defines it only for axis=0 or axis=1, without exclude")
    return legacy_reduction("sum", build.elementwise(lambda x: x * x, data), axis, keepdims)


def _expect_stored_nonzeros(matrix: Tensor) -> None:
    """Refuses a weight. Of any other matrix, the stored elements are the nonzero ones."""
    build.expect_ndim(matrix, 2)
    if isinstance(matrix.op, Constant):
        raise Refusal(
            "a sparse weight is read as a dense one, so its stored zeros cannot be told from its "
            "gaps; save it dense, and apply cast_storage in the graph"
        )


@converter("_contrib_getnnz")
def count_stored(data: Tensor, *, axis: Literal[1] | None = None) -> Tensor:
    _expect_stored_nonzeros(data)
    return legacy_reduction("sum", build.cast(build.cast(data, "bool"), "int64"), axis and (axis,))


@converter("_contrib_edge_id")
def edge_id(data: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """`data[u, v]`, or -1 where nothing is stored."""
    _expect_stored_nonzeros(data)
    build.expect_ndim(u, 1)

    def element(at: Shape) -> Expr:
        row, column = expr.to_dim(u[at]), expr.to_dim(v[at])
        inside = expr.const(True, "bool")
        for index, size in zip((row, column), data.shape, strict=True):
            inside &= expr.below(-1, index) & expr.below(index, size)
        value = expr.branch(inside, data[row, column], 0)
        return expr.select(expr.equal(value, 0), -1, value)

    return build.compute(build.expect_shape(v, u.shape), element)
