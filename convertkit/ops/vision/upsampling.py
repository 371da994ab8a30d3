"""`UpSampling` and `BilinearResize2D`, which resize feature maps in NCHW."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Literal

import numpy as np

from convertkit.ir import build, expr
from convertkit.ir.dims import Axis, Dim, Shape, Symbol
from convertkit.ir.expr import Expr, cast, number
from convertkit.ir.program import Refusal, require, same_size
from convertkit.ir.tensor import Map, Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import EXACT_IN_FLOAT32
from convertkit.ops.nn.convolution import deconvolution
from convertkit.ops.registry import at_least, converter
from convertkit.ops.vision._interpolation import interpolate, nearest_two

_LARGEST_SIDE = 2**15 - 1  # BilinearResize2D keeps its sizes in 16 bits


def _repeated(x: Tensor, height: Dim, width: Dim) -> Tensor:
    """`x` with each pixel repeated, equally often on both axes, to fill this size."""
    require(x.shape[2] - 1, "the input must not be empty")
    factor = height // x.shape[2]
    same_size(x.shape[2] * factor, height)
    same_size(x.shape[3] * factor, width)
    return build.compute(
        [*x.shape[:2], height, width], lambda at: x[*at[:2], at[2] // factor, at[3] // factor]
    )


@converter("UpSampling", ignore=["num_args", "workspace"], check=at_least(1, "scale"))
def upsampling(
    data: Tensor,
    *others: Tensor,
    scale: int,
    sample_type: Literal["nearest", "bilinear"],
    num_filter: int = 0,
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Tensor:
    """`bilinear` is a transposed convolution, whose weights are the second input."""
    dtypes.shared(data, *others)
    for x in (data, *others):
        build.expect_ndim(x, 4)
    if sample_type == "nearest":
        parts = [_repeated(x, *(n * scale for n in data.shape[2:])) for x in (data, *others)]
        if multi_input_mode == "concat":
            return build.concatenate(parts, 1)
        for part in parts:
            build.expect_shape(part, parts[0].shape)
        return build.elementwise(lambda *values: functools.reduce(operator.add, values), *parts)
    if len(others) != 1:
        raise Refusal("sample_type='bilinear' takes two inputs, the data and the weights")
    for slack in (num_filter - 1, num_filter - data.shape[1], data.shape[1] - num_filter):
        require(slack, f"num_filter={num_filter} must be the number of channels of {data}")
    return deconvolution(
        data,
        others[0],
        kernel=(2 * scale - scale % 2,) * 2,
        stride=(scale, scale),
        pad=(scale // 2,) * 2,
        num_filter=num_filter,
        num_group=num_filter,
    )


def _scaled(size: Dim, scale: float | None) -> Dim:
    """The product in float32, truncated: 0.7 times 10 is 7, although float32's 0.7 is less."""
    if scale is None or not 0 < scale <= _LARGEST_SIDE:
        raise Refusal(f"scale_height and scale_width must both be above 0, at most {_LARGEST_SIDE}")
    factor = np.float32(scale)
    if isinstance(size, int):
        return int(factor * np.float32(size))
    above, below = float(factor).as_integer_ratio()
    if below * _LARGEST_SIDE <= EXACT_IN_FLOAT32:  # no product that is allowed gets rounded
        return size * above // below
    # No formula in integers rounds like this, so the size is measured at run time.
    product = expr.minimum(number(size, "float32") * scale, _LARGEST_SIDE + 1)
    source = Tensor([1], "int64", Map((Axis(1),), cast(product, "int64")))
    return Symbol("size", 0, _LARGEST_SIDE + 1, source).dim


def _source_positions(size: Dim, new_size: Dim, align_corners: bool) -> Tensor:
    """Where each new pixel lies among the old, with MXNet's roundings to float32.

    One rounding moves a position near 1000 by 3e-5 pixels, which shows in the result.
    """
    old, new = (number(n - align_corners, "float32") for n in (size, new_size))
    step = expr.select(expr.below(1, new_size), old / new, 0)

    def element(at: Shape) -> Expr:
        if align_corners:
            return step * number(at[0], "float32")
        centre = cast(step, "float64") * (number(at[0], "float64") + 0.5) - 0.5
        return expr.maximum(cast(centre, "float32"), 0)

    return build.compute([new_size], element)


@converter("_contrib_BilinearResize2D", check=at_least(1, "height", "width"))
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal[
        "size", "odd_scale", "like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
    ] = "size",
    align_corners: bool = True,
) -> Tensor:
    build.expect_ndim(data, 4)
    wide, sizes = dtypes.accumulator(dtypes.floating(data)), data.shape[2:]
    scales = list(zip(sizes, (scale_height, scale_width), strict=True))
    new_sizes: Sequence[Dim]
    if (like is not None) != (mode == "like"):
        raise Refusal("it takes a second input with mode='like', and with no other mode")
    if like is not None:
        build.expect_ndim(like, 4)
        new_sizes = like.shape[2:]
    elif mode == "size":  # MXNet disregards a scale_width that comes alone
        new_sizes = (height, width) if scale_height is None else [_scaled(*x) for x in scales]
    elif mode == "odd_scale":
        new_sizes = [_scaled(n // 2 * 2, scale) + n % 2 for n, scale in scales]
    else:
        odd, up = "odd" in mode, mode.endswith("up")
        new_sizes = [(n + up - odd) // 2 * 2 + odd for n in sizes]
    unchanged, positions = expr.const(True, "bool"), []
    for size, new in zip(sizes, new_sizes, strict=True):
        require(size - 1, "the input must not be empty")
        for slack in (new - 1, _LARGEST_SIDE - new):
            require(slack, f"the new size {new} must be from 1 to {_LARGEST_SIDE}")
        unchanged &= expr.equal(number(size), number(new))
        positions.append(_source_positions(size, new, align_corners))

    def element(at: Shape) -> Expr:
        rows, columns = (nearest_two(positions[n][at[2 + n]], sizes[n], "edge") for n in (0, 1))
        value = interpolate(lambda y, x: data[*at[:2], y, x], rows, columns, wide)
        # A copy keeps an infinity from spreading to its neighbours as NaN.
        return expr.branch(unchanged, data[at], cast(value, data.dtype))

    return build.compute([*data.shape[:2], *new_sizes], element)
