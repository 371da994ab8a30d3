"""Operators that repeat the data: broadcasts, `tile` and `repeat`."""

from __future__ import annotations

from collections.abc import Sequence

from convertkit.graph.attributes import Ints
from convertkit.ir import build
from convertkit.ir.build import axes_of, axis_of, put
from convertkit.ir.dims import Dim
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import at_least, converter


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
