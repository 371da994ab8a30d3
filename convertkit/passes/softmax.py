"""Spells out each softmax that attention did not absorb.

    before:  %y[i] = softmax over i of %x[i]
    after:   %y[i] = exp(%x[i] - top) * (1.0 / sum(k: exp(%x[k] - top))), top = max(j: %x[j])

A backend computes each of the two reductions once for its row.
"""

from __future__ import annotations

import numpy as np

from convertkit.ir import expr
from convertkit.ir.dims import Axis
from convertkit.ir.expr import Expr, select
from convertkit.ir.nodes import Binary, Const, ReduceKind
from convertkit.ir.program import Function
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Map, Softmax
from convertkit.passes.options import Options


def split_scale(score: Expr) -> tuple[Expr, float]:
    """A score without its last positive factor, and that factor.

    Subtracting the maximum before scaling keeps huge scores finite, and their differences exact.
    """
    match score:
        case Binary(kind="mul", right=Const(value=factor)) if 0 < factor < np.inf:
            return score.left, factor
    return score, 1.0


def _expanded(op: Softmax) -> Map:
    def reduce(kind: ReduceKind, term: Expr) -> Expr:
        axis = Axis(op.over.extent)
        return expr.reduce(kind, substitute(term, {op.over: axis.index}), axis)

    score, scale = split_scale(op.score)
    hidden = expr.const(-np.inf, score.dtype)
    if not op.by_length:
        hidden = select(expr.equal(score, hidden), hidden, expr.lowest(score.dtype))
    top = reduce("max", select(op.mask, score, hidden))
    weight = select(op.mask, expr.call("exp", (score - top) * scale), 0)
    total = reduce("sum", weight)
    if op.by_length:
        return Map(op.axes, select(op.mask, weight * (1 / total), 0))
    shown = (op.mask | expr.equal(top, -np.inf)) & ~expr.equal(total, 0)
    return Map(op.axes, select(shown, weight * (1 / total), 0))


def expand_softmax(function: Function, _: Options) -> None:
    for tensor in function.tensors():
        if isinstance(tensor.op, Softmax):
            tensor.op = _expanded(tensor.op)
