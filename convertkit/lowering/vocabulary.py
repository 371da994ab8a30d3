"""Takes the product with the vocabulary out of a decoding step, for greedy search to screen.

`step` then gives each beam's features. `logits` multiplies them with the vocabulary, and `argmax`
gives only the token with the largest logit, which `passes/screening.py` finds with less work.

The screen is a second copy of the matrix, of one byte a weight. So a step is split only if its
matrix holds bfloat16 values, as T5's does, and is therefore stored in two bytes a weight.

Beams and sampling take all the logits. They need the softmax's sum, and to prove that within 1e-5
a sixth of t5-small's tokens would have to be recomputed, which costs as much as the screen saves.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape, Symbol
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Binary, Load
from convertkit.ir.program import Conditions, Function, collecting
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Input, Map, Tensor, extents
from convertkit.passes.attention import sum_of_products
from convertkit.passes.constants import evaluator, is_constant
from convertkit.passes.packing import fits_bfloat16
from convertkit.passes.screening import is_worth_screening


def _body(logits: Tensor) -> tuple[Map, Expr, Expr | None] | None:
    """The map of `logits`, and its body as a term and the bias that is added to it, if any."""
    if not isinstance(op := logits.op, Map):
        return None
    match op.body:
        case Binary(kind="add", left=Load(tensor=Tensor(op=Map())) as term, right=bias):
            if is_constant(bias) and bias.free <= {op.axes[1]}:
                return op, term.tensor.inlined(term.indices), bias
    return op, op.body, None


def split_step(step: Function) -> list[Function] | None:
    """`step`, `logits` and `argmax`, or None if a screen would not pay."""
    if not (found := _body(step.outputs[0])) or not (factors := sum_of_products(found[1])):
        return None
    (op, _, bias), (k, feature, weight) = found, factors
    row, column = op.axes
    if column in feature.free or not weight.free <= {column, k} or not is_constant(weight):
        return None
    vocabulary, width = dims.fixed(extents([column, k]))
    if not is_worth_screening(vocabulary, width):
        return None
    matrix = evaluator((column, k), weight)()
    if not fits_bfloat16(matrix) or not np.isfinite(matrix).all():
        return None

    def head() -> tuple[Tensor, Tensor]:
        features = Tensor([Symbol("rows").dim, width], "float32", Input(), "features")

        def product(at: Shape) -> Expr:
            term = features[at[0], k.index] * substitute(weight, {column: at[1]})
            return expr.reduce("sum", term, k)

        logits = products = build.compute([features.shape[0], vocabulary], product)
        if bias is not None:
            logits = build.compute(
                products.shape, lambda at: products[at] + substitute(bias, {column: at[1]})
            )
        logits.name = step.outputs[0].name
        return features, logits

    with collecting(Conditions()):
        last = build.compute(
            extents([row, k]), lambda at: substitute(feature, {row: at[0], k: at[1]})
        )
        (features, logits), (its_features, its_logits) = head(), head()
        return [
            dataclasses.replace(step, outputs=[last]),
            Function("logits", [features], [logits]),
            Function("argmax", [its_features], [build.top_k(its_logits, 1, descending=True)]),
        ]
