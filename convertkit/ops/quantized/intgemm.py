"""The int8 products of the intgemm library, which Sockeye uses.

intgemm interleaves a prepared weight in pieces as wide as the CPU's vector registers, and nothing
records that width. So a weight is accepted only if the graph itself prepares it.
"""

from __future__ import annotations

import operator
from typing import Literal

from convertkit.ir import build, dims, expr
from convertkit.ir.expr import Expr, call
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import int8
from convertkit.ops.common.int8 import Inputs, expect_dtype, scalar
from convertkit.ops.quantized.nn import dense_accumulators
from convertkit.ops.registry import at_least, converter
from convertkit.ops.tensor.indexing import take

_TILE_ROWS, _TILE_WIDTH = 8, 64  # the width is that of AVX-512


def _names(name: str) -> tuple[str, str]:
    return f"_contrib_intgemm_{name}", f"_npx_intgemm_{name}"


class _Prepared(Tensor):
    """A weight as intgemm lays it out for AVX-512, which keeps the `plain` one for its readers."""

    plain: Tensor


def _prepared(plain: Tensor) -> Tensor:
    width = plain.shape[build.axis_of(-1, plain.ndim)]
    rows = dims.product(plain.shape[:-1])
    try:
        same_size(rows // _TILE_ROWS * _TILE_ROWS, rows)
        same_size(width // _TILE_WIDTH * _TILE_WIDTH, width)
    except Refusal:
        raise Refusal(
            f"intgemm needs a multiple of {_TILE_ROWS} rows and of {_TILE_WIDTH} columns in {plain}"
        ) from None
    tiles = build.reshape(
        plain, [rows // _TILE_ROWS, _TILE_ROWS, width // _TILE_WIDTH, _TILE_WIDTH]
    )
    laid_out = build.reshape(build.transpose(tiles, [0, 2, 1, 3]), plain.shape)
    result = _Prepared(laid_out.shape, laid_out.dtype, laid_out.op)
    result.plain = plain
    return result


def _plain(weight: Tensor) -> Tensor:
    if not isinstance(weight, _Prepared):
        raise Refusal(
            "the layout of a weight that was prepared beforehand depends on the CPU that wrote it. "
            "Export the unprepared weight, with intgemm_prepare_weight in the graph"
        )
    return weight.plain


def _scale(magnitude: Tensor) -> Expr:
    expect_dtype(magnitude, "float32")
    return scalar(127 / build.reshape(magnitude, [1])[0])


@converter(*_names("maxabsolute"))
def largest_magnitude(data: Tensor) -> Tensor:
    expect_dtype(data, "float32")
    largest = build.over("max", data.shape, lambda at: call("fabs", data[at]))
    return build.compute([1], lambda _: expr.maximum(largest, 0))


@converter(*_names("prepare_data"))
def encoded(data: Tensor, magnitude: Tensor) -> Tensor:
    """Quantises to codes from -127 to 127: intgemm never gives -128."""
    expect_dtype(data, "float32")
    scale = _scale(magnitude)
    return build.elementwise(lambda x: expr.maximum(int8.rounded(x * scale, "int8"), -127), data)


@converter(*_names("prepare_weight"))
def prepare_weight(
    weight: Tensor, magnitude: Tensor | None = None, *, already_quantized: bool = False
) -> Tensor:
    if already_quantized != (magnitude is None):
        raise Refusal("it takes the largest magnitude as an input unless already_quantized is set")
    weight = weight if magnitude is None else encoded(weight, magnitude)
    expect_dtype(weight, "int8")
    return _prepared(weight)


@converter(*_names("take_weight"))
def take_weight(weight: Tensor, indices: Tensor) -> Tensor:
    build.expect_ndim(weight, 2)
    build.expect_ndim(indices, 1)
    expect_dtype(indices, "int32")
    return _prepared(take(_plain(weight), indices))


@converter(*_names("fully_connected"), check=at_least(1, "num_hidden"))
def fully_connected(
    *tensors: Tensor,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
    out_type: Literal["float32", "int32"] = "float32",
) -> Tensor:
    """Float data is encoded by its own largest magnitude."""
    inputs = Inputs(tensors)
    data, weight = inputs.take("int8", "float32"), _plain(inputs.take("int8"))
    scaling = inputs.vector(1, "float32")[0] if out_type == "float32" else None
    bias = None if no_bias else inputs.vector(num_hidden, out_type)
    inputs.finish()
    if data.dtype == "float32":
        magnitude = largest_magnitude(data)
        data = encoded(data, magnitude)
        scaling = None if scaling is None else scalar(scaling / _scale(magnitude))
    result = dense_accumulators(data, weight, num_hidden, flatten)
    if scaling is not None:
        result = int8.rescaled(result, scaling, "float32")
    return result if bias is None else build.elementwise(operator.add, result, bias)
