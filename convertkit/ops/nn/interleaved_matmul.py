"""Attention's two products, on queries, keys and values that are interleaved in one array."""

from __future__ import annotations

import math
from collections.abc import Callable

from convertkit.ir import build, expr
from convertkit.ir.expr import call
from convertkit.ir.tensor import Tensor
from convertkit.ops.linalg.dot import batch_dot
from convertkit.ops.registry import F, at_least, converter
from convertkit.ops.tensor.transpose import swap_axes


@converter("_contrib_div_sqrt_dim")
def div_sqrt_dim(data: Tensor) -> Tensor:
    size = data.shape[build.axis_of(-1, data.ndim)]
    if isinstance(size, int):
        return build.elementwise(lambda x: x / math.sqrt(size), data)
    return build.elementwise(lambda x: x / call("sqrt", expr.number(size, x.dtype)), data)


def _head_part(packed: Tensor, heads: int, parts: int, part: int) -> Tensor:
    """From (time, batch, heads * parts * size), one part as (batch * heads, time, size)."""
    build.expect_ndim(packed, 3)
    time, batch, width = packed.shape
    size = width // (heads * parts)
    split = build.reshape(packed, [time, batch * heads, parts, size])
    return build.view([batch * heads, time, size], lambda at: split[at[1], at[0], part, at[2]])


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    return batch_dot(div_sqrt_dim(queries), keys, transpose_b=True)


def _context(packed: Tensor, weights: Tensor, heads: int, parts: int) -> Tensor:
    mixed = swap_axes(batch_dot(weights, _head_part(packed, heads, parts, parts - 1)), dim1=1)
    return build.reshape(mixed, [mixed.shape[0], packed.shape[1], heads * mixed.shape[2]])


def _interleaved(name: str) -> Callable[[F], F]:
    names = (f"_{space}_interleaved_matmul_{name}" for space in ("contrib", "npx"))
    return converter(*names, check=at_least(1, "heads"))


@_interleaved("selfatt_qk")
def self_scores(packed: Tensor, *, heads: int) -> Tensor:
    return _scores(_head_part(packed, heads, 3, 0), _head_part(packed, heads, 3, 1))


@_interleaved("selfatt_valatt")
def self_context(packed: Tensor, weights: Tensor, *, heads: int) -> Tensor:
    return _context(packed, weights, heads, 3)


@_interleaved("encdec_qk")
def cross_scores(queries: Tensor, packed: Tensor, *, heads: int) -> Tensor:
    return _scores(_head_part(queries, heads, 1, 0), _head_part(packed, heads, 2, 0))


@_interleaved("encdec_valatt")
def cross_context(packed: Tensor, weights: Tensor, *, heads: int) -> Tensor:
    return _context(packed, weights, heads, 2)
