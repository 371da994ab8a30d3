"""How oneDNN scales the weights, the bias and the result of a fused layer."""

from __future__ import annotations

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import int8
from convertkit.ops.common.int8 import SPAN_32


def channel_magnitudes(weight: Tensor) -> Tensor:
    """The largest magnitude among the weights of each output channel."""
    return build.compute(
        weight.shape[:1],
        lambda at: build.over("max", weight.shape[1:], lambda n: call("fabs", weight[at + n])),
    )


def channel_scales(weight: Tensor, bias: Tensor | None, data_scale: Expr) -> Tensor:
    """A scale for each output channel, lowered where the bias would pass half of int32's range."""
    scales = build.elementwise(lambda x: int8.scale_for("int8", x), channel_magnitudes(weight))
    if bias is None:
        return scales

    def limited(scale: Expr, b: Expr) -> Expr:
        most = SPAN_32 / 2 / call("fabs", b) / data_scale
        return expr.select(most < scale, most, scale)

    return build.elementwise(limited, scales, bias)


def encoded_weight(weight: Tensor, scales: Tensor, run: int = 1) -> Tensor:
    """Float weights as int8. Each `run` of channels takes the next scale."""
    return build.compute(
        weight.shape, lambda at: int8.rounded(weight[at] * scales[at[0] // run], "int8")
    )


def encoded_bias(bias: Tensor | None, scales: Tensor, data_scale: Expr) -> Tensor | None:
    """A float bias as int32, in the units of the accumulators."""
    if bias is None:
        return None
    return build.elementwise(
        lambda b, scale: int8.rounded(b * (scale * data_scale), "int32"), bias, scales
    )


def times(values: Tensor, scale: Expr) -> Tensor:
    return build.elementwise(lambda x: x * scale, values)


def plus_scaled(values: Tensor, addend: Tensor, scale: Expr) -> Tensor:
    """oneDNN's fused sum, which is one multiply-add."""
    build.expect_shape(addend, values.shape)
    return build.elementwise(lambda x, y: cast(y, "float32") * scale + x, values, addend)
