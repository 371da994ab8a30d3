"""oneDNN's fused convolution: BatchNorm, an activation, a sum, and an activation after the sum.

The export keeps float weights even when it is quantised. They are folded with the BatchNorm, and
then encoded with a scale for each channel.
"""

from __future__ import annotations

from dataclasses import dataclass

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import int8
from convertkit.ops.common.int8 import BYTES, Inputs, Output, Range
from convertkit.ops.nn.convolution import convolution
from convertkit.ops.onednn._scaling import (
    channel_magnitudes,
    channel_scales,
    encoded_bias,
    encoded_weight,
    plus_scaled,
    times,
)
from convertkit.ops.onednn._subgraph import SUMS, Layer, Layers
from convertkit.ops.quantized.nn import convolution_accumulators
from convertkit.ops.registry import Attributes, Context, converter

_ACTIVATIONS = ("Activation", "LeakyReLU", "clip")
_GEOMETRY = ("kernel", "num_filter", "stride", "dilate", "pad", "num_group")


@dataclass(frozen=True)
class _Block:
    data: Tensor
    weight: Tensor
    bias: Tensor | None
    geometry: Attributes
    before_sum: Layer | None
    addend: Tensor | None
    after_sum: Layer | None

    @property
    def unsigned(self) -> bool:
        """Whether MXNet takes the last layer's results for non-negative."""
        last = self.before_sum if self.addend is None else self.after_sum
        if last is None:
            return False
        if last.kind == "leaky":
            return bool(last.settings["slope"] == 0)
        return last.kind in ("relu", "sigmoid", "softrelu", "clip")


def _folded(
    weight: Tensor, bias: Tensor | None, norm: Attributes, inputs: Inputs, channels: int
) -> tuple[Tensor, Tensor]:
    """The weight and bias of a convolution that includes the BatchNorm after it."""
    if norm["axis"] != 1:
        raise Refusal("oneDNN can fuse only a BatchNorm over axis 1")
    gamma, beta, mean, variance = (inputs.vector(channels, "float32") for _ in range(4))

    def factor(g: Expr, v: Expr) -> Expr:
        deviation = call("sqrt", cast(v, "float64") + norm["eps"])
        return cast((1 if norm["fix_gamma"] else cast(g, "float64")) / deviation, "float32")

    factors = build.elementwise(factor, gamma, variance)
    offsets = build.elementwise(
        lambda b, f, x, m: b + int8.unfused_product(f, x - m),
        beta,
        factors,
        build.full([channels], 0, "float32") if bias is None else bias,
        mean,
    )
    return build.compute(weight.shape, lambda at: weight[at] * factors[at[0]]), offsets


def _in_floats(block: _Block) -> Tensor:
    bias = block.bias
    x = convolution(block.data, block.weight, bias, no_bias=bias is None, **block.geometry)
    if block.before_sum:
        x = block.before_sum(x)
    if block.addend is not None:
        x = plus_scaled(x, block.addend, expr.const(1, "float32"))
    return block.after_sum(x) if block.after_sum else x


