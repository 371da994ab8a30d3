"""Computes a row's statistic in the kernel that applies it.

    before:  %root[i] = sqrt(sum(k < 64: %x[i, k] * %x[i, k]) / 64.0 + 1e-06)
             %y[i, j] = %x[i, j] / %root[i]
    after:   %y[i, j] = %x[i, j] / sqrt(sum(k < 64: %x[i, k] * %x[i, k]) / 64.0 + 1e-06)

A norm that the graph spells out, such as an RMS norm, then takes one launch, as `LayerNorm` does. A
block sums its row once, and reads it again from the cache.
"""

from __future__ import annotations

from convertkit.ir import dims
from convertkit.ir.nodes import Branch, Load, Reduce
from convertkit.ir.program import Function, consumers
from convertkit.ir.regions import varying
from convertkit.ir.rewrite import find
from convertkit.ir.tensor import Map, Tensor, offset
from convertkit.passes.fusion import has_room
from convertkit.passes.inlining import inline_into, is_pointwise, pinned_tensors
from convertkit.passes.options import Options

_NARROWEST_ROW = 32  # a warp; a block for each narrower row would leave most of its threads idle


def _row_reduction(tensor: Tensor) -> Reduce | None:
    """The tensor's one reduction, if that runs along contiguous rows."""
    if not isinstance(tensor.op, Map) or tensor.op.place is not None:
        return None
    match find(Reduce, tensor.op.body):
        case [Reduce(axes=(axis,)) as reduction] if dims.interval(axis.extent)[0] >= _NARROWEST_ROW:
            if all(dims.stride(offset(x), axis) in (0, 1) for x in find(Load, reduction)):
                return reduction
    return None


def _computes_it_once(reader: Tensor, statistic: Tensor, reduction: Reduce) -> bool:
    """Whether inlining `statistic` into `reader` still computes each reduction only once.

    Each row of `reader` must read a statistic of its own, and be as long as the reduction. Or
    `reader` has one element for each statistic, as the root of a mean has.
    """
    op = reader.op
    if not isinstance(op, Map) or not is_pointwise(reader):
        return False
    loads = [x for x in find(Load, op.body) if x.tensor is statistic]
    # A reduction is computed ahead of any branch, where its loads might be out of bounds.
    if len(loads) != 1 or find(Branch, op.body):
        return False
    used = {x for moved in find(Reduce, statistic.inlined(loads[0].indices)) for x in moved.free}
    within = [axis for axis in op.axes if axis.extent != 1 and axis not in used]
    if not within:
        return reader.count == statistic.count
    return within == [op.axes[-1]] and within[0].extent == reduction.axes[0].extent


def fuse_norms(function: Function, options: Options) -> None:
    tensors = function.tensors()
    users, loops, pinned = consumers(tensors), varying(tensors), pinned_tensors(function, tensors)
    for tensor in tensors:
        if tensor in pinned or len(users[tensor]) != 1:
            continue
        (reader,), reduction = users[tensor], _row_reduction(tensor)
        if reduction is None or loops[reader] != loops[tensor] or not has_room(reader, tensor):
            continue
        if _computes_it_once(reader, tensor, reduction):
            inline_into([reader], {tensor})
            for operand in tensor.operands():
                users[operand] = [*{*users[operand], reader} - {tensor}]
