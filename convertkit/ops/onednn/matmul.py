"""oneDNN's products of two activations: a batched product, and the two halves of self-attention.

The releases give self-attention different layouts, though 2.0 also answers to the old names:

    MXNet 1.x   [length, batch, heads * 3 * width]   scores are divided by sqrt(width)
    MXNet 2.0   [batch, length, 3 * heads * width]   scores are not divided
"""

from __future__ import annotations

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import int8
from convertkit.ops.common.int8 import BYTES, Inputs, Output
from convertkit.ops.linalg.dot import batch_dot as plain_batch_dot
from convertkit.ops.onednn._scaling import times
from convertkit.ops.registry import Context, at_least, converter

_QUERIES, _KEYS, _VALUES = range(3)


def _heads(projections: Tensor, part: int, heads: int, mxnet_1: bool) -> Tensor:
    """The queries, keys or values, as [batch, heads, length, width]. Codes become int32."""
    build.expect_ndim(projections, 3)
    first, second, size = projections.shape
    width = size // (3 * heads)
    same_size(3 * heads * width, size)
    if mxnet_1:
        split = build.reshape(projections, [first, second, heads, 3, width])
        ordered = build.transpose(split, [3, 1, 2, 0, 4])
    else:
        split = build.reshape(projections, [first, second, 3, heads, width])
        ordered = build.transpose(split, [2, 0, 3, 1, 4])
    return _operand(build.row(ordered, part))


def _operand(x: Tensor) -> Tensor:
    return x if x.dtype == "float32" else int8.as_int32(x)


def _scaled(products: Tensor, scale: Expr, output: Output) -> Tensor:
    """The products times `scale`. An int32 result is the accumulators themselves, unscaled."""
    if output.dtype == "int32":
        return products
    return times(build.cast(products, "float32"), int8.scalar(scale))


def _written_by_mxnet_1(old_name: bool, context: Context) -> bool:
    """Early builds of 2.0 wrote the old names too, but with NumPy's shapes and no subgraph."""
    return old_name and (bool(context.subgraphs) or not context.numpy_shapes)


def _register(prefix: str, old_name: bool) -> None:
    @converter(f"{prefix}_selfatt_qk", check=at_least(1, "heads"))
    def scores(
        *tensors: Tensor,
        context: Context,
        heads: int,
        quantized: bool = False,
        enable_float_output: bool = False,
        min_calib_range: float | None = None,
        max_calib_range: float | None = None,
    ) -> list[Tensor]:
        inputs, mxnet_1 = Inputs(tensors), _written_by_mxnet_1(old_name, context)
        projections = inputs.take("int8" if quantized else "float32")
        span = inputs.range() if quantized else None
        inputs.finish()
        queries, keys = (_heads(projections, part, heads, mxnet_1) for part in (_QUERIES, _KEYS))
        batch, _, length, width = queries.shape
        products = plain_batch_dot(queries, keys, transpose_b=True)
        output, scale = Output("float32", None), expr.const(1, "float32")
        if span:
            output = Output.of(enable_float_output, min_calib_range, max_calib_range)
            if output.dtype == "int32":
                raise Refusal(
                    "MXNet gives uncalibrated int32 scores the range 0, so they carry nothing. "
                    "Quantise the model with calibration"
                )
            scale = output.scale / (span.scale("int8") * span.scale("int8"))
        if mxnet_1:
            products = build.reshape(products, [batch * heads, length, length])
            root = call("sqrt", expr.number(width, "float64"))
            scale = cast(cast(scale, "float64") / root, "float32")
        return output.results(_scaled(products, scale, output), None)

    @converter(f"{prefix}_selfatt_valatt", check=at_least(1, "heads"))
    def attended(
        *tensors: Tensor,
        context: Context,
        heads: int,
        quantized: bool = False,
        enable_float_output: bool = False,
        min_calib_range: float | None = None,
        max_calib_range: float | None = None,
    ) -> list[Tensor]:
        inputs, mxnet_1 = Inputs(tensors), _written_by_mxnet_1(old_name, context)
        operands = [inputs.take(*(BYTES if quantized else ["float32"])) for _ in range(2)]
        spans = [inputs.range() for _ in operands if quantized]
        inputs.finish()
        projections, weights = operands if mxnet_1 else operands[::-1]
        values = _heads(projections, _VALUES, heads, mxnet_1)
        batch, _, length, width = values.shape
        square = [batch, heads, length, length]
        build.expect_shape(weights, [batch * heads, length, length] if mxnet_1 else square)
        products = plain_batch_dot(_operand(build.reshape(weights, square)), values)
        products = build.transpose(products, [2, 0, 1, 3] if mxnet_1 else [0, 2, 1, 3])
        products = build.reshape(products, [*products.shape[:2], heads * width])
        if not quantized:
            return [products]
        int8.expect_dtype(projections, "int8")
        output = Output.of(enable_float_output, min_calib_range, max_calib_range)
        first, second = (span.scale(x.dtype) for span, x in zip(spans, operands, strict=True))
        product_range = int8.product_range(spans[0].magnitude, spans[1].magnitude, unsigned=mxnet_1)
        return output.results(
            _scaled(products, output.scale / (first * second), output), product_range
        )


_register("_sg_mkldnn", old_name=True)
_register("_sg_onednn", old_name=False)


@converter("_sg_onednn_batch_dot", ignore=["forward_stype"])
def batch_dot(
    *tensors: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    quantized: bool = False,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    inputs = Inputs(tensors)
    a, b = (inputs.take(*(BYTES if quantized else ["float32"])) for _ in range(2))
    spans = [inputs.range() for _ in range(2) if quantized]
    inputs.finish()
    products = plain_batch_dot(
        _operand(a), _operand(b), transpose_a=transpose_a, transpose_b=transpose_b
    )
    if not quantized:
        return [products]
    output = Output.of(enable_float_output, min_calib_range, max_calib_range)
    a_scale, b_scale = spans[0].scale(a.dtype), spans[1].scale(b.dtype)
    if output.calibrated:
        scale = output.scale / a_scale / b_scale
    else:
        scale = int8.dequantizing_factor(a_scale, b_scale)
    product_range = int8.product_range(spans[1].magnitude, spans[0].magnitude, a.dtype == "uint8")
    return output.results(_scaled(products, scale, output), product_range)
