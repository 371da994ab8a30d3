"""Longformer's attention, in which a position sees `w` others before it, and maybe `w` after it.

Data is (batch, time, head, units), and scores are (batch, time, head, place in the window). Each
head has a dilation, which is the distance between the positions in its window.
"""

from __future__ import annotations

from collections.abc import Callable

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, below, cast, select
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.matrices import total
from convertkit.ops.registry import F, at_least, converter


def _operator(name: str) -> Callable[[F], F]:
    names = (f"_{space}_sldwin_atten_{name}" for space in ("contrib", "npx"))
    return converter(*names, check=at_least(0, "w"))


def _expect(x: Tensor, shape: Shape, dtype: str) -> None:
    build.expect_shape(x, shape)
    if x.dtype != dtype:
        raise Refusal(f"{x} must be {dtype}")


def _leading_sizes(x: Tensor, dilation: Tensor) -> Shape:
    build.expect_ndim(x, 4)
    _expect(dilation, x.shape[2:3], "int32")
    return x.shape[:3]


def _width(w: int, symmetric: bool) -> int:
    return 2 * w + 1 if symmetric else w + 1


def _seen(dilation: Tensor, at: Shape, offset: Dim, length: Dim) -> tuple[Expr, Shape]:
    """Whether there is a position `offset` dilations from `at`, and its clamped indices."""
    batch, time, head = at
    other = time + expr.to_dim(dilation[head,]) * offset
    return below(-1, other) & below(other, length), (batch, dims.clamp(other, 0, length - 1), head)


@_operator("score")
def score(query: Tensor, key: Tensor, dilation: Tensor, *, w: int, symmetric: bool) -> Tensor:
    leading = _leading_sizes(query, dilation)
    for x in (query, key):
        _expect(x, query.shape, "float32")

    def element(at: Shape) -> Expr:
        exists, other = _seen(dilation, at[:3], at[3] - w, leading[1])
        return select(
            exists, total(query.shape[3], lambda k: query[*at[:3], k] * key[*other, k]), 0
        )

    return build.compute((*leading, _width(w, symmetric)), element)


@_operator("context")
def context(scores: Tensor, value: Tensor, dilation: Tensor, *, w: int, symmetric: bool) -> Tensor:
    leading = _leading_sizes(value, dilation)
    _expect(value, value.shape, "float32")
    _expect(scores, (*leading, _width(w, symmetric)), "float32")

    def term(at: Shape, place: Dim) -> Expr:
        exists, other = _seen(dilation, at[:3], place - w, leading[1])
        return select(exists, scores[*at[:3], place] * value[*other, at[3]], 0)

    return build.compute(value.shape, lambda at: total(_width(w, symmetric), lambda n: term(at, n)))


@_operator("mask_like")
def mask_like(
    scores: Tensor, dilation: Tensor, valid_length: Tensor, *, w: int, symmetric: bool
) -> Tensor:
    leading = _leading_sizes(scores, dilation)
    shape = build.expect_shape(scores, (*leading, _width(w, symmetric)))
    _expect(valid_length, leading[:1], "int32")

    def element(at: Shape) -> Expr:
        batch, time, head, place = at
        length = expr.to_dim(valid_length[batch,])
        exists, _ = _seen(dilation, (batch, time, head), place - w, length)
        return cast(exists & below(time, length), "float32")

    return build.compute(shape, element)
