"""Computes equal tensors once: common subexpression elimination.

    before:  %a[i, j] = saturated(%x[i, j])
             %b[i, j] = saturated(%x[i, j])
             %y[i, j] = dot(k: %b[i, k], %w column j)
    after:   %y[i, j] = dot(k: %a[i, k], %w column j)

Each dense layer gets its own rounded copy of its input, and each attention its own table of
relative biases. On a GPU every one of those is a launch.
"""

from __future__ import annotations

from convertkit.ir.dims import Axis, Shape
from convertkit.ir.nodes import Expr, Load
from convertkit.ir.program import Function
from convertkit.ir.rewrite import Rewriter
from convertkit.ir.tensor import Tensor, indices
from convertkit.passes.inlining import is_pointwise, pinned_tensors
from convertkit.passes.options import Options


def merge_duplicates(function: Function, options: Options) -> None:
    tensors = function.tensors()
    pinned = pinned_tensors(function, tensors)
    axes: dict[Shape, tuple[Axis, ...]] = {}  # over these, equal bodies are one expression
    first: dict[tuple[Shape, Expr], Tensor] = {}
    originals: dict[Tensor, Tensor] = {}

    def rule(x: Expr) -> Expr:
        if isinstance(x, Load) and x.tensor in originals:
            return originals[x.tensor].load(x.indices)
        return x

    for tensor in tensors:
        if any(source in originals for source in tensor.reads()):
            tensor.op = tensor.op.rewritten(Rewriter(rule=rule))
        shape = tensor.shape
        if is_pointwise(tensor) and tensor not in pinned:
            shared = axes.setdefault(shape, tuple(map(Axis, shape)))
            original = first.setdefault((shape, tensor.inlined(indices(shared))), tensor)
            if original is not tensor:
                originals[tensor] = original
