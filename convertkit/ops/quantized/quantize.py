"""`quantize`, `requantize` and `dequantize`, as MXNet's released oneDNN builds compute them.

The scale is symmetric for both types: half a step over the largest code, per largest magnitude.
"""

from __future__ import annotations

from typing import Literal

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.int8 import (
    SPAN,
    SPAN_32,
    Range,
    calibration,
    expect_dtype,
    rescaled,
    scalar,
)
from convertkit.ops.registry import converter


def _encoded(data: Tensor, scale: Expr, dtype: str, span: Range) -> list[Tensor]:
    """The codes and their range, which is symmetric for a signed type."""
    codes = rescaled(data, scale, dtype)
    return [codes, *(span if dtype == "uint8" else Range.symmetric(span.magnitude))]


def _output_type(out_type: str, least: float | None, most: float | None) -> str:
    if out_type != "auto":
        return out_type
    return "uint8" if least is not None and most is not None and least >= 0 else "int8"


@converter("_contrib_quantize_v2", "_npx_contrib_quantize_v2")
def quantize(
    data: Tensor,
    *,
    out_type: Literal["int8", "uint8", "auto"] = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    calibrated = calibration(min_calib_range, max_calib_range)
    if data.dtype in SPAN:
        ends = (-SPAN["int8"] if data.dtype == "int8" else 0, SPAN[data.dtype])
        return [data, *(calibrated or Range.fixed(*ends))]
    if data.dtype != "float32":
        raise Refusal(f"the data must be float32, int8 or uint8, not {data.dtype}")

    def extreme(kind: ReduceKind) -> Tensor:
        return build.compute([1], lambda _: build.over(kind, data.shape, data.__getitem__))

    span = calibrated or Range(extreme("min"), extreme("max"))
    dtype = _output_type(out_type, min_calib_range, max_calib_range)
    return _encoded(data, scalar(SPAN[dtype] / span.magnitude), dtype, span)


@converter("_contrib_quantize", "_npx_contrib_quantize")
def quantize_to_range(
    data: Tensor, lo: Tensor, hi: Tensor, *, out_type: Literal["int8", "uint8"] = "uint8"
) -> list[Tensor]:
    """Unlike its successor, this maps the largest magnitude to the largest code itself."""
    expect_dtype(data, "float32")
    span = Range.of(lo, hi)
    return _encoded(data, scalar(expr.exact_range(out_type)[1] / span.magnitude), out_type, span)


@converter("_contrib_requantize", "_npx_requantize")
def requantize(
    data: Tensor,
    lo: Tensor,
    hi: Tensor,
    *,
    out_type: Literal["int8", "uint8", "auto"] = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    """Narrows int32 codes. Without a calibrated range, it takes that of the codes themselves."""
    expect_dtype(data, "int32")
    source = Range.of(lo, hi).magnitude
    if calibrated := calibration(min_calib_range, max_calib_range):
        target = calibrated.magnitude
    else:
        peak = build.over("max", data.shape, lambda at: call("fabs", cast(data[at], "float32")))
        target = scalar(scalar(peak) * source / SPAN_32)
    dtype = _output_type(out_type, min_calib_range, max_calib_range)
    scale = scalar((source / SPAN_32) * (expr.exact_range(dtype)[1] / target))
    span = Range(build.full([1], 0, "float32"), build.compute([1], lambda _: target))
    return _encoded(data, scale, dtype, span)


@converter("_contrib_dequantize")
def dequantize(
    data: Tensor, lo: Tensor, hi: Tensor, *, out_type: Literal["float32"] = "float32"
) -> Tensor:
    if data.dtype not in SPAN:
        raise Refusal(f"the data must be int8 or uint8, not {data.dtype}")
    unit = Range.of(lo, hi).magnitude / SPAN[data.dtype]
    return build.elementwise(lambda x: cast(x, "float32") * unit, data)
