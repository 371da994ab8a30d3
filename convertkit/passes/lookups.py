"""Looks up table rows in the kernel that reads them, where that saves a launch.

    before:  %x[i, j] = %words[%ids[i], j] + %positions[i, j]
             %y[i, j] = %x[i, j] - sum(k: %x[i, k]) / 64.0
    after:   %y[i, j] = %words[%ids[i], j] + %positions[i, j] - sum(k: %words[%ids[i], k] + ...

`fuse_elementwise` keeps such a tensor, because a norm reads each element three times. On a GPU the
repeated reads come from the cache, and cost less than the launch that would store them.
"""

from __future__ import annotations

from convertkit.ir.dims import DataIndex
from convertkit.ir.nodes import Binary, Call, Load, Reduce
from convertkit.ir.program import Function, consumers
from convertkit.ir.regions import Regions
from convertkit.ir.rewrite import find, walk
from convertkit.ir.tensor import Map, Tensor
from convertkit.passes.fusion import has_room, is_rounded_product
from convertkit.passes.inlining import held_whole, inline_into, is_pointwise
from convertkit.passes.layers import loads_of
from convertkit.passes.options import Options

_MOST_LOADS = 8  # in the lookup, indices included
_MOST_REPEATS = 4  # distinct loads of it in the reader


def _is_lookup(tensor: Tensor) -> bool:
    """Whether it gathers elements by indices that are data, and at most adds them up."""
    if not isinstance(tensor.op, Map) or not is_pointwise(tensor):
        return False
    nodes = list(walk(tensor.op.body))
    # Each copy of a product might be contracted differently, and so give another value.
    if any(isinstance(x, Call) or (isinstance(x, Binary) and is_rounded_product(x)) for x in nodes):
        return False
    loads = sum(isinstance(x, Load) for x in nodes)
    return loads <= _MOST_LOADS and any(isinstance(x, DataIndex) for x in nodes)


def _can_take(reader: Tensor, lookup: Tensor) -> bool:
    """Whether `reader` is elementwise, or normalises rows that are as many as the lookup's."""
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
    users, whole, regions = consumers(tensors), held_whole(function, tensors), Regions(function)
    for tensor in tensors:
        if tensor in whole or len(users[tensor]) != 1 or not _is_lookup(tensor):
            continue
        (reader,) = users[tensor]
        if regions.same_region(reader, tensor) and _can_take(reader, tensor):
            inline_into([reader], {tensor})
