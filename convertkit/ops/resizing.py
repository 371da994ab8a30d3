"""Operators that give feature maps, which are NCHW, another height and width."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Literal

import numpy as np

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Axis, Dim, Shape, Symbol
from convertkit.ir.expr import Expr, cast, number
from convertkit.ir.program import Refusal, require, same_size
from convertkit.ir.tensor import Map, Tensor
from convertkit.ops import dtypes
from convertkit.ops.convolution import deconvolution
from convertkit.ops.registry import at_least, converter
from convertkit.ops.sampling import interpolate, nearest_two

_LARGEST_SIDE = 2**15 - 1  # BilinearResize2D keeps its sizes in 16 bits
_EXACT_IN_FLOAT32 = 2**24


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


def cut_out(data: Tensor, first_axis: int, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Tensor:
    """A rectangle of two neighbouring axes, which must lie within them."""
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), first_axis):
        whole = data.shape[axis]
        for slack in (start, whole - start - size):
            require(slack, f"a crop of {size} from {start} must fit into the size {whole}")
        data = build.window(data, axis, start, size)
    return data


@converter("Crop", ignore=["num_args"])
def crop(
    data: Tensor,
    like: Tensor | None = None,
    *,
    offset: Ints = (0, 0),
    h_w: Ints = (0, 0),
    center_crop: bool = False,
) -> Tensor:
    build.expect_ndim(data, 4)
    if like is not None:
        build.expect_ndim(like, 4)
    elif len(h_w) != 2 or min(h_w) < 1:
        raise Refusal(f"with one input, h_w={h_w} must be a positive height and width")
    sizes: Shape = h_w if like is None else like.shape[2:]
    starts: Shape = offset
    if center_crop:
        starts = tuple((n - size) // 2 for n, size in zip(data.shape[2:], sizes, strict=True))
    elif len(offset) != 2:
        raise Refusal(f"offset={offset} must have two values")
    return cut_out(data, 2, starts, sizes)


def _longest_bin(size: Dim, bins: int) -> Dim:
    """Bins that do not divide the size overlap, since both of their ends are rounded outwards."""
    if isinstance(size, int) and size % bins == 0:
        return size // bins
    return dims.ceil_div(size, bins) + 1 if bins > 1 else size


# MXNet 2.0 parses this operator's attributes as Pooling's, and reads none but `output_size`.
@converter(
    "_contrib_AdaptiveAvgPooling2D",
    ignore="""kernel pool_type global_pool cudnn_off pooling_convention stride pad p_value
    count_include_pad""".split(),
)
def adaptive_average_pooling(
    data: Tensor, *, output_size: Ints = (), layout: Literal["NCHW"] | None = None
) -> Tensor:
    build.expect_ndim(data, 4)
    wide = dtypes.accumulator(dtypes.floating(data))
    if len(output_size) > 2 or min(output_size, default=1) < 1:
        raise Refusal(f"output_size={output_size} must be one or two positive sizes")
    sizes, counts = data.shape[2:], ((output_size or (1,)) * 2)[:2]
    for size, bins in zip(sizes, counts, strict=True):
        require(size - 1, "the input must not be empty")
        require(_EXACT_IN_FLOAT32 - size * bins, f"MXNet misplaces {bins} bins in the size {size}")

    def element(at: Shape) -> Expr:
        axes = list(zip(at[2:], sizes, counts, strict=True))
        starts = [o * size // bins for o, size, bins in axes]
        stops = [dims.ceil_div((o + 1) * size, bins) for o, size, bins in axes]

        def term(tap: Shape) -> Expr:
            y, x = (start + t for start, t in zip(starts, tap, strict=True))
            inside = expr.below(y, stops[0]) & expr.below(x, stops[1])
            return expr.branch(inside, cast(data[*at[:2], y, x], wide), 0)

        total = build.over("sum", list(map(_longest_bin, sizes, counts)), term)
        covered = (stops[0] - starts[0]) * (stops[1] - starts[1])
        return cast(total / number(covered, wide), data.dtype)

    return build.compute([*data.shape[:2], *counts], element)


def _scaled(size: Dim, scale: float | None) -> Dim:
    """The product in float32, truncated: 0.7 times 10 is 7, although float32's 0.7 is less."""
    if scale is None or not 0 < scale <= _LARGEST_SIDE:
        raise Refusal(f"scale_height and scale_width must both be above 0, at most {_LARGEST_SIDE}")
    factor = np.float32(scale)
    if isinstance(size, int):
        return int(factor * np.float32(size))
    above, below = float(factor).as_integer_ratio()
    if below * _LARGEST_SIDE <= _EXACT_IN_FLOAT32:  # no product that is allowed gets rounded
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
