"""Quantised layers, as MXNet's oneDNN builds compute them."""

from __future__ import annotations

import functools
from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import int8
from convertkit.ops.common.int8 import (
    BYTES,
    SPAN,
    Inputs,
    Range,
    expect_dtype,
    scalar,
    unfused_product,
)
from convertkit.ops.common.shapes import window_positions
from convertkit.ops.nn.fully_connected import fully_connected as plain_fully_connected
from convertkit.ops.nn.pooling import check_pooling_window, pooling
from convertkit.ops.quantized._shared import both_names, in_same_range
from convertkit.ops.registry import at_least, converter
from convertkit.ops.tensor.pad import padded
from convertkit.ops.tensor.reshape import flatten as plain_flatten


def dense_accumulators(data: Tensor, weight: Tensor, num_hidden: int, flatten: bool) -> Tensor:
    """The int32 accumulators of a fully connected layer on codes."""
    rows = int8.as_int32(plain_flatten(data) if flatten else data)
    return plain_fully_connected(
        rows, int8.as_int32(weight), num_hidden=num_hidden, no_bias=True, flatten=False
    )


def convolution_accumulators(
    data: Tensor,
    weight: Tensor,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints,
    dilate: Ints,
    pad: Ints,
    num_group: int,
) -> Tensor:
    """The int32 accumulators of a convolution on codes, with the channels first."""
    build.expect_ndim(data, 3, 4, 5)
    rank = data.ndim - 2
    stride, dilate, pad = stride or (1,) * rank, dilate or (1,) * rank, pad or (0,) * rank
    if any(len(values) != rank for values in (kernel, stride, dilate, pad)):
        raise Refusal(
            f"kernel, stride, dilate and pad need a value for each spatial axis of {data}"
        )
    inner, outer = data.shape[1] // num_group, num_filter // num_group
    same_size(inner * num_group, data.shape[1])
    same_size(outer * num_group, num_filter)
    build.expect_shape(weight, [num_filter, inner, *kernel])
    data = int8.as_int32(padded(data, [(p, p) for p in (0, 0, *pad)], "constant", 0))
    geometry = zip(data.shape[2:], kernel, dilate, stride, strict=True)
    space = [window_positions(size, (k - 1) * d + 1, s) for size, k, d, s in geometry]

    def term(at: Shape, tap: Shape) -> Expr:
        where = (o * s + t * d for o, s, t, d in zip(at[2:], stride, tap[1:], dilate, strict=True))
        x = data[at[0], at[1] // outer * inner + tap[0], *where]
        return x * cast(weight[at[1], *tap], "int32")

    return build.compute(
        [data.shape[0], num_filter, *space],
        lambda at: build.over("sum", [inner, *kernel], lambda tap: term(at, tap)),
    )


@converter(*both_names("act"))
def activation(data: Tensor, lo: Tensor, hi: Tensor, *, act_type: Literal["relu"]) -> list[Tensor]:
    return in_same_range(build.elementwise(lambda x: expr.maximum(x, 0), data), lo, hi)


@converter(*both_names("pooling"), ignore=["cudnn_off", "p_value"], check=check_pooling_window)
def pool(
    data: Tensor,
    lo: Tensor,
    hi: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    count_include_pad: bool | None = None,
    layout: Literal["NCW", "NCHW", "NCDHW"] | None = None,
    output_size: Literal["None"] = "None",
) -> list[Tensor]:
    """An average that counts the padding divides by the whole window, even past the padding."""
    expect_dtype(data, *BYTES)
    over_windows = functools.partial(
        pooling,
        kernel=kernel,
        global_pool=global_pool,
        pooling_convention=pooling_convention,
        stride=stride,
        pad=pad,
    )
    total = over_windows(
        build.cast(data, "float32"), pool_type="max" if pool_type == "max" else "sum"
    )
    if pool_type == "avg":
        if global_pool or count_include_pad is not False:
            size = dims.product(data.shape[2:] if global_pool else kernel)
            counts = build.view([1], lambda _: expr.number(size, "float32"))
        else:
            counts = over_windows(
                build.full([1, 1, *data.shape[2:]], 1, "float32"), pool_type="sum"
            )
        total = build.elementwise(lambda x, count: x * (1 / count), total, counts)
    return in_same_range(int8.stored(total, data.dtype), lo, hi)


@converter(
    "_contrib_quantized_batch_norm",
    ignore="momentum fix_gamma use_global_stats output_mean_var cudnn_off".split(),
)
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    lo: Tensor,
    hi: Tensor,
    *,
    min_calib_range: float,
    max_calib_range: float,
    eps: float = 1e-3,
    axis: Literal[1] = 1,
) -> list[Tensor]:
    """MXNet uses `gamma` whatever `fix_gamma` says.

    It folds the statistics itself, and then has oneDNN normalise with a variance of 1, so `eps`
    counts twice.
    """
    expect_dtype(data, *BYTES)
    channels = data.shape[build.axis_of(axis, data.ndim)]
    for vector in (gamma, beta, mean, variance):
        expect_dtype(vector, "float32")
        build.expect_shape(vector, [channels])
    if data.dtype == "uint8":
        data = int8.rescaled(data, expr.const(SPAN["int8"], "float32") / SPAN["uint8"], "int8")
    span = Range.fixed(min_calib_range, max_calib_range)
    source, target = Range.of(lo, hi).magnitude, span.magnitude
    inverse = build.elementwise(
        lambda v: cast(1 / call("sqrt", cast(v, "float64") + eps), "float32"), variance
    )
    second_deviation = call("sqrt", expr.const(eps, "float32") + 1)
    scale = build.elementwise(
        lambda g, i: g * i * source / target / second_deviation, gamma, inverse
    )
    shift = build.elementwise(
        lambda b, m, g, i: (b - unfused_product(m * g, i)) * SPAN["int8"] / target,
        beta,
        mean,
        gamma,
        inverse,
    )
    result = build.compute(
        data.shape, lambda at: cast(data[at], "float32") * scale[at[1]] + shift[at[1]]
    )
    return [int8.stored(result, "int8"), *span]