def _in_int8(
    block: _Block, data_range: Range, addend_range: Range | None, output: Output, mxnet_1: bool
) -> list[Tensor]:
    activation = block.before_sum
    if activation and activation.kind == "clip":
        if block.addend is not None:
            raise Refusal("oneDNN cannot fuse a clip before a quantised sum")
        if mxnet_1:  # it leaves the clipping to the saturation of the codes
            activation = None
    data_scale, output_scale = data_range.scale(block.data.dtype), output.scale
    magnitudes = channel_magnitudes(block.weight)
    largest = channel_magnitudes(build.reshape(magnitudes, [1, magnitudes.count]))[0]
    if output.dtype == "int32":  # the result has one range, so all channels share a scale
        shared = int8.scalar(int8.scale_for("int8", largest))
        weight_scales = build.view(magnitudes.shape, lambda _: shared)
    else:
        weight_scales = channel_scales(block.weight, block.bias, data_scale)

    def rescale(weight_scale: Expr) -> Expr:
        if mxnet_1:  # 1.x applies the activation to codes, and 2.0 to real values
            return output_scale / data_scale / weight_scale
        factor_to_real = int8.dequantizing_factor(data_scale, weight_scale)
        return factor_to_real if activation else factor_to_real * output_scale

    # With groups, MXNet encodes all the weights of group g with the scale of channel g.
    groups = block.geometry["num_group"]
    run = max(block.geometry["num_filter"] // groups, 1) if groups > 1 else 1
    weight = encoded_weight(block.weight, weight_scales, run)
    bias = encoded_bias(block.bias, weight_scales, data_scale)
    accumulators = convolution_accumulators(block.data, weight, **block.geometry)
    scales = None if output.dtype == "int32" else build.elementwise(rescale, weight_scales)
    x = int8.scaled_accumulators(accumulators, bias, scales, axis=1)
    if activation:
        x = activation(x) if mxnet_1 else times(activation(x), output_scale)
    if block.addend is not None and addend_range:
        target = data_scale * weight_scales[0] if output.dtype == "int32" else output_scale
        ratio = int8.scalar(target / addend_range.scale(block.addend.dtype))
        x = plus_scaled(x, block.addend, ratio)
        x = output.overwriting(block.after_sum(x) if block.after_sum else x, block.addend)
    unsigned = block.data.dtype == "uint8"
    return output.results(x, int8.product_range(largest, data_range.magnitude, unsigned))


def _register(name: str, mxnet_1: bool) -> None:
    @converter(name)
    def fused_convolution(
        *tensors: Tensor,
        context: Context,
        with_bn: bool = False,
        with_act: bool = False,
        with_sum: bool = False,
        with_postsum_act: bool = False,
        with_relu: bool = False,  # these two are the names before MXNet 1.5
        with_postsum_relu: bool = False,
        dedup_sum: bool = False,
        quantized: bool = False,
        enable_float_output: bool = False,
        min_calib_range: float | None = None,
        max_calib_range: float | None = None,
    ) -> list[Tensor]:
        layers, inputs = Layers(context), Inputs(tensors)
        settings = layers.take("Convolution").settings
        if (settings["layout"] or "").endswith("C"):
            raise Refusal("oneDNN's fused convolution needs the channels first")
        kinds, channels = BYTES if quantized else ("float32",), settings["num_filter"]
        data, weight = inputs.take(*kinds), inputs.take("float32")
        build.expect_shape(weight, [channels, *weight.shape[1:]])
        bias = None if settings["no_bias"] else inputs.vector(channels, "float32")
        if with_bn:
            norm = layers.take("BatchNorm").settings
            weight, bias = _folded(weight, bias, norm, inputs, channels)
        before_sum = layers.take(*_ACTIVATIONS) if with_act or with_relu else None
        addend = after_sum = None
        if with_sum:
            layers.take(*SUMS)
            addend = data if dedup_sum else inputs.take(*kinds)
            if with_postsum_act or with_postsum_relu:
                after_sum = layers.take(*_ACTIVATIONS)
        layers.finish()
        geometry = {key: settings[key] for key in _GEOMETRY}
        block = _Block(data, weight, bias, geometry, before_sum, addend, after_sum)
        if not quantized:
            inputs.finish()
            return [_in_floats(block)]
        data_range = inputs.range()
        addend_range = (data_range if dedup_sum else inputs.range()) if with_sum else None
        inputs.finish()
        output = Output.of(enable_float_output, min_calib_range, max_calib_range, block.unsigned)
        # Only 2.0 has a float output, and its early builds still wrote the old name.
        as_mxnet_1 = mxnet_1 and not enable_float_output
        return _in_int8(block, data_range, addend_range, output, as_mxnet_1)


_register("_sg_mkldnn_conv", mxnet_1=True)
_register("_sg_onednn_conv", mxnet_1=False)
