"""Operators that give or convert positions: `indices`, `nonzero`, and (un)ravelling an index."""

from __future__ import annotations

import math

from convertkit.graph.attributes import DType, Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast, number, select
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import at_least, converter
from convertkit.ops.tensor.concat import stack


@converter("_npi_indices", ignore=["ctx"], check=at_least(0, "dimensions"))
def indices(*, dimensions: Ints, dtype: DType | None = None) -> Tensor:
    def grid(axis: int) -> Tensor:
        return build.view(dimensions, lambda at: expr.number(at[axis], dtype or "int64"))

    if not dimensions:
        raise Refusal("dimensions must not be empty")
    return stack(*map(grid, range(len(dimensions))))


@converter("_contrib_index_array")
def index_array(data: Tensor, *, axes: Ints | None = None) -> Tensor:
    """The position of each element, along a new last axis."""
    chosen = [build.axis_of(n, data.ndim) for n in (range(data.ndim) if axes is None else axes)]

    def element(at: Shape) -> Expr:
        result = number(0)
        for place, axis in reversed(list(enumerate(chosen))):
            result = select(expr.below(at[-1], place + 1), number(at[axis]), result)
        return result

    return build.view((*data.shape, len(chosen)), element)


@converter("_ravel_multi_index", "ravel_multi_index")
def ravel_multi_index(data: Tensor, *, shape: Ints) -> Tensor:
    """The flat position that each column names. The first size has no effect, and may be -1."""
    build.expect_ndim(data, 2)
    _, count = build.expect_shape(data, [len(shape), data.shape[1]])

    def element(at: Shape) -> Expr:
        flat = number(0)
        for axis, size in enumerate(shape):
            flat = cast(cast(flat * size, data.dtype) + data[axis, *at], "int64")
        return cast(flat, data.dtype)

    return build.compute([count], element)


@converter("_npx_nonzero", "_npi_nonzero")
def nonzero(data: Tensor) -> Tensor:
    """One row of indices for each element that is not zero. A scalar counts as a vector."""
    shape = data.shape or (1,)
    found = build.true_positions(build.cast(build.ravel(data), "bool"))

    def element(at: Shape) -> Expr:
        *leading, last = dims.unflatten(build.position(found[at[0]], data.count), shape)
        result = expr.number(last)
        for axis, index in reversed(list(enumerate(leading))):
            result = select(expr.below(at[1], axis + 1), expr.number(index), result)
        return result

    return build.compute([*found.shape, len(shape)], element)


@converter("_unravel_index", "unravel_index", "_npi_unravel_index", check=at_least(1, "shape"))
def unravel_index(data: Tensor, *, shape: Ints) -> Tensor:
    def coordinate(axis: int) -> Tensor:
        def element(x: Expr) -> Expr:
            above = expr.cast(x, "int64") / math.prod(shape[axis + 1 :])
            return expr.cast(expr.binary("rem", above, shape[axis]), x.dtype)

        return build.elementwise(element, data)

    if not shape:
        raise Refusal("shape must not be empty")
    return stack(*map(coordinate, range(len(shape))))
