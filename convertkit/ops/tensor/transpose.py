"""Operators that reorder axes, or the elements along one: transposes, flips and rolls."""

from __future__ import annotations

from convertkit.graph.attributes import Ints
from convertkit.ir import build
from convertkit.ir.build import axes_of, axis_of, put
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import at_least, converter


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


def _rolled(data: Tensor, axis: int, shift: int) -> Tensor:
    size = data.shape[axis]
    return build.view(data.shape, lambda at: data[put(at, axis, (at[axis] - shift) % size)])


@converter("_npi_roll", "_np_roll")
def roll(data: Tensor, *, shift: Ints, axis: Ints | None = None) -> Tensor:
    if len(shift) not in (1, len(axis or [0])):
        raise Refusal(f"shift={shift} must hold one number, or one for each of axis={axis}")
    if axis is None:
        return build.reshape(_rolled(build.ravel(data), 0, shift[0]), data.shape)
    for n, rolled_axis in enumerate(axes_of(axis, data.ndim)):
        data = _rolled(data, rolled_axis, shift[n % len(shift)])
    return data


@converter("_npi_moveaxis", "_np_moveaxis")
def move_axes(data: Tensor, *, source: Ints, destination: Ints) -> Tensor:
    if len(source) != len(destination):
        raise Refusal(f"source={source} and destination={destination} differ in length")
    moved = dict(zip(axes_of(destination, data.ndim), axes_of(source, data.ndim), strict=True))
    others = (n for n in range(data.ndim) if n not in moved.values())
    return build.transpose(
        data, [moved[n] if n in moved else next(others) for n in range(data.ndim)]
    )


@converter("_npi_rollaxis")
def roll_axis(data: Tensor, *, axis: int, start: int = 0) -> Tensor:
    """Moves `axis` to just before the axis `start`, which may be one past the last."""
    axis = axis_of(axis, data.ndim)
    start = start if start == data.ndim else axis_of(start, data.ndim)
    return build.move_axis(data, axis, start - (axis < start))


@converter("_npi_rot90")
def rot90(data: Tensor, *, axes: Ints, k: int = 1) -> Tensor:
    if len(axes) != 2:
        raise Refusal(f"axes={axes} must name two axes")
    first, second = axes_of(axes, data.ndim)
    flipped = reverse(data, axis=[(), (second,), (first, second), (first,)][k % 4])
    return swap_axes(flipped, dim1=first, dim2=second) if k % 2 else flipped
