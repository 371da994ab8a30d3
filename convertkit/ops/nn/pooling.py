"""Pooling in one to three dimensions, and adaptive average pooling."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, cast, number
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import EXACT_IN_FLOAT32
from convertkit.ops.nn._windows import Layout, channels_first, in_layout, per_axis
from convertkit.ops.registry import Attributes, at_least, converter
from convertkit.ops.tensor.pad import padded


def check_pooling_window(values: Attributes) -> None:
    at_least(1, "stride", *([] if values["global_pool"] else ["kernel"]))(values)
    at_least(0, "pad")(values)


def _check_pooling(values: Attributes) -> None:
    check_pooling_window(values)
    if values["pool_type"] == "lp" and values["p_value"] not in (1, 2, 3):
        raise Refusal(f"pool_type='lp' with p_value={values['p_value']} is not supported")


@converter("Pooling", "_npx_pooling", ignore=["cudnn_off"], check=_check_pooling)
def pooling(
    data: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
    output_size: Literal["None"] = "None",
) -> Tensor:
    data = channels_first(data, layout)
    sizes, wide = data.shape[2:], dtypes.accumulator(dtypes.floating(data))
    if global_pool:
        kernel, stride, pad, pooling_convention = (), (), (), "valid"
    if pooling_convention == "same":
        if len(sizes) != 1 or any(pad):
            raise Refusal("MXNet has pooling_convention='same' only in one dimension, with no pad")
        pad = ()  # MXNet wants three zeros
    reach: Shape = sizes if global_pool else per_axis(data, kernel, 1)
    stride, pad = per_axis(data, stride, 1), per_axis(data, pad, 0)
    space = []
    for size, k, s, p in zip(sizes, reach, stride, pad, strict=True):
        require(size + 2 * p - k, f"the window of {k} must fit into the padded size {size + 2 * p}")
        overhang = {"valid": 0, "full": s - 1, "same": k - 1}[pooling_convention]  # at the end only
        space.append((size + 2 * p + overhang - k) // s + 1)
    kind: ReduceKind = "max" if pool_type == "max" else "sum"
    power = p_value if pool_type == "lp" else 1

    def element(at: Shape) -> Expr:
        starts = [o * s - p for o, s, p in zip(at[2:], stride, pad, strict=True)]

        def term(tap: Shape) -> Expr:
            where = [start + t for start, t in zip(starts, tap, strict=True)]
            inside = expr.const(True, "bool")
            if any(pad) or pooling_convention != "valid":
                for index, size in zip(where, sizes, strict=True):
                    inside &= expr.below(-1, index) & expr.below(index, size)
            x = cast(data[*at[:2], *where], wide)
            return expr.branch(
                inside,
                math.prod([x] * ((power or 1) - 1), start=x),
                float(np.finfo(data.dtype).min) if kind == "max" else 0,
            )

        total = build.over(kind, reach, term)
        if pool_type == "avg":
            margins = pad if count_include_pad in (None, True) else (0,) * len(pad)
            covered = dims.product(
                dims.minimum(start + k, size + p) - dims.maximum(start, -p)
                for start, k, size, p in zip(starts, reach, sizes, margins, strict=True)
            )
            total = total / expr.number(covered, wide)
        root = {2: "sqrt", 3: "cbrt"}.get(power or 1)
        return cast(expr.call(root, total) if root else total, data.dtype)

    return in_layout(build.compute([*data.shape[:2], *space], element), layout)


@converter("Pooling_v1", check=check_pooling_window)
def old_pooling(
    data: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
) -> Tensor:
    """Pads with zeros, which count in a maximum. An average divides by the whole window."""
    if global_pool:
        return pooling(data, pool_type=pool_type, global_pool=True)
    build.expect_ndim(data, 3, 4, 5)
    total = pooling(
        padded(data, [(p, p) for p in (0, 0, *per_axis(data, pad, 0))], "constant", 0),
        kernel=kernel,
        pool_type="max" if pool_type == "max" else "sum",
        pooling_convention=pooling_convention,
        stride=stride,
    )
    if pool_type != "avg":
        return total
    return build.elementwise(lambda x: x * (1 / math.prod(kernel)), total)


def _longest_bin(size: Dim, bins: int) -> Dim:
    """The most pixels in a bin. Unless `bins` divides `size`, its ends are rounded outwards."""
    if isinstance(size, int) and size % bins == 0:
        return size // bins
    return dims.ceil_div(size, bins) + 1 if bins > 1 else size


# MXNet 2.0 parses this operator's attributes as Pooling's, and reads none but `output_size`.
@converter(
    "_contrib_AdaptiveAvgPooling2D",
    ignore="""kernel pool_type global_pool cudnn_off pooling_convention stride pad p_value
    count_include_pad""".split(),
)
def adaptive_average_pooling(
    data: Tensor, *, output_size: Ints = (), layout: Literal["NCHW"] | None = None
) -> Tensor:
    build.expect_ndim(data, 4)
    wide = dtypes.accumulator(dtypes.floating(data))
    if len(output_size) > 2 or min(output_size, default=1) < 1:
        raise Refusal(f"output_size={output_size} must be one or two positive sizes")
    sizes, counts = data.shape[2:], ((output_size or (1,)) * 2)[:2]
    for size, bins in zip(sizes, counts, strict=True):
        require(size - 1, "the input must not be empty")
        require(EXACT_IN_FLOAT32 - size * bins, f"MXNet misplaces {bins} bins in the size {size}")

    def element(at: Shape) -> Expr:
        axes = list(zip(at[2:], sizes, counts, strict=True))
        starts = [o * size // bins for o, size, bins in axes]
        stops = [dims.ceil_div((o + 1) * size, bins) for o, size, bins in axes]

        def term(tap: Shape) -> Expr:
            y, x = (start + t for start, t in zip(starts, tap, strict=True))
            inside = expr.below(y, stops[0]) & expr.below(x, stops[1])
            return expr.branch(inside, cast(data[*at[:2], y, x], wide), 0)

        total = build.over("sum", list(map(_longest_bin, sizes, counts)), term)
        covered = (stops[0] - starts[0]) * (stops[1] - starts[1])
        return cast(total / number(covered, wide), data.dtype)

    return build.compute([*data.shape[:2], *counts], element)
