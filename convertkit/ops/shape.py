"""Operators that rearrange all of an array: reshapes, transposes, broadcasts and joins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, expr
from convertkit.ir.build import axes_of, axis_of, insert, put
from convertkit.ir.dims import Dim, Shape, product
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, require, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.registry import at_least, converter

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


def at_least_1d(x: Tensor) -> Tensor:
    """Legacy operators have no scalars, and give the shape (1,) for one."""
    return x if x.ndim else build.reshape(x, [1])


@converter("squeeze")
def squeeze(data: Tensor, *, axis: Ints | None = None) -> Tensor:
    return at_least_1d(numpy_squeeze(data, axis=axis))


@converter("transpose", "_npi_transpose", "_np_transpose")
def transpose(data: Tensor, *, axes: Ints | None = None) -> Tensor:
    return build.transpose(data, axes or range(data.ndim)[::-1])


@converter("SwapAxis", "swapaxes", "_npi_swapaxes")
def swap_axes(data: Tensor, *, dim1: int = 0, dim2: int = 0) -> Tensor:
    a, b = axis_of(dim1, data.ndim), axis_of(dim2, data.ndim)
    return build.transpose(data, put(put(range(data.ndim), a, b), b, a))


@converter("reverse", "flip")
def reverse(data: Tensor, *, axis: Ints) -> Tensor:
    for n in axes_of(axis, data.ndim):
        data = build.window(data, n, data.shape[n] - 1, data.shape[n], -1)
    return data


@converter("_npi_flip")
def numpy_flip(data: Tensor, *, axis: Ints | None = None) -> Tensor:
    return reverse(data, axis=tuple(range(data.ndim)) if axis is None else axis)


@converter("broadcast_to")
def broadcast_to(data: Tensor, *, shape: Ints = ()) -> Tensor:
    build.expect_ndim(data, len(shape))
    return build.broadcast_to(
        data, [new or old for new, old in zip(shape, data.shape, strict=True)]
    )


@converter("_npi_broadcast_to")
def numpy_broadcast_to(data: Tensor, *, shape: Ints = ()) -> Tensor:
    aligned = ((1,) * len(shape) + data.shape)[data.ndim :]
    sizes = [old if new == -2 else new for new, old in zip(shape, aligned, strict=True)]
    return build.broadcast_to(data, sizes)


def _stretched(data: Tensor, axes: Ints, sizes: Sequence[Dim]) -> Tensor:
    if len(axes) != len(sizes):
        raise Refusal(f"{len(axes)} axes are given {len(sizes)} sizes")
    new = dict(zip(axes_of(axes, data.ndim), sizes, strict=True))
    return build.broadcast_to(data, [new.get(n, size) for n, size in enumerate(data.shape)])


@converter("broadcast_axis", "broadcast_axes")
def broadcast_axis(data: Tensor, *, axis: Ints = (), size: Ints = ()) -> Tensor:
    return _stretched(data, axis, size)


@converter("broadcast_like", "_npx_broadcast_like")
def broadcast_like(
    lhs: Tensor, rhs: Tensor, *, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None
) -> Tensor:
    if lhs_axes is None and rhs_axes is None:
        build.expect_ndim(lhs, rhs.ndim)
        return build.broadcast_to(lhs, rhs.shape)
    sizes = [rhs.shape[axis_of(axis, rhs.ndim)] for axis in rhs_axes or ()]
    return _stretched(lhs, lhs_axes or (), sizes)


@converter("Concat", "concat", "_rnn_param_concat", "_npi_rnn_param_concat", ignore=["num_args"])
def concat(first: Tensor, *rest: Tensor, dim: int | None = 1) -> Tensor:
    dtypes.shared(first, *rest)
    if dim is None:
        return build.concatenate([build.ravel(x) for x in (first, *rest)], 0)
    return build.concatenate([first, *rest], axis_of(dim, first.ndim))


@converter("_npi_concatenate", ignore=["num_args"])
def concatenate(first: Tensor, *rest: Tensor, axis: int | None = 0, dim: int | None = 0) -> Tensor:
    """Releases differ in which of the two names they save the axis under."""
    return concat(first, *rest, dim=None if axis is None else axis or dim)


@converter("stack", "_npi_stack", ignore=["num_args"])
def stack(first: Tensor, *rest: Tensor, axis: int = 0) -> Tensor:
    axis = axis_of(axis, first.ndim + 1)
    for other in rest:
        build.expect_shape(other, first.shape)
    return concat(*(expand_dims(x, axis=axis) for x in (first, *rest)), dim=axis)


@converter("tile", "_npi_tile", check=at_least(0, "reps"))
def tile(data: Tensor, *, reps: Ints) -> Tensor:
    data = build.reshape(data, (1,) * (len(reps) - data.ndim) + data.shape)
    reps = (1,) * (data.ndim - len(reps)) + reps
    return build.view(
        [size * times for size, times in zip(data.shape, reps, strict=True)],
        lambda at: data[[index % size for index, size in zip(at, data.shape, strict=True)]],
    )


@converter("repeat", "_np_repeat", "_npi_repeat", "_npi_repeats", check=at_least(0, "repeats"))
def repeat(data: Tensor, *, repeats: Ints, axis: int | None = None) -> Tensor:
    if not any(repeats):
        return build.full([0], 0, data.dtype)
    if axis is None:
        data = build.ravel(data)
    n = axis_of(axis or 0, data.ndim)
    if len(repeats) == 1:
        shape = put(data.shape, n, data.shape[n] * repeats[0])
        return build.view(shape, lambda at: data[put(at, n, at[n] // repeats[0])])
    if n:  # MXNet's Python moves the axis to the front first
        raise Refusal("MXNet's kernel repeats by a list correctly only along axis 0")
    same_size(data.shape[n], len(repeats))
    runs = [
        build.broadcast_to(build.window(data, n, start, 1), put(data.shape, n, times))
        for start, times in enumerate(repeats)
    ]
    return build.concatenate(runs, n)


@converter("depth_to_space", check=at_least(1, "block_size"))
def depth_to_space(data: Tensor, *, block_size: int) -> Tensor:
    build.expect_ndim(data, 4)
    (n, c, h, w), b = data.shape, block_size
    blocks = build.transpose(build.reshape(data, [n, b, b, c // (b * b), h, w]), [0, 3, 4, 1, 5, 2])
    return build.reshape(blocks, [n, c // (b * b), h * b, w * b])


@converter("space_to_depth", check=at_least(1, "block_size"))
def space_to_depth(data: Tensor, *, block_size: int) -> Tensor:
    build.expect_ndim(data, 4)
    (n, c, h, w), b = data.shape, block_size
    blocks = build.transpose(build.reshape(data, [n, c, h // b, b, w // b, b]), [0, 3, 5, 1, 2, 4])
    return build.reshape(blocks, [n, c * b * b, h // b, w // b])


def _triangle(name: str, side: int) -> None:
    @converter(name)
    def convert(data: Tensor, *, k: int = 0) -> Tensor:
        axis_of(-1, data.ndim)
        if data.ndim == 1:
            data = build.broadcast_to(data, data.shape * 2)
        return build.compute(
            data.shape,
            lambda at: expr.select(expr.below(side * (at[-1] - at[-2] - k), 1), data[at], 0),
        )


_triangle("_npi_tril", 1)
_triangle("_npi_triu", -1)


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
