"""`Convolution` and `Deconvolution`, in one to three dimensions."""

from __future__ import annotations

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.program import require, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.shapes import window_positions
from convertkit.ops.nn._windows import Layout, channels_first, in_layout, per_axis
from convertkit.ops.nn.fully_connected import optional_bias
from convertkit.ops.registry import at_least, converter
from convertkit.ops.tensor.pad import padded

_HINTS = ["workspace", "cudnn_tune", "cudnn_off"]


def _with_bias(total: Tensor, bias: Tensor | None, dtype: str) -> Tensor:
    if bias is None:
        return build.cast(total, dtype)
    return build.compute(
        total.shape, lambda at: cast(total[at] + cast(bias[at[1]], total.dtype), dtype)
    )


_POSITIVE = at_least(1, "kernel", "stride", "dilate", "num_filter", "num_group")


@converter("Convolution", "Convolution_v1", "_npx_convolution", ignore=_HINTS, check=_POSITIVE)
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    wide = dtypes.accumulator(dtypes.floating(data, weight))
    data, weight = channels_first(data, layout), channels_first(weight, layout)
    kernel, stride, dilate = (per_axis(data, values, 1) for values in (kernel, stride, dilate))
    inner, outer = data.shape[1] // num_group, num_filter // num_group
    same_size(inner * num_group, data.shape[1])
    build.expect_shape(weight, [outer * num_group, inner, *kernel])
    data = padded(data, [(p, p) for p in (0, 0, *per_axis(data, pad, 0))], "constant", 0)
    # A transposed view is stored here, because each element is read many times.
    data = build.compute(data.shape, data.__getitem__)
    geometry = zip(data.shape[2:], kernel, dilate, stride, strict=True)
    space = [window_positions(size, (k - 1) * d + 1, s) for size, k, d, s in geometry]

    def term(at: Shape, tap: Shape) -> Expr:
        where = (o * s + t * d for o, s, t, d in zip(at[2:], stride, tap[1:], dilate, strict=True))
        x = data[at[0], at[1] // outer * inner + tap[0], *where]
        return cast(x, wide) * cast(weight[at[1], *tap], wide)

    total = build.compute(
        [data.shape[0], num_filter, *space],
        lambda at: build.over("sum", [inner, *kernel], lambda tap: term(at, tap)),
    )
    return in_layout(
        _with_bias(total, optional_bias(bias, no_bias, num_filter), data.dtype), layout
    )


@converter("Deconvolution", "_npx_deconvolution", ignore=_HINTS, check=_POSITIVE)
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_group: int = 1,
    no_bias: bool = True,
    layout: Layout | None = None,
) -> Tensor:
    wide = dtypes.accumulator(dtypes.floating(data, weight))
    data, weight = channels_first(data, layout), channels_first(weight, layout)
    kernel, stride, dilate = (per_axis(data, values, 1) for values in (kernel, stride, dilate))
    inner, outer = data.shape[1] // num_group, num_filter // num_group
    same_size(inner * num_group, data.shape[1])
    same_size(outer * num_group, num_filter)
    build.expect_shape(weight, [data.shape[1], outer, *kernel])
    geometry = zip(data.shape[2:], kernel, dilate, stride, strict=True)
    whole = [(size - 1) * s + (k - 1) * d + 1 for size, k, d, s in geometry]
    margins: Shape = per_axis(data, pad, 0)
    space = [n - 2 * p + a for n, p, a in zip(whole, margins, per_axis(data, adj, 0), strict=True)]
    if any(target_shape):
        space = list(per_axis(data, target_shape, 0))
        for n, target, margin in zip(whole, space, margins, strict=True):
            for slack in (n - target + 1 - 2 * margin, 2 * margin - (n - target)):
                require(
                    slack, "MXNet's releases disagree on a target_shape that implies another pad"
                )

    def term(at: Shape, tap: Shape) -> Expr:
        channel = at[1] // outer * inner + tap[0]
        lands, where = expr.const(True, "bool"), []
        for n, size in enumerate(data.shape[2:]):
            source, between = dims.divide(
                at[2 + n] + margins[n] - tap[1 + n] * dilate[n], stride[n]
            )
            lands &= expr.below(between, 1) & expr.below(-1, source) & expr.below(source, size)
            where.append(source)
        x = expr.branch(lands, data[at[0], channel, *where], 0)
        return cast(x, wide) * cast(weight[channel, at[1] % outer, *tap[1:]], wide)

    total = build.compute(
        [data.shape[0], num_filter, *space],
        lambda at: build.over("sum", [inner, *kernel], lambda tap: term(at, tap)),
    )
    return in_layout(
        _with_bias(total, optional_bias(bias, no_bias, num_filter), data.dtype), layout
    )
