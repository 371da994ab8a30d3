"""int8 and uint8 quantisation, as MXNet's released oneDNN builds compute it.

The scale is symmetric for both types: half a step over the largest code, per largest magnitude.
"""

from __future__ import annotations

from typing import Literal

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import converter

_SPAN = {"int8": 127.5, "uint8": 255.5}


def _magnitude(lo: Expr, hi: Expr) -> Expr:
    return expr.maximum(call("fabs", lo), call("fabs", hi))


@converter("_contrib_quantize_v2", "_npx_contrib_quantize_v2")
def quantize(
    data: Tensor,
    *,
    out_type: Literal["int8", "uint8", "auto"] = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    calibrated = min_calib_range is not None and max_calib_range is not None
    given = [build.full([1], limit or 0, "float32") for limit in (min_calib_range, max_calib_range)]
    if data.dtype in _SPAN:
        ends = (-_SPAN["int8"] if data.dtype == "int8" else 0, _SPAN[data.dtype])
        return [data, *(given if calibrated else (build.full([1], x, "float32") for x in ends))]
    if data.dtype != "float32":
        raise Refusal(f"the data must be float32, int8 or uint8, not {data.dtype}")

    def extreme(kind: ReduceKind) -> Tensor:
        return build.compute([1], lambda _: build.over(kind, data.shape, data.__getitem__))

    lo, hi = given if calibrated else (extreme("min"), extreme("max"))
    unsigned = out_type == "uint8" or (
        out_type == "auto" and calibrated and (min_calib_range or 0) >= 0
    )
    dtype = "uint8" if unsigned else "int8"
    least, most = expr.exact_range(dtype)
    magnitude = build.elementwise(_magnitude, lo, hi)

    def code(x: Expr) -> Expr:
        rounded = call("nearbyint", x * (_SPAN[dtype] / magnitude[0]))
        return cast(expr.minimum(expr.maximum(rounded, least), most), dtype)

    limits = [lo, hi] if unsigned else [build.elementwise(lambda x: -x, magnitude), magnitude]
    return [build.elementwise(code, data), *limits]


@converter("_contrib_dequantize")
def dequantize(
    data: Tensor, lo: Tensor, hi: Tensor, *, out_type: Literal["float32"] = "float32"
) -> Tensor:
    if data.dtype not in _SPAN:
        raise Refusal(f"the data must be int8 or uint8, not {data.dtype}")
    step = _magnitude(build.reshape(lo, [1])[0], build.reshape(hi, [1])[0]) / _SPAN[data.dtype]
    return build.elementwise(lambda x: cast(x, "float32") * step, data)