def _layer_inputs(
    tensors: tuple[Tensor, ...], no_bias: bool, channels: int
) -> tuple[Tensor, Tensor, Tensor | None, list[Expr]]:
    """The data, the weight and the bias, and the magnitudes of those that are there."""
    inputs = Inputs(tensors)
    data, weight = inputs.take(*BYTES), inputs.take("int8")
    bias = None if no_bias else inputs.vector(channels, "int8")
    magnitudes = [inputs.range().magnitude for _ in range(2 if no_bias else 3)]
    inputs.finish()
    return data, weight, bias, magnitudes


@converter(*both_names("fully_connected"), check=at_least(1, "num_hidden"))
def fully_connected(
    *tensors: Tensor, num_hidden: int, no_bias: bool = False, flatten: bool = True
) -> list[Tensor]:
    data, weight, bias, magnitudes = _layer_inputs(tensors, no_bias, num_hidden)
    accumulators = dense_accumulators(data, weight, num_hidden, flatten)
    if bias is not None:
        scale = (SPAN[data.dtype] / magnitudes[0]) * (SPAN["int8"] / magnitudes[1])
        factor = scalar(scale * magnitudes[2] / SPAN["int8"])
        bias = build.elementwise(
            lambda b: int8.saturated(cast(b, "float32") * factor, "int32"), bias
        )
        accumulators = int8.stored(
            int8.scaled_accumulators(accumulators, bias, None, axis=-1), "int32"
        )
    return [accumulators, *int8.product_range(magnitudes[0], magnitudes[1], data.dtype == "uint8")]


@converter(
    *both_names("conv"),
    ignore=["workspace", "cudnn_tune", "cudnn_off"],
    check=at_least(1, "kernel", "stride", "dilate", "num_filter", "num_group"),
)
def convolution(
    *tensors: Tensor,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCW", "NCHW", "NCDHW"] | None = None,
) -> list[Tensor]:
    """On a CPU, MXNet adds the bias's codes unscaled, and gives the range of signed data."""
    data, weight, bias, magnitudes = _layer_inputs(tensors, no_bias, num_filter)
    accumulators = convolution_accumulators(
        data,
        weight,
        kernel=kernel,
        num_filter=num_filter,
        stride=stride,
        dilate=dilate,
        pad=pad,
        num_group=num_group,
    )
    result = int8.stored(int8.scaled_accumulators(accumulators, bias, None, axis=1), "int32")
    return [result, *int8.product_range(magnitudes[0], magnitudes[1], unsigned=False)]
