"""Lets a dense layer store a function's result in its final layout and dtype.

    before:  %k[i, j] = dot(k: %x[i, k], %w column j)
             %y[h, i, e] = float16(%k[i, 64*h + e])
    after:   %y[j // 64, i, j % 64] = float16(dot(k: %x[i, k], %w column j))

`fuse_elementwise` gives a product only those epilogues that keep its layout. This one may split the
columns into heads, transpose, or scatter into a cache.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Load
from convertkit.ir.program import Function, consumers
from convertkit.ir.regions import Regions
from convertkit.ir.rewrite import Rewriter, replace, substitute
from convertkit.ir.tensor import (
    COLUMN_ALIGNMENT,
    Map,
    Tensor,
    extents,
    indices,
    offset,
    reshape_source,
)
from convertkit.passes.fusion import has_room
from convertkit.passes.inlining import pinned_tensors
from convertkit.passes.layers import DenseLayer, loads_of
from convertkit.passes.options import Options

_MOST_AXES = 5  # every order of the axes is tried


def _assignments(
    op: Map, load: Load, rows: tuple[Axis, ...]
) -> Iterator[tuple[Axis, dict[Axis, Dim]]]:
    """Each way to count through the axes of `op` once, with `rows` and a new axis of columns."""
    moving = [axis for axis in op.axes if axis.extent != 1]
    across = [axis for axis in moving if axis in dims.free(load.indices[-1])]
    down = [axis for axis in moving if axis not in across]
    width = dims.product(extents(across))
    same_rows = dims.product(extents(down)) == dims.product(extents(rows))
    if not same_rows or not isinstance(width, int) or len(moving) > _MOST_AXES:
        return
    row, column = dims.flatten(indices(rows), extents(rows)), Axis(width)
    for first, last in itertools.product(*map(itertools.permutations, (down, across))):
        at = dims.unflatten(row, extents(first)) + dims.unflatten(column.index, extents(last))
        yield column, dict.fromkeys(op.axes, 0) | dict(zip(first + last, at, strict=True))


def as_epilogue(reader: Tensor, layer: DenseLayer) -> Map | None:
    """`reader` as a map over the layer's rows and some of its columns, with the product inlined.

    It must be elementwise, and read each element in an aligned range of columns exactly once.
    """
    op, source = reader.op, layer.op
    if not isinstance(op, Map) or op.body.reduces or reshape_source(reader):
        return None
    loads = loads_of(layer.tensor, op.body)
    places_by_it = loads_of(layer.tensor, *op.place) if op.place else []
    if len(loads) != 1 or places_by_it or op.into is layer.tensor:
        return None
    if not has_room(reader, layer.tensor):
        return None
    (load,), last = loads, source.axes[-1]
    stored = layer.tensor.load(source.place or indices(source.axes))
    for column, at in _assignments(op, load, layer.rows):
        read = offset(substitute(load, at))
        first = read - offset(substitute(stored, {last: column.index}))
        if not isinstance(first, int) or first % COLUMN_ALIGNMENT:
            continue
        in_range = first >= 0 and dims.nonnegative(last.extent - first - column.extent)
        if in_range and read == offset(substitute(stored, {last: first + column.index})):
            value = substitute(source.body, {last: first + column.index})
            body = substitute(replace(op.body, {load: value}), at)
            place = tuple(map(Rewriter(at), op.place or indices(op.axes)))
            return Map((*layer.rows, column), body, place=place, into=op.into)
    return None


def store_results_directly(function: Function, options: Options) -> None:
    tensors = function.tensors()
    users, regions = consumers(tensors), Regions(function)
    pinned = pinned_tensors(function, tensors)
    # Padding is left out only of an output that is seen to run over positions.
    skips_outputs = options.skip_padding and not function.ignores_padding
    results = {*function.writes, *([] if skips_outputs else function.outputs)}
    for tensor in tensors:
        if tensor in pinned or len(users[tensor]) != 1 or not (layer := DenseLayer.of(tensor)):
            continue
        (reader,) = users[tensor]
        if reader in results and regions.same_region(reader, tensor):
            op = as_epilogue(reader, layer)
            if op and op.axes[-1].extent == tensor.shape[-1]:
                reader.op = op
