"""Stores activations in float16, where dense layers multiply in it. Arithmetic stays in float32.

    before:  %y: float32[i, j] = norm(%x[i, j])
             %copy: float16[i, j] = saturated(%y[i, j])
             %z: float32[i, j] = dot(k: %copy[i, k], %w column j) + %y[i, j]
    after:   %y: float16[i, j] = saturated(norm(%x[i, j]))
             %z: float32[i, j] = dot(k: %y[i, k], %w column j) + float32(%y[i, j])

A tensor is narrowed in two cases:

- Every reader saturates it to float16 anyway, so no number changes.
- It provably fits, a dense layer or attention multiplies it, and any other reader only adds it to a
  dense layer's result, which has rounding errors of that size already.

So the residual stream of a model that normalises before each block, which has no bound, stays in
float32. So do outputs, and whatever is compared, normalised or used as an index.
"""

from __future__ import annotations

import dataclasses
import enum
from collections import defaultdict
from collections.abc import Iterator

from convertkit.ir import dims, expr
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Binary, Branch, Cast, Const, Convolve, Dot, Load, Select
from convertkit.ir.program import Function, consumers
from convertkit.ir.rewrite import Rewriter, find
from convertkit.ir.tensor import Attention, Map, Tensor, offset
from convertkit.passes.inlining import inline_into, pinned_tensors
from convertkit.passes.magnitudes import Magnitudes
from convertkit.passes.operands import rounded
from convertkit.passes.options import Options
from convertkit.passes.saturation import before_saturation

# A tensor fits float16 if the bound on its magnitude lies between these. The upper leaves a margin
# for rounding. Under the lower, most elements would be subnormal, and lose digits.
_LEAST_BOUND, _GREATEST_BOUND = 2.0**-6, 60000.0


class _Use(enum.Enum):
    """What a reader does with a tensor's values."""

    SATURATED = enum.auto()  # stored as the nearest finite float16
    ATTENDED = enum.auto()  # a query, a key or a value
    RESIDUAL = enum.auto()  # added to a dense layer's result
    EXACT = enum.auto()  # anything else, which needs float32


_Uses = Iterator[tuple[Tensor, _Use]]


def _exactly(*parts: object) -> _Uses:
    """Marks every load in the parts as needing float32."""
    return ((load.tensor, _Use.EXACT) for load in find(Load, *parts))


def _propagated(x: Expr, use: _Use) -> _Uses:
    """Propagates the use of `x` to the loads whose values flow into it.

    It passes through both sides of a conditional, the scale of an attention's operand, and the
    terms of a residual sum. Every other load, as in a condition or an index, needs float32.
    """
    pending, seen = [x], set()
    while pending:
        if (x := pending.pop()) in seen:
            continue
        seen.add(x)
        match x:
            case Load():
                yield x.tensor, use
                yield from _exactly(*x.indices)
            case Select() | Branch():
                pending += [x.then, x.otherwise]
                yield from _exactly(x.condition)
            case Binary(kind="mul" | "div", right=Const()) if use is _Use.ATTENDED:
                pending.append(x.left)
            case Binary(kind="add") if use is _Use.RESIDUAL:
                pending += [x.left, x.right]
            case _:
                yield from _exactly(x)


def _adds_to_product(x: Expr) -> bool:
    """Whether `x` is a sum, and one of its terms is a `Dot`."""
    terms = [x]
    for term in terms:
        if isinstance(term, Binary) and term.kind == "add":
            terms += [side for side in (term.left, term.right) if side.reduces]
    return any(isinstance(term, Dot) for term in terms)


def _uses(reader: Tensor) -> _Uses:
    match op := reader.op:
        case Attention():
            for operand in (op.query, op.key, op.value):
                yield from _propagated(operand, _Use.ATTENDED)
            yield from _exactly(op.score, op.mask, op.gate, op.limit, op.queries, *op.place)
        case Map() if (value := before_saturation(op.body)) is not None:
            yield from _propagated(value, _Use.SATURATED)
            yield from _exactly(*op.place or ())
        case Map() if _adds_to_product(op.body):
            yield from _propagated(op.body, _Use.RESIDUAL)
            yield from _exactly(*op.place or ())
        case _:
            yield from _exactly(*op.parts())


def _chosen(function: Function, tensors: list[Tensor]) -> set[Tensor]:
    uses: defaultdict[Tensor, set[_Use]] = defaultdict(set)
    for reader in tensors:
        for tensor, use in _uses(reader):
            uses[tensor].add(use)
    pinned, magnitudes = pinned_tensors(function, tensors), Magnitudes()

    def can_narrow(tensor: Tensor) -> bool:
        op, its_uses = tensor.op, uses[tensor]
        if not isinstance(op, Attention) and not (isinstance(op, Map) and op.place is None):
            return False
        if its_uses == {_Use.SATURATED}:
            return True
        if _Use.EXACT in its_uses or its_uses <= {_Use.RESIDUAL}:
            return False
        return _LEAST_BOUND <= magnitudes.largest(tensor) <= _GREATEST_BOUND

    return {x for x in tensors if x.dtype == "float32" and x not in pinned and can_narrow(x)}


def _narrow(tensors: list[Tensor], chosen: set[Tensor]) -> None:
    def rule(x: Expr) -> Expr:
        if isinstance(x, Load) and x.tensor in chosen:
            return expr.cast(Load("float16", x.tensor, x.indices), "float32")
        match before_saturation(x):
            case Cast(source=Load() as stored) if stored.tensor in chosen:
                return stored
        return x

    for tensor in tensors:
        if tensor in chosen:
            tensor.dtype = "float16"
            if isinstance(tensor.op, Map):  # attention saturates by itself
                tensor.op = dataclasses.replace(tensor.op, body=rounded(tensor.op.body, "float16"))
        if not chosen.isdisjoint(tensor.reads()):
            tensor.op = tensor.op.rewritten(Rewriter(rule=rule))


def _is_needless_copy(tensor: Tensor, chosen: set[Tensor], alignment: int) -> bool:
    """Whether `tensor` copies float16 rows that a dense layer could read in place."""
    match tensor.op:
        case Map(axes=(*_, last), body=Load() as load, place=None) if load.tensor in chosen:
            start = offset(load) - last.index
            aligned = all(factor % alignment == 0 for factor in dims.terms(start).values())
            return aligned and last not in dims.free(start)
    return False


def narrow_activations(function: Function, options: Options) -> None:
    tensors = function.tensors()
    chosen, pinned = _chosen(function, tensors), pinned_tensors(function, tensors)
    _narrow(tensors, chosen)
    users, alignment = consumers(tensors), options.weights.depth_multiple
    for tensor in tensors:
        if tensor in pinned or not _is_needless_copy(tensor, chosen, alignment):
            continue
        # A convolution needs fixed strides along the other axes too.
        if not any(find(Convolve, *user.op.parts()) for user in users[tensor]):
            inline_into(users[tensor], {tensor})
