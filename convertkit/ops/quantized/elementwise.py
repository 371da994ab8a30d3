"""Quantised addition and multiplication, as MXNet's oneDNN builds compute them."""

from __future__ import annotations

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, cast
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import int8
from convertkit.ops.common.int8 import BYTES, SPAN, Inputs, Output, Range, scalar, unfused_product
from convertkit.ops.quantized._shared import both_names
from convertkit.ops.registry import converter

_LARGEST_CODE = 2**31 - 1


@converter(*both_names("elemwise_add"))
def add(
    *tensors: Tensor, min_calib_range: float | None = None, max_calib_range: float | None = None
) -> list[Tensor]:
    inputs = Inputs(tensors)
    terms = [inputs.take(*BYTES), inputs.take(*BYTES)]
    magnitudes = [inputs.range().magnitude for _ in terms]
    inputs.finish()
    build.expect_shape(terms[1], terms[0].shape)
    mixed = terms[0].dtype != terms[1].dtype
    calibrated = int8.calibration(min_calib_range, max_calib_range)
    dtype = "int32" if not calibrated else "int8" if mixed else terms[0].dtype
    span = calibrated or Range.symmetric(magnitudes[0] + magnitudes[1])

    def scaled(term: Tensor, magnitude: Expr) -> tuple[Tensor, Expr]:
        if calibrated:
            scale = (SPAN[dtype] / span.magnitude) / (SPAN[term.dtype] / magnitude)
        else:
            share = cast(magnitude, "float64") * _LARGEST_CODE
            scale = cast(share / cast(span.magnitude * SPAN[term.dtype], "float64"), "float32")
        if mixed and term.dtype == "uint8":  # oneDNN sums one type, so this is rounded first
            return int8.rescaled(term, scalar(scale), "int8"), expr.const(1, "float32")
        return term, scalar(scale)

    (a, a_scale), (b, b_scale) = map(scaled, terms, magnitudes)
    total = build.elementwise(
        lambda x, y: (
            unfused_product(cast(x, "float32"), a_scale)
            + unfused_product(cast(y, "float32"), b_scale)
        ),
        a,
        b,
    )
    return [int8.stored(total, dtype), *span]


@converter(*both_names("elemwise_mul"))
def multiply(
    *tensors: Tensor,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    enable_float_output: bool = False,
) -> list[Tensor]:
    """Calibrated codes are truncated, and wrap around where the other operators saturate."""
    inputs = Inputs(tensors)
    a, b = inputs.take("int8"), inputs.take("int8")
    magnitudes = inputs.range().magnitude, inputs.range().magnitude
    inputs.finish()
    build.expect_shape(b, a.shape)
    output = Output.of(enable_float_output, min_calib_range, max_calib_range)
    result = build.elementwise(lambda x, y: cast(x, "int32") * cast(y, "int32"), a, b)
    a_scale, b_scale = (SPAN["int8"] / magnitude for magnitude in magnitudes)
    if output.calibrated:
        scale = scalar(output.scale / a_scale / b_scale)
        result = build.elementwise(
            lambda x: cast(int8.saturated(cast(x, "float32") * scale, "int32"), "int8"), result
        )
    elif enable_float_output:
        result = int8.rescaled(
            result, scalar(int8.dequantizing_factor(a_scale, b_scale)), "float32"
        )
    return output.results(result, int8.product_range(*magnitudes, unsigned=False))
