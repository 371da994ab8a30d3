"""oneDNN's fused fully connected layer, with an activation and a sum after it.

Quantised by channel, the export keeps float weights. Otherwise it has their codes and ranges.
"""

from __future__ import annotations

from typing import NamedTuple

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import int8
from convertkit.ops.common.int8 import BYTES, SPAN_32, Inputs, Output, Range
from convertkit.ops.onednn._scaling import (
    channel_scales,
    encoded_bias,
    encoded_weight,
    plus_scaled,
    times,
)
from convertkit.ops.onednn._subgraph import SUMS, Layers
from convertkit.ops.quantized.nn import dense_accumulators
from convertkit.ops.registry import Context, converter

_FUNCTIONS = (
    "square",
    "sqrt",
    "exp",
    "abs",
    "_npi_square",
    "_npi_sqrt",
    "_npi_exp",
    "_npi_absolute",
)
_ACTIVATIONS = ("Activation", "LeakyReLU", "clip", *_FUNCTIONS)
# MXNet gives these uint8 codes. That includes a leaky ReLU, whose negative side is then lost.
_UNSIGNED = ("relu", "leaky", "sigmoid", "softrelu", "clip", *_FUNCTIONS)


class _Weights(NamedTuple):
    codes: Tensor
    bias: Tensor | None  # in the units of the accumulators
    scales: Tensor  # for each channel


def _nearest(x: Expr, dtype: str) -> Expr:
    """Rounds as C does, with ties away from zero."""
    return int8.saturated(call("round", x), dtype)


def _stored_weights(
    weight: Tensor, span: Range, bias: Tensor | None, bias_range: Range | None, data_scale: Expr
) -> _Weights:
    """Rescales an int8 bias to the accumulators' units. If it would overflow, weights shrink."""
    scale = span.scale("int8")
    if bias is not None and bias_range and bias.dtype == "int8":
        bias_scale = bias_range.scale("int8")
        wanted = int8.scalar(data_scale * scale / bias_scale)
        most = int8.scalar(SPAN_32 / 2 / bias_range.magnitude / bias_scale)
        factor = int8.scalar(expr.select(wanted > most, most, wanted))
        shrink = int8.scalar(expr.select(wanted > most, most * bias_scale / data_scale / scale, 1))
        weight = build.elementwise(lambda w: _nearest(cast(w, "float32") * shrink, "int8"), weight)
        bias = build.elementwise(lambda b: _nearest(cast(b, "float32") * factor, "int32"), bias)
        scale = int8.scalar(scale * shrink)
    return _Weights(weight, bias, build.view(weight.shape[:1], lambda _: scale))


@converter("_sg_onednn_fully_connected", "_sg_mkldnn_fully_connected")
def fused_fully_connected(
    *tensors: Tensor,
    context: Context,
    with_eltwise: bool = False,
    with_relu: bool = False,  # its name before MXNet 1.6
    with_sum: bool = False,
    quantized: bool = False,
    channel_wise_quantize: bool | None = None,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    layers, inputs = Layers(context), Inputs(tensors)
    layer = layers.take("FullyConnected")
    activation = layers.take(*_ACTIVATIONS) if with_eltwise or with_relu else None
    if with_sum:
        layers.take(*SUMS)
    layers.finish()

    settings, encoded = layer.settings, quantized and not channel_wise_quantize
    data = inputs.take(*(BYTES if quantized else ["float32"]))
    weight = inputs.take("int8" if encoded else "float32")
    build.expect_ndim(weight, 2)
    build.expect_shape(weight, [settings["num_hidden"], weight.shape[1]])
    bias = addend = None
    if not settings["no_bias"]:
        bias = inputs.vector(
            settings["num_hidden"], *(["int8", "int32"] if encoded else ["float32"])
        )
    if with_sum:
        addend = inputs.take(*(BYTES if quantized and not enable_float_output else ["float32"]))
    one = expr.const(1, "float32")
    if not quantized:
        inputs.finish()
        x = layer(data, weight, *([] if bias is None else [bias]))
        x = activation(x) if activation else x
        return [x if addend is None else plus_scaled(x, addend, one)]

    unsigned = activation is not None and activation.kind in _UNSIGNED
    output = Output.of(enable_float_output, min_calib_range, max_calib_range, unsigned)
    data_range = inputs.range()
    data_scale = data_range.scale(data.dtype)
    if encoded:
        weight_range = inputs.range()
        bias_range = None if bias is None else inputs.range()
        weights = _stored_weights(weight, weight_range, bias, bias_range, data_scale)
        magnitudes = data_range.magnitude, weight_range.magnitude
        accumulator_range = int8.product_range(*magnitudes, data.dtype == "uint8")
    elif output.dtype == "int32":
        raise Refusal("channel_wise_quantize needs a calibrated range or enable_float_output")
    else:
        scales = channel_scales(weight, bias, data_scale)
        bias = encoded_bias(bias, scales, data_scale)
        weights = _Weights(encoded_weight(weight, scales), bias, scales)
        accumulator_range = None
    addend_range = inputs.range() if with_sum and not enable_float_output else None
    inputs.finish()

    output_scale = output.scale
    if output.calibrated and addend is not None:  # MXNet scales for the type that it overwrites
        output_scale = output.calibrated.scale(addend.dtype)
    x = dense_accumulators(data, weights.codes, settings["num_hidden"], settings["flatten"])
    if output.dtype == "int32":
        target = data_scale * weights.scales[0]
        if bias is not None or activation or with_sum:
            x = int8.scaled_accumulators(x, weights.bias, None, axis=-1)
    else:
        # An activation needs real values, so the output's scale comes after it.
        target = one if activation else output_scale
        rescales = build.elementwise(lambda scale: target / data_scale / scale, weights.scales)
        x = int8.scaled_accumulators(x, weights.bias, rescales, axis=-1)
    if activation:
        x = times(activation(x), output_scale)
    if addend is not None:
        ratio = int8.scalar(target / addend_range.scale(addend.dtype)) if addend_range else one
        x = output.overwriting(plus_scaled(x, addend, ratio), addend)
    return output.results(x, accumulator_range)
