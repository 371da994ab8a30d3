"""Inlines gathers, and small maps of indices or masks, into their only reader.

    before:  %last[i] = %lengths[i] - 1
             %x[i, j] = %table[%last[i], j]
             %y[i, j] = %x[i, j] - sum(k: %x[i, k])
    after:   %y[i, j] = %table[%lengths[i] - 1, j] - sum(k: %table[%lengths[i] - 1, k])

`fuse_elementwise` keeps these tensors, because each element is read several times. On a GPU the
repeated reads hit the cache, and cost less than the launch that would store them.
"""

from __future__ import annotations

from convertkit.ir.dims import DataIndex
from convertkit.ir.expr import is_float
from convertkit.ir.nodes import Binary, Call, Load, Reduce
from convertkit.ir.program import Function, consumers
from convertkit.ir.regions import Regions
from convertkit.ir.rewrite import find, walk
from convertkit.ir.tensor import Map, Tensor
from convertkit.passes.fusion import has_room, is_rounded_product
from convertkit.passes.inlining import inline_into, is_pointwise, pinned_tensors
from convertkit.passes.layers import loads_of
from convertkit.passes.options import Options

_MOST_LOADS = 8  # in the lookup, indices included
_MOST_REPEATS = 4  # distinct loads of it in the reader


def _is_lookup(tensor: Tensor) -> bool:
    """Whether the tensor is a cheap map that gathers by data, or that computes no float."""
    if not isinstance(tensor.op, Map) or not is_pointwise(tensor):
        return False
    nodes = list(walk(tensor.op.body))
    # Only some copies of a product might become fused multiply-adds, and the copies would differ.
    if any(isinstance(x, Call) or (isinstance(x, Binary) and is_rounded_product(x)) for x in nodes):
        return False
    if sum(isinstance(x, Load) for x in nodes) > _MOST_LOADS:
        return False
    return not is_float(tensor.dtype) or any(isinstance(x, DataIndex) for x in nodes)


def _can_take(reader: Tensor, lookup: Tensor) -> bool:
    """Whether `reader` is elementwise, or is a norm with the lookup's shape."""
    op = reader.op
    if not isinstance(op, Map) or not has_room(reader, lookup):
        return False
    if len(loads_of(lookup, op.body)) > _MOST_REPEATS:
        return False
    if not op.body.reduces:
        return True
    reductions = find(Reduce, op.body)
    by_rows = bool(reductions) and all(op.axes and op.axes[-1] not in x.free for x in reductions)
    return by_rows and reader.shape == lookup.shape


def inline_lookups(function: Function, _: Options) -> None:
    tensors = function.tensors()
    users, regions = consumers(tensors), Regions(function)
    pinned = pinned_tensors(function, tensors)
    for tensor in tensors:
        if tensor in pinned or len(users[tensor]) != 1 or not _is_lookup(tensor):
            continue
        (reader,) = users[tensor]
        if regions.same_region(reader, tensor) and _can_take(reader, tensor):
            inline_into([reader], {tensor})
