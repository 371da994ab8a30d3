"""Operators that change the shape and keep the order of the elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.build import axes_of, axis_of, insert
from convertkit.ir.dims import Dim, Shape, product
from convertkit.ir.expr import Expr, cast, number, select
from convertkit.ir.program import Refusal, require, same_size
from convertkit.ir.tensor import Constant, Tensor
from convertkit.ops.common.shapes import at_least_1d, measured
from convertkit.ops.registry import converter

# The two families of reshape give different meanings to the same codes.
_LEGACY_CODES = {0: "copy", -1: "infer", -2: "rest", -3: "merge", -4: "split"}
_NUMPY_CODES = {-1: "infer", -2: "copy", -3: "drop", -4: "rest", -5: "merge", -6: "split"}


def _inferred(sizes: Sequence[Dim | None], whole: Shape) -> list[Dim]:
    """`sizes` with its one None replaced, so that it has as many elements as `whole`."""
    if sum(size is None for size in sizes) > 1:
        raise Refusal("only one size can be inferred")
    known, left = [size for size in sizes if size is not None], list(whole)
    for size in list(known):  # cancelling first keeps the answer right for an empty batch
        if size in left:
            left.remove(size)
            known.remove(size)
    return [product(left) // product(known) if size is None else size for size in sizes]


def _coded_reshape(data: Tensor, codes: Ints, reverse: bool, meanings: dict[int, str]) -> Tensor:
    order = -1 if reverse else 1
    source, pending = list(data.shape[::order]), list(codes[::order])
    sizes: list[Dim | None] = []
    while pending:
        code = pending.pop(0)
        action = meanings.get(code, "size")
        used = {"rest": len(source), "merge": 2}.get(action, 1)
        taken, source = source[:used], source[used:]
        if action not in ("size", "infer") and len(taken) < used:
            raise Refusal(f"the codes {codes} use more dimensions than {data} has")
        if action == "split":
            halves, pending = [None if n == -1 else n for n in pending[:2]], pending[2:]
            if len(halves) < 2:
                raise Refusal(f"the code {code} must be followed by two sizes")
            sizes += _inferred(halves, tuple(taken))
            same_size(product(_inferred(halves, tuple(taken))), taken[0])
        elif action == "drop":
            same_size(taken[0], 1)
        elif action in ("size", "infer"):
            sizes.append(None if action == "infer" else code)
        else:
            sizes += [product(taken)] if action == "merge" else taken
    return build.reshape(data, _inferred(sizes[::order], data.shape))


@converter("Reshape", "reshape")
def reshape(
    data: Tensor,
    *,
    shape: Ints = (),
    reverse: bool = False,
    target_shape: Ints = (),
    keep_highest: bool = False,
) -> Tensor:
    if not shape:
        if not target_shape:
            raise Refusal("it has neither shape nor target_shape")
        shape = tuple(size or -1 for size in target_shape)
        shape, reverse = (0, *shape[1:]) if keep_highest else shape, False
    return _coded_reshape(data, shape, reverse, _LEGACY_CODES)


@converter("_npx_reshape", "_npi_reshape")
def extended_reshape(
    data: Tensor, *, newshape: Ints, reverse: bool = False, order: Literal["C"] = "C"
) -> Tensor:
    return _coded_reshape(data, newshape, reverse, _NUMPY_CODES)


@converter("_np_reshape")
def numpy_reshape(data: Tensor, *, newshape: Ints, order: Literal["C"] = "C") -> Tensor:
    return _coded_reshape(data, newshape, False, {-1: "infer"})


@converter("reshape_like", "_npx_reshape_like")
def reshape_like(
    lhs: Tensor,
    rhs: Tensor,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Tensor:
    shape = list(lhs.shape)
    shape[lhs_begin:lhs_end] = rhs.shape[rhs_begin:rhs_end]
    return build.reshape(lhs, shape)


@converter("Flatten", "flatten", "_npx_batch_flatten")
def flatten(data: Tensor) -> Tensor:
    return build.reshape(data, [product(data.shape[:1]), product(data.shape[1:])])


@converter("expand_dims", "_npi_expand_dims")
def expand_dims(data: Tensor, *, axis: int) -> Tensor:
    return build.reshape(data, insert(data.shape, axis_of(axis, data.ndim + 1), 1))


@converter("_npi_squeeze", "_np_squeeze")
def numpy_squeeze(data: Tensor, *, axis: Ints | None = None) -> Tensor:
    if axis is None:
        # The rank of the result would otherwise depend on a size given at run time.
        for size in data.shape:
            if not isinstance(size, int):
                require(size - 2, f"with no axis, {size} must be at least 2")
        axis = tuple(n for n, size in enumerate(data.shape) if size == 1)
    dropped = axes_of(axis, data.ndim)
    for n in dropped:
        same_size(data.shape[n], 1)
    return build.reshape(data, [size for n, size in enumerate(data.shape) if n not in dropped])


@converter("squeeze")
def squeeze(data: Tensor, *, axis: Ints | None = None) -> Tensor:
    return at_least_1d(numpy_squeeze(data, axis=axis))


def at_least_2d(x: Tensor) -> Tensor:
    return x if x.ndim >= 2 else build.reshape(x, [1, x.count])


def at_least_3d(x: Tensor) -> Tensor:
    return x if x.ndim >= 3 else build.reshape(x, [*at_least_2d(x).shape, 1])


def _register_at_least(name: str, raise_rank: Callable[[Tensor], Tensor]) -> None:
    @converter(f"_npi_{name}", f"_np_{name}", ignore=["num_args"])
    def convert(first: Tensor, *rest: Tensor) -> list[Tensor]:
        return [raise_rank(x) for x in (first, *rest)]


_register_at_least("atleast_1d", at_least_1d)
_register_at_least("atleast_2d", at_least_2d)
_register_at_least("atleast_3d", at_least_3d)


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
        measured("size", cast(valid, "int64"), 1) - 1,
        "the shape must fit the data, and hold only sizes, 0 and at most one -1",
    )
    sizes = [select(valid, select(size < 0, rest, size), 0) for size in given]
    shape = [measured("size", size, dims.MAX_SIZE) for size in sizes]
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
