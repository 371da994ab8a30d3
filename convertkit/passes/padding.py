"""Skips the positions past each sequence's valid length on a GPU. Tensors keep their layout.

    before:  %y[i, j, k] = tanh(%context[i, j, k]), for every sequence i and position j
    after:   %rows = the pairs (i, j) with j < %lengths[i], counted at run time
             %y[i, j, k] = tanh(%context[i, j, k]), for those pairs; the rest of an output is 0

`valid_rows.py` finds the tensors. Listing the rows takes four launches, which a short call would
feel, so this is done only on request, or for a generating model's encoder.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Axis, Dim, Shape
from convertkit.ir.program import Function
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Attention, Map, Tensor, indices
from convertkit.passes.options import Options
from convertkit.passes.valid_rows import SEQUENCE, ValidRows, computed_length, needed_rows


@dataclass(frozen=True)
class _RowList:
    """The valid rows, as offsets within a tensor's first two axes."""

    offsets: Tensor
    count: Dim


_Lister = Callable[[ValidRows, Shape], _RowList]


def _listed(rows: ValidRows, shape: Shape) -> _RowList:
    """The count stays data, which each kernel loads. Nothing waits, so a graph can hold it all.

    The list has a place for every row, sequence by sequence. Padded rows all write to a spare
    place at its end.
    """
    batch, size, total = shape[rows.batch_axis], shape[1 - rows.batch_axis], dims.product(shape)

    def length(sequence: Shape) -> Dim:
        return computed_length(substitute(rows.length, {SEQUENCE: sequence[0]}), size)

    lengths = build.view([batch], lambda at: expr.number(length(at), "int32"))
    ends = build.running_sum(lengths)
    count = build.compute([1], lambda _: build.over("sum", [batch], lengths.__getitem__))
    axes = tuple(map(Axis, shape))
    at = indices(axes)
    sequence, position = at[rows.batch_axis], at[1 - rows.batch_axis]
    to_end = length((sequence,)) - position
    place = expr.select(
        expr.below(0, to_end), expr.number(expr.to_dim(ends[sequence]) - to_end), expr.number(total)
    )
    body = expr.number(dims.flatten(at, shape), "int32")
    op = Map(axes, body, place=(build.position(place, total + 1),))
    return _RowList(Tensor([total + 1], "int32", op), dims.clamp(expr.to_dim(count[0]), 0, total))


def _restrict(tensor: Tensor, rows: ValidRows, is_output: bool, list_rows: _Lister) -> None:
    """Makes the tensor's operation compute its valid rows alone."""
    op = tensor.op
    if isinstance(op, Attention):
        length, _ = rows.length_and_position(op.place)
        tensor.op = dataclasses.replace(op, queries=computed_length(length, op.i.extent))
        return
    assert isinstance(op, Map)
    shape = tensor.shape[:2]
    listed = list_rows(rows, shape)
    row = Axis(listed.count)
    lead = dims.unflatten(build.position(listed.offsets[row.dim], dims.product(shape)), shape)
    body = substitute(op.body, dict(zip(op.axes, lead, strict=False)))
    zeros = build.full(tensor.shape, 0, tensor.dtype) if is_output else None
    tensor.op = Map((row, *op.axes[2:]), body, place=(*lead, *indices(op.axes[2:])), into=zeros)


def skip_padded_rows_on_device(function: Function, options: Options) -> None:
    """The host never reads the number of rows. See `GpuBuilder.blocks`."""
    if not (options.skip_padding or function.ignores_padding):
        return
    needs, list_once = needed_rows(function, skips_outputs=True), functools.cache(_listed)
    function.skips_rows = bool(needs)
    for tensor, rows in needs.items():
        _restrict(tensor, rows, tensor in function.outputs, list_once)
        if tensor in function.outputs:
            function.padded[tensor] = rows.lengths, rows.batch_axis
