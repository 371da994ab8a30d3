"""What oneDNN's fused operators share: the layers in a subgraph, and the form of the result.

MXNet never runs such a subgraph. It reads the layers' settings from it, and takes the node's inputs
by position. MXNet 1.x names the operators `_sg_mkldnn_*`, and 2.0 names them `_sg_onednn_*`.
"""

from __future__ import annotations

from dataclasses import dataclass

from convertkit.graph.nodes import Node
from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops import codes
from convertkit.ops.codes import SPAN_32, Range
from convertkit.ops.registry import CONVERTERS, Attributes, Context

SUMS = ("elemwise_add", "_npi_add")


@dataclass(frozen=True)
class Layer:
    node: Node
    context: Context

    @property
    def settings(self) -> Attributes:
        return CONVERTERS[self.node.op].attributes(self.node)

    @property
    def kind(self) -> str:
        """An activation's `act_type`, or else the operator."""
        return str(self.settings.get("act_type", self.node.op))

    def __call__(self, *inputs: Tensor) -> Tensor:
        return CONVERTERS[self.node.op](self.node, inputs, self.context)[0]


class Layers:
    """The layers of a node's subgraph, to be claimed in order by the flags that announce them."""

    def __init__(self, context: Context) -> None:
        if len(context.subgraphs) != 1:
            raise Refusal("the export lacks the subgraph that holds its layers")
        nodes = context.subgraphs[0].nodes
        self._left = [Layer(node, context) for node in nodes if not node.is_variable]

    def take(self, *operators: str) -> Layer:
        if not self._left or self._left[0].node.op not in operators:
            found = self._left[0].node.op if self._left else "nothing"
            raise Refusal(
                f"its attributes call for {' or '.join(operators)} where its subgraph has {found}"
            )
        layer = self._left.pop(0)
        if layer.kind == "clip" and layer.settings["a_min"] != 0:
            raise Refusal("oneDNN can fuse only a clip whose a_min is 0")
        return layer

    def finish(self) -> None:
        if self._left:
            raise Refusal(f"no attribute calls for the {self._left[0].node.op} in its subgraph")


@dataclass(frozen=True)
class Output:
    """A quantised operator gives floats, calibrated bytes, or else its int32 sums."""

    dtype: str
    calibrated: Range | None

    @staticmethod
    def of(floats: bool, least: float | None, most: float | None, unsigned: bool = False) -> Output:
        calibrated = codes.calibration(least, most)
        if calibrated and floats:
            raise Refusal("it has both enable_float_output and a calibrated range for its output")
        if calibrated:
            return Output("uint8" if unsigned else "int8", calibrated)
        return Output("float32" if floats else "int32", None)

    @property
    def scale(self) -> Expr:
        """Of calibrated bytes. It is 1 for the other forms."""
        return self.calibrated.scale(self.dtype) if self.calibrated else expr.const(1, "float32")

    def over(self, values: Tensor, addend: Tensor) -> Tensor:
        """Bytes overwrite the addend of a fused sum, so they saturate as its type."""
        if not self.calibrated:
            return values
        return build.cast(codes.stored(values, addend.dtype), self.dtype)

    def results(self, values: Tensor, sums_range: Range | None) -> list[Tensor]:
        """The node's outputs, from values that are scaled but not yet rounded."""
        if values.dtype != self.dtype:
            values = codes.stored(values, self.dtype)
        span = sums_range if self.dtype == "int32" else self.calibrated
        return [values, *(span or ())]


def channel_magnitudes(weight: Tensor) -> Tensor:
    """The largest magnitude among the weights of each output channel."""
    return build.compute(
        weight.shape[:1],
        lambda at: build.over("max", weight.shape[1:], lambda n: call("fabs", weight[at + n])),
    )


def channel_scales(weight: Tensor, bias: Tensor | None, data_scale: Expr) -> Tensor:
    """A scale for each output channel, lowered where the bias would pass half of int32's range."""
    scales = build.elementwise(lambda x: codes.scale_for("int8", x), channel_magnitudes(weight))
    if bias is None:
        return scales

    def limited(scale: Expr, b: Expr) -> Expr:
        most = SPAN_32 / 2 / call("fabs", b) / data_scale
        return expr.select(most < scale, most, scale)

    return build.elementwise(limited, scales, bias)


def encoded_weight(weight: Tensor, scales: Tensor, run: int = 1) -> Tensor:
    """Float weights as int8. Each `run` of channels takes the next scale."""
    return build.compute(
        weight.shape, lambda at: codes.rounded(weight[at] * scales[at[0] // run], "int8")
    )


def encoded_bias(bias: Tensor | None, scales: Tensor, data_scale: Expr) -> Tensor | None:
    """A float bias as int32, in the units of the sums."""
    if bias is None:
        return None
    return build.elementwise(
        lambda b, scale: codes.rounded(b * (scale * data_scale), "int32"), bias, scales
    )


def scaled_sums(sums: Tensor, bias: Tensor | None, scales: Tensor | None, axis: int) -> Tensor:
    """`(sums + bias) * scales` in float32, with the channels along `axis`."""

    def element(at: Shape) -> Expr:
        total = cast(sums[at], "float32")
        if bias is not None:
            total += cast(bias[at[axis]], "float32")
        return total if scales is None else total * scales[at[axis]]

    return build.compute(sums.shape, element)


def times(values: Tensor, scale: Expr) -> Tensor:
    return build.elementwise(lambda x: x * scale, values)


def plus_scaled(values: Tensor, addend: Tensor, scale: Expr) -> Tensor:
    """oneDNN's fused sum, which is one multiply-add."""
    build.expect_shape(addend, values.shape)
    return build.elementwise(lambda x, y: cast(y, "float32") * scale + x, values, addend)
