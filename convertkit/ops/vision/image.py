"""Gluon's image transforms and OpenCV's borders. An image is HWC, and a batch of them NHWC."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor, constant
from convertkit.ops.common.floats import Floats
from convertkit.ops.registry import at_least, converter
from convertkit.ops.tensor.pad import padded
from convertkit.ops.vision.crop import cut_out

# The principal components of ImageNet's colours, as columns, and their sizes.
_COLOUR_AXES = (-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203)
_COLOUR_SPREADS = 55.46, 4.794, 1.148


def _vector(values: Sequence[float], dtype: str) -> Tensor:
    with np.errstate(all="ignore"):
        return constant(np.array(values).astype(dtype))


def _arithmetic_dtype(data: Tensor) -> str:
    if data.dtype == "bool":
        raise Refusal("an image cannot be bool")
    return expr.widened(data.dtype)


@converter("_image_to_tensor", "_npx__image_to_tensor")
def to_tensor(data: Tensor) -> Tensor:
    build.expect_ndim(data, 3, 4)
    wide, planes = _arithmetic_dtype(data), build.move_axis(data, data.ndim - 1, data.ndim - 3)
    return build.elementwise(lambda x: cast(cast(x, wide) / 255, "float32"), planes)


@converter("_image_normalize", "_npx__image_normalize")
def normalize(data: Tensor, *, mean: Floats = (0,), std: Floats = (1,)) -> Tensor:
    """`(data - mean) / std`. It runs after `to_tensor`, so the data is CHW or NCHW."""
    build.expect_ndim(data, 3, 4)
    wide = _arithmetic_dtype(data)

    def per_channel(name: str, values: Floats) -> Tensor:
        if len(values) != 1:
            channels = data.shape[-3]
            for slack in (channels - len(values), len(values) - channels):
                require(slack, f"{name} must have one value, or one for each channel of {data}")
        return build.cast(build.reshape(_vector(values, "float32"), [len(values), 1, 1]), wide)

    return build.elementwise(
        lambda x, centre, spread: cast((cast(x, wide) - centre) / spread, data.dtype),
        data,
        per_channel("mean", mean),
        per_channel("std", std),
    )


@converter("_image_crop", "_npx__image_crop", check=at_least(1, "width", "height"))
def crop(data: Tensor, *, x: int, y: int, width: int, height: int) -> Tensor:
    build.expect_ndim(data, 3, 4)
    return cut_out(data, data.ndim - 3, (y, x), (height, width))


def _flipped(data: Tensor, axis: int) -> Tensor:
    build.expect_ndim(data, 3)
    return build.window(data, axis, data.shape[axis] - 1, data.shape[axis], step=-1)


@converter("_image_flip_left_right", "_npx__image_flip_left_right")
def flip_left_right(data: Tensor) -> Tensor:
    return _flipped(data, 1)


@converter("_image_flip_top_bottom", "_npx__image_flip_top_bottom")
def flip_top_bottom(data: Tensor) -> Tensor:
    return _flipped(data, 0)


@converter("_image_adjust_lighting", "_npx__image_adjust_lighting")
def adjust_lighting(data: Tensor, *, alpha: Floats) -> Tensor:
    """AlexNet's shift of colours along their principal components. A grey image stays as it is."""
    build.expect_ndim(data, 3)
    _arithmetic_dtype(data)
    if len(alpha) != 3:
        raise Refusal(f"alpha={alpha} must have three values")
    if data.shape[2] == 1:
        return data
    build.expect_shape(data, [*data.shape[:2], 3])
    with np.errstate(all="ignore"):
        components = np.multiply(_COLOUR_AXES, _COLOUR_SPREADS).astype(np.float32)
        shifts = (components * np.array(alpha, np.float32)).sum(axis=1)

    def shifted(x: Expr, shift: Expr) -> Expr:
        value = cast(x, "float32") + shift
        if data.dtype == "uint8":
            value = expr.minimum(expr.maximum(value, 0), 255)
        return cast(value, data.dtype)

    return build.elementwise(shifted, data, constant(shifts))


def _border_colour(data: Tensor, value: float, values: Floats) -> Tensor:
    """One value for each channel. OpenCV's colours have four, and `value` fills only three."""
    colour = np.array(values[:4] or (value, value, value, 0), np.float64)
    if not expr.is_float(data.dtype):
        if not np.all(np.abs(colour) < 2**31):
            raise Refusal(f"the border's colour is beyond the range of {data.dtype}")
        colour = np.clip(np.rint(colour), *expr.exact_range(data.dtype))
    if not values and value == 0:
        return build.full(data.shape[2:], 0, data.dtype)
    require(len(colour) - data.shape[2], f"the border's colour lacks a channel of {data}")
    return _vector(colour.tolist(), data.dtype)


@converter("_cvcopyMakeBorder", check=at_least(0, "top", "bot", "left", "right"))
def make_border(
    data: Tensor,
    *,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: Literal[0, 1, 2, 3, 4] = 0,
    value: float = 0,
    values: Floats = (),
) -> Tensor:
    build.expect_ndim(data, 3)
    _arithmetic_dtype(data)
    mode = ("constant", "edge", "symmetric", "wrap", "reflect")[type]
    if mode not in ("constant", "wrap"):
        return padded(data, [(top, bot), (left, right), (0, 0)], mode, 0)
    height, width, channels = data.shape
    shape = top + height + bot, left + width + right, channels
    if mode == "wrap":
        require(dims.minimum(height, width) - 1, "an empty image cannot be wrapped")
        return build.compute(
            shape, lambda at: data[(at[0] - top) % height, (at[1] - left) % width, at[2]]
        )
    colour = _border_colour(data, value, values)

    def element(at: Shape) -> Expr:
        y, x = at[0] - top, at[1] - left
        inside = (
            expr.below(-1, y) & expr.below(y, height) & expr.below(-1, x) & expr.below(x, width)
        )
        return expr.branch(inside, data[y, x, at[2]], colour[at[2]])

    return build.compute(shape, element)
