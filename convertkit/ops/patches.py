"""Operators on the patches under a sliding window: im2col, deformable convolution, correlation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, cast, number
from convertkit.ir.program import Refusal, require, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.convolution import convolution
from convertkit.ops.registry import Attributes, at_least, converter
from convertkit.ops.sampling import interpolate, nearest_two
from convertkit.ops.slicing import padded


@dataclass(frozen=True)
class _Slide:
    """How a window moves along one axis."""

    size: Dim
    kernel: int
    stride: int
    dilate: int
    pad: int

    def steps(self) -> Dim:
        reach, room = (self.kernel - 1) * self.dilate + 1, self.size + 2 * self.pad
        require(room - reach, f"the window of {reach} must fit into the padded size {room}")
        return (room - reach) // self.stride + 1

    def pixel(self, step: Dim, tap: Dim) -> Dim:
        return step * self.stride + tap * self.dilate - self.pad


def _slides(sizes: Shape, kernel: Ints, stride: Ints, dilate: Ints, pad: Ints) -> list[_Slide]:
    settings = kernel, stride or (1, 1), dilate or (1, 1), pad or (0, 0)
    if any(len(values) != 2 for values in (sizes, *settings)):
        raise Refusal("MXNet runs it only in two dimensions: the image and the window need two")
    return [_Slide(*values) for values in zip(sizes, *settings, strict=True)]


def _check_window(values: Attributes) -> None:
    at_least(1, "kernel", "stride", "dilate")(values)
    at_least(0, "pad")(values)


@converter("im2col", check=_check_window)
def im2col(
    data: Tensor, *, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()
) -> Tensor:
    """Each patch becomes a column: the result is [batch, channels x taps, steps]."""
    slides = _slides(data.shape[2:], kernel, stride, dilate, pad)
    steps = [slide.steps() for slide in slides]

    def element(at: Shape) -> Expr:
        inside, where = expr.const(True, "bool"), []
        for n, slide in enumerate(slides):
            where.append(slide.pixel(at[4 + n], at[2 + n]))
            inside &= expr.below(-1, where[n]) & expr.below(where[n], slide.size)
        return expr.branch(inside, data[*at[:2], *where], 0)

    batch, channels = data.shape[:2]
    patches = build.compute([batch, channels, *kernel, *steps], element)
    return build.reshape(patches, [batch, channels * math.prod(kernel), dims.product(steps)])


@converter("col2im", check=_check_window)
def col2im(
    data: Tensor,
    *,
    output_size: Ints,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
) -> Tensor:
    """The transpose of im2col: a pixel is the sum of all the places that it was copied to."""
    build.expect_ndim(data, 3)
    wide = dtypes.accumulator(dtypes.floating(data))
    slides = _slides(output_size, kernel, stride, dilate, pad)
    steps = [slide.steps() for slide in slides]
    batch, channels = data.shape[0], data.shape[1] // math.prod(kernel)
    build.expect_shape(data, [batch, channels * math.prod(kernel), dims.product(steps)])
    patches = build.reshape(data, [batch, channels, *kernel, *steps])

    def term(at: Shape, tap: Shape) -> Expr:
        lands, where = expr.const(True, "bool"), []
        for n, slide in enumerate(slides):
            step, between = dims.divide(at[2 + n] - slide.pixel(0, tap[n]), slide.stride)
            lands &= expr.below(between, 1) & expr.below(-1, step) & expr.below(step, steps[n])
            where.append(step)
        return cast(expr.branch(lands, patches[*at[:2], *tap, *where], 0), wide)

    return build.compute(
        [batch, channels, *output_size],
        lambda at: cast(build.over("sum", kernel, lambda tap: term(at, tap)), data.dtype),
    )


def _deformed_patches(
    data: Tensor, offset: Tensor, mask: Tensor | None, slides: list[_Slide], groups: int
) -> Tensor:
    """[batch, channels x taps, y, x], where `offset` moves each tap of each group of channels.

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
    _check_window(values)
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
        data, offset, mask, _slides(data.shape[2:], *window), num_deformable_group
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


def _check_correlation(values: Attributes) -> None:
    at_least(1, "kernel_size", "stride1", "stride2")(values)
    at_least(0, "max_displacement", "pad_size")(values)
    if values["kernel_size"] % 2 == 0:
        raise Refusal(f"kernel_size={values['kernel_size']} must be odd")


@converter("Correlation", check=_check_correlation)
def correlation(
    first: Tensor,
    second: Tensor,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """FlowNet's comparison of two images' patches. Each channel of the result is a displacement."""
    wide = dtypes.accumulator(dtypes.floating(first, second))
    build.expect_ndim(first, 4)
    batch, channels, *sizes = build.expect_shape(second, first.shape)
    reach, radius = 2 * max_displacement + kernel_size, max_displacement // stride2
    steps = [_Slide(size, reach, stride1, 1, pad_size).steps() for size in sizes]
    widths = [(p, p) for p in (0, 0, pad_size, pad_size)]
    first, second = (padded(x, widths, "constant", 0) for x in (first, second))
    side, patch = 2 * radius + 1, (channels, kernel_size, kernel_size)

    def term(at: Shape, tap: Shape) -> Expr:
        here = [o * stride1 + max_displacement + t for o, t in zip(at[3:], tap[1:], strict=True)]
        there = [n + (shift - radius) * stride2 for n, shift in zip(here, at[1:3], strict=True)]
        a, b = cast(first[at[0], tap[0], *here], wide), cast(second[at[0], tap[0], *there], wide)
        return a * b if is_multiply else expr.absolute(a - b)

    def element(at: Shape) -> Expr:
        total = build.over("sum", patch, lambda tap: term(at, tap))
        return cast(total / number(dims.product(patch), wide), first.dtype)

    result = build.compute([batch, side, side, *steps], element)
    return build.reshape(result, [batch, side * side, *steps])
