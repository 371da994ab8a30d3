"""Operators on int8 and uint8 codes.

The weights are small, since oneDNN's 16-bit partial sums saturate on a CPU without VNNI.
"""

import numpy as np

from tests.ops.rows import each, elsewhere, family, real, whole

row = family("quantized")


def signed(*shape, most=127):
    return whole(*shape, dtype="int8", lo=-most, hi=most + 1)


def unsigned(*shape):
    return whole(*shape, dtype="uint8", lo=0, hi=256)


def span(lo, hi):
    return np.float32([lo]), np.float32([hi])


def on_codes(name, *arrays, outputs=3, **attrs):
    row(f"_contrib_quantized_{name}", *arrays, outputs=outputs, **attrs)


S, U = span(-1.7, 1.2), span(0, 2.9)
CALIBRATED = {"min_calib_range": -1.1, "max_calib_range": 2.3}
SUMS = whole(7, 9, lo=-90000, hi=90000), *span(-40000, 40000)

row("_contrib_quantize", real(7, 9), *S, out_type="int8", outputs=3)
row("_contrib_quantize", real(7, 9), *span(-1, 3), outputs=3)
row("_contrib_requantize", *SUMS, outputs=3)
row("_contrib_requantize", *SUMS, **CALIBRATED, outputs=3)
row("_contrib_requantize", *SUMS, out_type="auto", min_calib_range=0, max_calib_range=1, outputs=3)

on_codes("flatten", signed(2, 3, 4), *S)
on_codes("reshape", unsigned(2, 3, 4), *U, shape=(-3, 0))
on_codes("transpose", signed(2, 3, 4), *S, axes=(1, 0, 2))
row("_npx_quantized_reshape", signed(2, 3, 4), *S, newshape=(-2, -5), outputs=3)
row("_npx_quantized_transpose", unsigned(2, 3, 4), *U, axes=(2, 0, 1), outputs=3)
on_codes("embedding", np.float32([[0, 4], [9, 2]]), signed(5, 3), *S, input_dim=5, output_dim=3)
on_codes("act", signed(2, 3, 4, 5), *S, act_type="relu")

WINDOW = {"kernel": (3, 2), "stride": (2, 2), "pad": (1, 1), "pooling_convention": "full"}
on_codes("pooling", signed(2, 3, 6, 4), *S, **WINDOW)
on_codes("pooling", unsigned(2, 3, 6, 4), *U, **WINDOW, pool_type="avg")
on_codes("pooling", signed(2, 3, 6, 4), *S, **WINDOW, pool_type="avg", count_include_pad=False)
on_codes("pooling", unsigned(2, 9, 2, 3), *U, kernel=(1, 1), pool_type="avg", global_pool=True)

on_codes("concat", signed(2, 3, 4), unsigned(2, 5, 4), *S, *U, num_args=2)
on_codes("concat", unsigned(2, 9), unsigned(3, 9), *span(0, 1), *U, num_args=2, dim=0)

STATISTICS = real(3) / 4, real(3) / 4, real(3) / 4, real(3, lo=0.5, hi=2)
on_codes("batch_norm", signed(2, 3, 4, 5), *STATISTICS, *S, **CALIBRATED, eps=0.1)
on_codes("batch_norm", unsigned(2, 3, 4, 5), *STATISTICS, *U, **CALIBRATED, fix_gamma=False)

on_codes("elemwise_add", signed(7, 9), signed(7, 9), *S, *U)
on_codes("elemwise_add", unsigned(7, 9), signed(7, 9), *U, *S)
on_codes("elemwise_add", unsigned(7, 9), unsigned(7, 9), *span(0, 1), *U, **CALIBRATED)
on_codes("elemwise_add", signed(7, 9), unsigned(7, 9), *S, *U, **CALIBRATED)
FACTORS = signed(7, 9), signed(7, 9), *S, *U
on_codes("elemwise_mul", *FACTORS)
on_codes("elemwise_mul", *FACTORS, **CALIBRATED)
on_codes("elemwise_mul", *FACTORS, enable_float_output=True, outputs=1)

WEIGHT, KERNELS = signed(5, 12, most=60), signed(4, 2, 3, 2, most=30) * 2
on_codes("fully_connected", unsigned(2, 3, 4), WEIGHT, signed(5), *U, *S, *S, num_hidden=5)
on_codes(
    "fully_connected", signed(2, 3, 12), WEIGHT, *S, *S, num_hidden=5, no_bias=True, flatten=False
)
FILTERS = {"kernel": (3, 2), "num_filter": 4}
on_codes("conv", unsigned(2, 2, 5, 6), KERNELS, signed(4), *U, *S, *S, **FILTERS, pad=(1, 0))
on_codes("conv", signed(2, 2, 5, 6), KERNELS, *S, *S, **FILTERS, no_bias=True, stride=(1, 2))

row("_contrib_intgemm_maxabsolute", real(3, 7))
row("_contrib_intgemm_prepare_data", real(3, 7), np.float32([2.5]))

elsewhere(
    each("_contrib_intgemm_{}", "fully_connected prepare_weight take_weight"), "test_fused.py"
)
elsewhere("ring_buffer _contrib_quantized_ring_buffer", "test_fused.py")
for prefix in ("_sg_mkldnn_", "_sg_onednn_"):
    elsewhere(
        each(prefix + "{}", "conv fully_connected selfatt_qk selfatt_valatt"), "test_fused.py"
    )
elsewhere("_sg_onednn_batch_dot", "test_fused.py")
