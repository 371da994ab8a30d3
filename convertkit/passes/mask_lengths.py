"""Gives attention a limit on its keys where its padding is given as a mask.

    before:  %y = attention, with the mask %mask[i, j] != 0, and all keys
    after:   %lengths[i] = max(j: select(%mask[i, j] != 0, j + 1, 0))
             %y = attention, with the same mask, and keys below %lengths[i]

The mask may have holes, or pad on the left: only what follows its last true entry is padding. A
large negative number that is added to scores is no mask, since a larger score would outweigh it.
"""

from __future__ import annotations

import dataclasses
import functools

from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Load
from convertkit.ir.program import Function
from convertkit.ir.rewrite import find, substitute
from convertkit.ir.tensor import Attention, Map, Tensor
from convertkit.passes.attention import conjuncts


def _padding_mask(op: Attention, inputs: list[Tensor]) -> tuple[Expr, Axis] | None:
    """A part of the mask that the inputs give for each sequence's keys, and the batch's axis."""
    for part in conjuncts(op.mask):
        loads, outer = find(Load, part), [axis for axis in op.outer if axis in part.free]
        given = all(x.tensor in inputs for x in loads) and any(op.j in x.free for x in loads)
        if given and len(outer) <= 1 and not part.reduces:
            return part, outer[0] if outer else Axis(1)
    return None


def limit_masked_keys(function: Function) -> list[Tensor]:
    """Rewrites each attention that has such a mask, and gives the new tensors of lengths."""

    @functools.cache
    def shared_axis(role: str, extent: Dim) -> Axis:
        """Layers use the same axes, so that equal masks are one expression."""
        return Axis(extent)

    found: dict[Expr, Tensor] = {}
    for tensor in function.tensors():
        op = tensor.op
        if not isinstance(op, Attention) or not (match := _padding_mask(op, function.inputs)):
            continue
        part, batch = match
        roles = {batch: "sequence", op.i: "query", op.j: "key"}
        sequence, i, j = (shared_axis(role, axis.extent) for axis, role in roles.items())
        mask = substitute(part, {batch: sequence.index, op.i: i.index, op.j: j.index})
        if mask not in found:
            end = expr.select(mask, expr.number(j.index + 1, "int32"), 0)
            last = expr.reduce("max", end, *([i, j] if i in mask.free else [j]))
            found[mask] = Tensor([sequence.extent], "int32", Map((sequence,), last), "lengths")
        length = dims.maximum(expr.to_dim(found[mask][batch.index]), 0)
        tensor.op = dataclasses.replace(op, limit=dims.minimum(op.limit, length))
    return list(found.values())
