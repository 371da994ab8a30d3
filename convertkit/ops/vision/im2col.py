"""`im2col`, which copies out the patches under a sliding window, and its transpose `col2im`."""

from __future__ import annotations

import math

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.registry import converter
from convertkit.ops.vision._windows import check_window, slides_of


@converter("im2col", check=check_window)
def im2col(
    data: Tensor, *, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()
) -> Tensor:
    """Each patch becomes a column: the result is [batch, channels x taps, steps]."""
    slides = slides_of(data.shape[2:], kernel, stride, dilate, pad)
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


@converter("col2im", check=check_window)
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
    slides = slides_of(output_size, kernel, stride, dilate, pad)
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
