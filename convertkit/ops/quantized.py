"""Single operators on int8 and uint8 codes, as MXNet's oneDNN builds compute them."""

from __future__ import annotations

import functools
from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.tensor import Tensor
from convertkit.ops import codes, fused, indexing, shape
from convertkit.ops.codes import BYTES, SPAN, Inputs, Range, expect_dtype, product, scalar
from convertkit.ops.convolution import pooling
from convertkit.ops.fused import Output
from convertkit.ops.registry import Attributes, at_least, converter
from convertkit.ops.shape import reshape as plain_reshape

_LARGEST_CODE = 2**31 - 1


def _names(name: str) -> tuple[str, str]:
    return f"_contrib_quantized_{name}", f"_npx_quantized_{name}"


def _in_same_range(result: Tensor, lo: Tensor, hi: Tensor) -> list[Tensor]:
    expect_dtype(result, *BYTES)
    return [result, *Range.of(lo, hi)]


@converter(*_names("flatten"))
def flatten(data: Tensor, lo: Tensor, hi: Tensor) -> list[Tensor]:
    return _in_same_range(shape.flatten(data), lo, hi)


@converter("_contrib_quantized_reshape", "quantized_reshape")
def reshape(
    data: Tensor,
    lo: Tensor,
    hi: Tensor,
    *,
    shape: Ints = (),
    reverse: bool = False,
    target_shape: Ints = (),
    keep_highest: bool = False,
) -> list[Tensor]:
    result = plain_reshape(
        data, shape=shape, reverse=reverse, target_shape=target_shape, keep_highest=keep_highest
    )
    return _in_same_range(result, lo, hi)


@converter("_npx_quantized_reshape")
def extended_reshape(
    data: Tensor,
    lo: Tensor,
    hi: Tensor,
    *,
    newshape: Ints,
    reverse: bool = False,
    order: Literal["C"] = "C",
) -> list[Tensor]:
    return _in_same_range(shape.extended_reshape(data, newshape=newshape, reverse=reverse), lo, hi)


@converter("_contrib_quantized_transpose", "quantized_transpose", "_npx_quantized_transpose")
def transpose(data: Tensor, lo: Tensor, hi: Tensor, *, axes: Ints | None = None) -> list[Tensor]:
    return _in_same_range(shape.transpose(data, axes=axes), lo, hi)


@converter(*_names("embedding"), ignore=["sparse_grad", "dtype"])
def embedding(
    data: Tensor, weight: Tensor, lo: Tensor, hi: Tensor, *, input_dim: int, output_dim: int
) -> list[Tensor]:
    rows = indexing.embedding(data, weight, input_dim=input_dim, output_dim=output_dim)
    return _in_same_range(rows, lo, hi)


@converter(*_names("act"))
def activation(data: Tensor, lo: Tensor, hi: Tensor, *, act_type: Literal["relu"]) -> list[Tensor]:
    return _in_same_range(build.elementwise(lambda x: expr.maximum(x, 0), data), lo, hi)


def _check_pooling(values: Attributes) -> None:
    at_least(1, "stride", *([] if values["global_pool"] else ["kernel"]))(values)
    at_least(0, "pad")(values)


@converter(*_names("pooling"), ignore=["cudnn_off", "p_value"], check=_check_pooling)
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
    return _in_same_range(codes.stored(total, data.dtype), lo, hi)


