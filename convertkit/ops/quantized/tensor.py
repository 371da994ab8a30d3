"""Quantised reshapes, transposes, embeddings and joins."""

from __future__ import annotations

from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, expr
from convertkit.ir.tensor import Constant, Tensor
from convertkit.ops.common import int8
from convertkit.ops.common.int8 import BYTES, SPAN, Inputs, Range, scalar
from convertkit.ops.quantized._shared import both_names, in_same_range
from convertkit.ops.registry import converter
from convertkit.ops.tensor.concat import concat as plain_concat
from convertkit.ops.tensor.concat import ring_buffer
from convertkit.ops.tensor.indexing import embedding as plain_embedding
from convertkit.ops.tensor.reshape import extended_reshape as plain_extended_reshape
from convertkit.ops.tensor.reshape import flatten as plain_flatten
from convertkit.ops.tensor.reshape import reshape as plain_reshape
from convertkit.ops.tensor.transpose import transpose as plain_transpose


@converter(*both_names("flatten"))
def flatten(data: Tensor, lo: Tensor, hi: Tensor) -> list[Tensor]:
    return in_same_range(plain_flatten(data), lo, hi)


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
    return in_same_range(result, lo, hi)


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
    return in_same_range(plain_extended_reshape(data, newshape=newshape, reverse=reverse), lo, hi)


@converter("_contrib_quantized_transpose", "quantized_transpose", "_npx_quantized_transpose")
def transpose(data: Tensor, lo: Tensor, hi: Tensor, *, axes: Ints | None = None) -> list[Tensor]:
    return in_same_range(plain_transpose(data, axes=axes), lo, hi)


@converter(*both_names("embedding"), ignore=["sparse_grad", "dtype"])
def embedding(
    data: Tensor, weight: Tensor, lo: Tensor, hi: Tensor, *, input_dim: int, output_dim: int
) -> list[Tensor]:
    rows = plain_embedding(data, weight, input_dim=input_dim, output_dim=output_dim)
    return in_same_range(rows, lo, hi)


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
        int8.rescaled(part, scalar(scale / (SPAN[part.dtype] / span.magnitude)), dtype)
        for part, span in zip(parts, spans, strict=True)
    ]
    return [plain_concat(*rescaled, dim=dim), lo, hi]


@converter("_contrib_quantized_ring_buffer")
def quantized_ring_buffer(
    data: Tensor, buffer: Tensor, lo: Tensor, hi: Tensor, *, axis: int
) -> list[Tensor]:
    """As in Relay, a buffer among the weights gives only its shape, and holds zeros."""
    int8.expect_dtype(data, *int8.BYTES)
    if isinstance(buffer.op, Constant):
        buffer = build.full(buffer.shape, 0, data.dtype)
    return [ring_buffer(data, buffer, axis=axis), *int8.Range.of(lo, hi)]
