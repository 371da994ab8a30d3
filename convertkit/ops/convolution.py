"""Sliding windows in one to three dimensions: convolution, its transpose, and pooling."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import Refusal, require, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.linalg import optional_bias
from convertkit.ops.registry import Attributes, at_least, converter
from convertkit.ops.slicing import padded

Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]
_HINTS = ["workspace", "cudnn_tune", "cudnn_off"]


def _channels_first(x: Tensor, layout: str | None) -> Tensor:
    build.expect_ndim(x, 3, 4, 5)
    return build.move_axis(x, x.ndim - 1, 1) if layout and layout.endswith("C") else x


def _in_layout(x: Tensor, layout: str | None) -> Tensor:
    return build.move_axis(x, 1, x.ndim - 1) if layout and layout.endswith("C") else x


def _per_axis(data: Tensor, values: Ints, default: int) -> Ints:
    if values and len(values) != data.ndim - 2:
        raise Refusal(f"{values} must have one value for each spatial axis of {data}")
    return values or (default,) * (data.ndim - 2)


def _positions(size: Dim, reach: int, stride: int) -> Dim:
    require(size - reach, f"the window of {reach} must fit into the padded size {size}")
    return (size - reach) // stride + 1


def _with_bias(total: Tensor, bias: Tensor | None, dtype: str) -> Tensor:
    if bias is None:
        return build.cast(total, dtype)
    return build.compute(
        total.shape, lambda at: cast(total[at] + cast(bias[at[1]], total.dtype), dtype)
    )


_POSITIVE = at_least(1, "kernel", "stride", "dilate", "num_filter", "num_group")


@converter("Convolution", "Convolution_v1", "_npx_convolution", ignore=_HINTS, check=_POSITIVE)
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    wide = dtypes.accumulator(dtypes.floating(data, weight))
    data, weight = _channels_first(data, layout), _channels_first(weight, layout)
    kernel, stride, dilate = (_per_axis(data, values, 1) for values in (kernel, stride, dilate))
    inner, outer = data.shape[1] // num_group, num_filter // num_group
    same_size(inner * num_group, data.shape[1])
    build.expect_shape(weight, [outer * num_group, inner, *kernel])
    data = padded(data, [(p, p) for p in (0, 0, *_per_axis(data, pad, 0))], "constant", 0)
    data = build.compute(
        data.shape, data.__getitem__
    )  # stored if transposed: it is read many times
    geometry = zip(data.shape[2:], kernel, dilate, stride, strict=True)
    space = [_positions(size, (k - 1) * d + 1, s) for size, k, d, s in geometry]

    def term(at: Shape, tap: Shape) -> Expr:
        where = (o * s + t * d for o, s, t, d in zip(at[2:], stride, tap[1:], dilate, strict=True))
        x = data[at[0], at[1] // outer * inner + tap[0], *where]
        return cast(x, wide) * cast(weight[at[1], *tap], wide)

    total = build.compute(
        [data.shape[0], num_filter, *space],
        lambda at: build.over("sum", [inner, *kernel], lambda tap: term(at, tap)),
    )
    return _in_layout(
        _with_bias(total, optional_bias(bias, no_bias, num_filter), data.dtype), layout
    )


@converter("Deconvolution", "_npx_deconvolution", ignore=_HINTS, check=_POSITIVE)
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_group: int = 1,
    no_bias: bool = True,
    layout: Layout | None = None,
) -> Tensor:
    wide = dtypes.accumulator(dtypes.floating(data, weight))
    data, weight = _channels_first(data, layout), _channels_first(weight, layout)
    kernel, stride, dilate = (_per_axis(data, values, 1) for values in (kernel, stride, dilate))
    inner, outer = data.shape[1] // num_group, num_filter // num_group
    same_size(inner * num_group, data.shape[1])
    same_size(outer * num_group, num_filter)
    build.expect_shape(weight, [data.shape[1], outer, *kernel])
    geometry = zip(data.shape[2:], kernel, dilate, stride, strict=True)
    whole = [(size - 1) * s + (k - 1) * d + 1 for size, k, d, s in geometry]
    margins: Shape = _per_axis(data, pad, 0)
    space = [n - 2 * p + a for n, p, a in zip(whole, margins, _per_axis(data, adj, 0), strict=True)]
    if any(target_shape):
        space = list(_per_axis(data, target_shape, 0))
        for n, target, margin in zip(whole, space, margins, strict=True):
            for slack in (n - target + 1 - 2 * margin, 2 * margin - (n - target)):
                require(
                    slack, "MXNet's releases disagree on a target_shape that implies another pad"
                )

    def term(at: Shape, tap: Shape) -> Expr:
        channel = at[1] // outer * inner + tap[0]
        lands, where = expr.const(True, "bool"), []
        for n, size in enumerate(data.shape[2:]):
            source, between = dims.divide(
                at[2 + n] + margins[n] - tap[1 + n] * dilate[n], stride[n]
            )
            lands &= expr.below(between, 1) & expr.below(-1, source) & expr.below(source, size)
            where.append(source)
        x = expr.branch(lands, data[at[0], channel, *where], 0)
        return cast(x, wide) * cast(weight[channel, at[1] % outer, *tap[1:]], wide)

    total = build.compute(
        [data.shape[0], num_filter, *space],
        lambda at: build.over("sum", [inner, *kernel], lambda tap: term(at, tap)),
    )
    return _in_layout(
        _with_bias(total, optional_bias(bias, no_bias, num_filter), data.dtype), layout
    )


def _check_pooling(values: Attributes) -> None:
    at_least(1, "stride", *([] if values["global_pool"] else ["kernel"]))(values)
    at_least(0, "pad")(values)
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
    data = _channels_first(data, layout)
    sizes, wide = data.shape[2:], dtypes.accumulator(dtypes.floating(data))
    if global_pool:
        kernel, stride, pad, pooling_convention = (), (), (), "valid"
    if pooling_convention == "same":
        if len(sizes) != 1 or any(pad):
            raise Refusal("MXNet has pooling_convention='same' only in one dimension, with no pad")
        pad = ()  # MXNet wants three zeros
    reach: Shape = sizes if global_pool else _per_axis(data, kernel, 1)
    stride, pad = _per_axis(data, stride, 1), _per_axis(data, pad, 0)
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

    return _in_layout(build.compute([*data.shape[:2], *space], element), layout)


def _check_old_pooling(values: Attributes) -> None:
    _check_pooling(values | {"p_value": None})


@converter("Pooling_v1", check=_check_old_pooling)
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
    """Its padding is zeros, which count in a maximum. An average divides by the whole window."""
    if global_pool:
        return pooling(data, pool_type=pool_type, global_pool=True)
    build.expect_ndim(data, 3, 4, 5)
    total = pooling(
        padded(data, [(p, p) for p in (0, 0, *_per_axis(data, pad, 0))], "constant", 0),
        kernel=kernel,
        pool_type="max" if pool_type == "max" else "sum",
        pooling_convention=pooling_convention,
        stride=stride,
    )
    if pool_type != "avg":
        return total
    return build.elementwise(lambda x: x * (1 / math.prod(kernel)), total)
