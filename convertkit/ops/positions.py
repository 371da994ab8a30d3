"""Operators that compute with sizes and positions."""

from __future__ import annotations

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape, Symbol
from convertkit.ir.expr import Expr, cast, number, select
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Constant, Tensor
from convertkit.ops.indexing import pick
from convertkit.ops.registry import converter
from convertkit.ops.shape import reshape


@converter("size_array")
def size_array(data: Tensor) -> Tensor:
    return build.view([1], lambda _: number(data.count))


@converter("batch_take")
def batch_take(data: Tensor, indices: Tensor) -> Tensor:
    """One element of each row. With more axes than 2, MXNet reads past the end of the data."""
    build.expect_ndim(data, 2)
    return build.reshape(pick(data, indices), indices.shape)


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


def _measured(value: Expr, most: Dim) -> Dim:
    """A size from 0 to `most` that is found at run time."""
    return Symbol("size", 0, most, build.compute([1], lambda _: value)).dim


def _reshape_by_data(data: Tensor, codes: list[Expr]) -> Tensor:
    """`Reshape` with the codes that keep the rank: a size, 0 to copy one, and -1 to infer one."""
    copied = [*map(number, data.shape), *[number(-2)] * len(codes)]  # past the rank, 0 is no code
    given = [select(expr.equal(x, 0), size, x) for x, size in zip(codes, copied, strict=False)]
    known, inferred, valid = number(1), number(0), expr.const(True, "bool")
    for size in given:
        valid &= (size > -2) & (size < dims.MAX_SIZE + 1)
        # The limit keeps the product of absurd sizes from overflowing.
        known = expr.binary("min", known * select(valid & (size > -1), size, 1), 2**38)
        inferred += cast(expr.equal(size, -1), "int64")
    rest = select(inferred > 0, number(data.count) / expr.binary("max", known, 1), 1)
    valid &= (inferred < 2) & expr.equal(known * rest, number(data.count))
    valid &= rest < dims.MAX_SIZE + 1
    require(
        _measured(cast(valid, "int64"), 1) - 1,
        "the shape must fit the data, and hold only sizes, 0 and at most one -1",
    )
    sizes = [select(valid, select(size < 0, rest, size), 0) for size in given]
    shape = [_measured(size, dims.MAX_SIZE) for size in sizes]
    flat = build.ravel(data)
    return build.compute(shape, lambda at: flat[dims.flatten(at, shape)])


@converter("_contrib_dynamic_reshape")
def dynamic_reshape(data: Tensor, shape: Tensor) -> Tensor:
    """`Reshape`, with its codes as an input."""
    build.expect_ndim(shape, 1)
    (rank,) = shape.shape
    if not isinstance(rank, int) or rank == 0:
        raise Refusal(f"the size of {shape} is the rank of the result, so it must be a constant")
    if isinstance(shape.op, Constant):
        return reshape(data, shape=tuple(shape.op.make().astype("int64").tolist()))
    return _reshape_by_data(data, [number(expr.to_dim(shape[n])) for n in range(rank)])
