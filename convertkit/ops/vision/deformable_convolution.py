"""Deformable convolutions, in which an input moves each tap of the window."""

from __future__ import annotations

import math
from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast, number
from convertkit.ir.program import require, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.nn.convolution import convolution
from convertkit.ops.registry import Attributes, at_least, converter
from convertkit.ops.vision._interpolation import interpolate, nearest_two
from convertkit.ops.vision._windows import Slide, check_window, slides_of


def _deformed_patches(
    data: Tensor, offset: Tensor, mask: Tensor | None, slides: list[Slide], groups: int
) -> Tensor:
    """The patches as [batch, channels x taps, y, x]. `offset` moves each tap of each group.

    The two operators differ at the border. With a mask, the image fades to zero over one pixel on
    every side. Without, it ends at the first pixel, and the last is repeated for one more.
    """
    wide, kernel = expr.widened(data.dtype), tuple(slide.kernel for slide in slides)
    batch, channels, *sizes = data.shape
    taps, steps, per_group = math.prod(kernel), [x.steps() for x in slides], channels // groups
    same_size(per_group * groups, channels)
    build.expect_shape(offset, [batch, groups * taps * 2, *steps])
    if mask is not None:
        build.expect_shape(mask, [batch, groups * taps, *steps])
    for size in sizes:
        require(size - 1, "the image must not be empty")

    def element(at: Shape) -> Expr:
        image, channel, tap, step = at[0], at[1], at[2:4], at[4:]
        moved = channel // per_group * taps + dims.flatten(tap, kernel)
        inside, neighbours = expr.const(True, "bool"), []
        for n, slide in enumerate(slides):
            shift = cast(offset[image, 2 * moved + n, *step], wide)
            position = number(slide.pixel(step[n], tap[n]), wide) + shift
            inside &= position >= 0 if mask is None else position > -1
            inside &= position < number(slide.size, wide)
            neighbours.append(nearest_two(position, slide.size, "edge" if mask is None else "zero"))
        rows, columns = neighbours
        value = interpolate(lambda y, x: data[image, channel, y, x], rows, columns, wide)
        value = expr.select(inside, value, 0)
        if mask is not None:
            value *= cast(mask[image, moved, *step], wide)
        return cast(value, data.dtype)

    patches = build.compute([batch, channels, *kernel, *steps], element)
    return build.reshape(patches, [batch, channels * taps, *steps])


def _check_deformable(values: Attributes) -> None:
    check_window(values)
    at_least(1, "num_filter", "num_group", "num_deformable_group")(values)


def _deformable(
    data: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    window: tuple[Ints, Ints, Ints, Ints],
    num_filter: int,
    num_group: int,
    num_deformable_group: int,
    no_bias: bool,
) -> Tensor:
    """Gathers the patches, and multiplies them by the weights in a 1 x 1 convolution."""
    dtypes.floating(*(x for x in (data, offset, mask, weight) if x is not None))
    build.expect_ndim(data, 4)
    patches = _deformed_patches(
        data, offset, mask, slides_of(data.shape[2:], *window), num_deformable_group
    )
    inner, kernel = data.shape[1] // num_group, window[0]
    build.expect_shape(weight, [num_filter, inner, *kernel])
    return convolution(
        patches,
        build.reshape(weight, [num_filter, inner * math.prod(kernel), 1, 1]),
        bias,
        kernel=(1, 1),
        num_filter=num_filter,
        num_group=num_group,
        no_bias=no_bias,
    )


@converter(
    "_npx_deformable_convolution",
    "_contrib_DeformableConvolution",
    ignore=["workspace"],
    check=_check_deformable,
)
def deformable_convolution(
    data: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Tensor:
    window, counts = (kernel, stride, dilate, pad), (num_filter, num_group, num_deformable_group)
    return _deformable(data, offset, None, weight, bias, window, *counts, no_bias)


@converter(
    "_npx_modulated_deformable_convolution",
    "_contrib_ModulatedDeformableConvolution",
    ignore=["workspace", "im2col_step"],
    check=_check_deformable,
)
def modulated_deformable_convolution(
    data: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Tensor:
    window, counts = (kernel, stride, dilate, pad), (num_filter, num_group, num_deformable_group)
    return _deformable(data, offset, mask, weight, bias, window, *counts, no_bias)
