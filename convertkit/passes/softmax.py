"""Spells out each softmax that attention did not absorb."""

from __future__ import annotations

import numpy as np

from convertkit.ir import expr
from convertkit.ir.dims import Axis
from convertkit.ir.expr import Expr, select
from convertkit.ir.program import Function
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Map, Softmax


def _expanded(op: Softmax) -> Map:
    def fold(kind: str, term: Expr) -> Expr:
        axis = Axis(op.over.extent)
        return expr.fold(kind, substitute(term, {op.over: axis.index}), axis)

    top = fold("max", select(op.mask, op.score, -np.inf))
    weight = select(op.mask, expr.call("exp", op.score - top), 0)
    return Map(op.axes, select(op.mask, weight * (1 / fold("sum", weight)), 0))


def expand_softmax(function: Function) -> None:
    for tensor in function.tensors():
        if isinstance(tensor.op, Softmax):
            tensor.op = _expanded(tensor.op)