@converter("_contrib_quantized_concat", ignore=["num_args"])
def concat(*tensors: Tensor, dim: int = 1) -> list[Tensor]:
    """Each part is brought to a range that holds all of theirs, and zero."""
    inputs = Inputs(tensors)
    parts = [inputs.take(*BYTES) for _ in range(max(len(tensors) // 3, 1))]
    spans = [inputs.range() for _ in parts]
    inputs.finish()
    dtype = "int8" if any(part.dtype == "int8" for part in parts) else "uint8"
    lo = hi = build.full([1], 0, "float32")
    for span in spans:
        lo = build.elementwise(expr.minimum, lo, span.lo)
        hi = build.elementwise(expr.maximum, hi, span.hi)
    scale = SPAN[dtype] / Range(lo, hi).magnitude
    rescaled = [
        codes.rescaled(part, scalar(scale / (SPAN[part.dtype] / span.magnitude)), dtype)
        for part, span in zip(parts, spans, strict=True)
    ]
    return [shape.concat(*rescaled, dim=dim), lo, hi]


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
        data = codes.rescaled(data, expr.const(SPAN["int8"], "float32") / SPAN["uint8"], "int8")
    span = Range.fixed(min_calib_range, max_calib_range)
    source, target = Range.of(lo, hi).magnitude, span.magnitude
    inverse = build.elementwise(
        lambda v: cast(1 / call("sqrt", cast(v, "float64") + eps), "float32"), variance
    )
    again = call("sqrt", expr.const(eps, "float32") + 1)
    scale = build.elementwise(lambda g, i: g * i * source / target / again, gamma, inverse)
    shift = build.elementwise(
        lambda b, m, g, i: (b - product(m * g, i)) * SPAN["int8"] / target,
        beta,
        mean,
        gamma,
        inverse,
    )
    result = build.compute(
        data.shape, lambda at: cast(data[at], "float32") * scale[at[1]] + shift[at[1]]
    )
    return [codes.stored(result, "int8"), *span]


@converter(*_names("elemwise_add"))
def add(
    *tensors: Tensor, min_calib_range: float | None = None, max_calib_range: float | None = None
) -> list[Tensor]:
    inputs = Inputs(tensors)
    terms = [inputs.take(*BYTES), inputs.take(*BYTES)]
    magnitudes = [inputs.range().magnitude for _ in terms]
    inputs.finish()
    build.expect_shape(terms[1], terms[0].shape)
    mixed = terms[0].dtype != terms[1].dtype
    calibrated = codes.calibration(min_calib_range, max_calib_range)
    dtype = "int32" if not calibrated else "int8" if mixed else terms[0].dtype
    span = calibrated or Range.symmetric(magnitudes[0] + magnitudes[1])

    def scaled(term: Tensor, magnitude: Expr) -> tuple[Tensor, Expr]:
        if calibrated:
            scale = (SPAN[dtype] / span.magnitude) / (SPAN[term.dtype] / magnitude)
        else:
            share = cast(magnitude, "float64") * _LARGEST_CODE
            scale = cast(share / cast(span.magnitude * SPAN[term.dtype], "float64"), "float32")
        if mixed and term.dtype == "uint8":  # oneDNN sums one type, so this is rounded first
            return codes.rescaled(term, scalar(scale), "int8"), expr.const(1, "float32")
        return term, scalar(scale)

    (a, a_scale), (b, b_scale) = map(scaled, terms, magnitudes)
    total = build.elementwise(
        lambda x, y: product(cast(x, "float32"), a_scale) + product(cast(y, "float32"), b_scale),
        a,
        b,
    )
    return [codes.stored(total, dtype), *span]


@converter(*_names("elemwise_mul"))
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
            lambda x: cast(codes.saturated(cast(x, "float32") * scale, "int32"), "int8"), result
        )
    elif enable_float_output:
        result = codes.rescaled(result, scalar(codes.step(a_scale, b_scale)), "float32")
    return output.results(result, codes.product_range(*magnitudes, unsigned=False))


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


@converter(*_names("fully_connected"), check=at_least(1, "num_hidden"))
def fully_connected(
    *tensors: Tensor, num_hidden: int, no_bias: bool = False, flatten: bool = True
) -> list[Tensor]:
    data, weight, bias, magnitudes = _layer_inputs(tensors, no_bias, num_hidden)
    sums = codes.dense(data, weight, num_hidden, flatten)
    if bias is not None:
        scale = (SPAN[data.dtype] / magnitudes[0]) * (SPAN["int8"] / magnitudes[1])
        factor = scalar(scale * magnitudes[2] / SPAN["int8"])
        bias = build.elementwise(
            lambda b: codes.saturated(cast(b, "float32") * factor, "int32"), bias
        )
        sums = codes.stored(fused.scaled_sums(sums, bias, None, axis=-1), "int32")
    return [sums, *codes.product_range(magnitudes[0], magnitudes[1], data.dtype == "uint8")]


@converter(
    *_names("conv"),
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
    sums = codes.convolution(
        data,
        weight,
        kernel=kernel,
        num_filter=num_filter,
        stride=stride,
        dilate=dilate,
        pad=pad,
        num_group=num_group,
    )
    result = codes.stored(fused.scaled_sums(sums, bias, None, axis=1), "int32")
    return [result, *codes.product_range(magnitudes[0], magnitudes[1], unsigned=False)]
