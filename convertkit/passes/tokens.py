"""Packs a batch's real tokens into one matrix, so that a CPU does no work for padding.

    before:  %h[i, j, k] = dot(l: %x[i, j, l], %w column k), for every sequence i and position j
             %y[i, k] = tanh(%h[i, 0, k])
    after:   %starts[i] = the sum of the lengths before sequence i, and `count` is that of all
             %h[r, k] = dot(l: %x[r, l], %w column k), for r < count
             %y[i, k] = tanh(%h[%starts[i], k])

`valid_rows.py` finds the tensors, and no result changes. A packed tensor still has room for every
position, so it shares memory as it did, and a load of padding that is then discarded is in bounds.

An output keeps its shape. With `--skip-padding` its padded positions are zeros. Otherwise they are
computed, unless the caller is `predict`: what serves those positions alone is packed under a
switch, and with the switch off every length counts as the whole sequence. Both callers thus run the
same kernels on the same weights.
"""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Axis, Dim, Shape, Symbol
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Dot, Load
from convertkit.ir.program import Function
from convertkit.ir.rewrite import Rewriter, find, substitute
from convertkit.ir.tensor import Attention, Map, Op, Result, Tensor, indices, row_ranges
from convertkit.passes.mask_lengths import limit_masked_keys
from convertkit.passes.options import Options
from convertkit.passes.valid_rows import SEQUENCE, ValidRows, computed_length, needed_rows


class _Layout:
    """Where a batch's tokens lie once packed: the first `count` rows, sequence by sequence."""

    def __init__(self, length: Dim, batch: Dim, size: Dim, switch: Symbol | None) -> None:
        self.batch, self.size, self.total = batch, size, batch * size

        def rows_of_previous(at: Shape) -> Expr:
            rows = computed_length(substitute(length, {SEQUENCE: at[0] - 1}), size)
            if switch:
                rows = dims.maximum(rows, size * (1 - switch.dim))
            return expr.branch(expr.below(0, at[0]), expr.number(rows, "int32"), 0)

        self._starts = build.running_sum(build.view([batch + 1], rows_of_previous))
        self._starts.name = "starts"
        end = build.compute([1], lambda _: expr.cast(self._starts[batch], "int64"))
        self.count = Symbol("count", 0, self.total, end).dim
        self._origins = self._list_origins()

    def _start(self, sequence: Dim) -> Dim:
        return expr.to_dim(self._starts[sequence])

    def length(self, sequence: Dim) -> Dim:
        return dims.clamp(self._start(sequence + 1) - self._start(sequence), 0, self.size)

    def row(self, sequence: Dim, position: Dim) -> Dim:
        return dims.clamp(self._start(sequence), 0, self.total - self.size) + position

    def _list_origins(self) -> Tensor:
        """The sequence and the position of each row. Padding is listed from the end backward."""
        axes = Axis(self.batch), Axis(self.size), Axis(2)
        sequence, position, column = indices(axes)
        earlier_padding = sequence * self.size + position - self._start(sequence + 1)
        row = expr.select(
            expr.below(position, self.length(sequence)),
            expr.number(self.row(sequence, position)),
            expr.number(self.total - 1 - earlier_padding),
        )
        origin = expr.select(
            expr.below(column, 1), expr.number(sequence, "int32"), expr.number(position, "int32")
        )
        op = Map(axes, origin, place=(build.position(row, self.total), column))
        return Tensor([self.total, 2], "int32", op, "origins")

    def origin(self, row: Dim) -> tuple[Dim, Dim]:
        return (
            build.position(self._origins[row, 0], self.batch),
            build.position(self._origins[row, 1], self.size),
        )


@dataclass(frozen=True)
class _Packing:
    """How one tensor's first two axes become rows."""

    rows: ValidRows
    layout: _Layout

    def row(self, at: Shape) -> Dim:
        return self.layout.row(*self.rows.batch_first(at))

    def origin(self, row: Dim) -> tuple[Dim, Dim]:
        """A row's first two indices before packing."""
        return self.rows.batch_first(self.layout.origin(row))


class _Packer:
    """Rewrites tensors in topological order. A packed tensor is a new one; others are changed."""

    def __init__(self) -> None:
        self._packed: dict[Tensor, tuple[Tensor, _Packing]] = {}

    def _redirected(self, op: Op, known: dict[tuple[_Layout, Shape], Dim]) -> Op:
        """`op`, reading packed tensors. `known` has the rows that need no looking up."""

        def rule(x: Expr) -> Expr:
            if not isinstance(x, Load) or x.tensor not in self._packed:
                return x
            tensor, packing = self._packed[x.tensor]
            token = packing.layout, packing.rows.batch_first(x.indices)
            return tensor.load([known.get(token, packing.row(x.indices)), *x.indices[2:]])

        return op.rewritten(Rewriter(rule=rule))

    def _by_rows(self, op: Map, packing: _Packing) -> Map:
        """The map over real tokens alone, stored at their packed rows."""
        row = Axis(packing.layout.count)
        token = packing.layout, packing.rows.batch_first(indices(op.axes))
        redirected = self._redirected(op, {token: row.dim})
        assert isinstance(redirected, Map)
        origin = dict(zip(op.axes, packing.origin(row.dim), strict=False))
        axes = row, *op.axes[2:]
        return Map(axes, substitute(redirected.body, origin), place=indices(axes))

    def keep(self, tensor: Tensor) -> None:
        """Leaves the tensor whole."""
        if isinstance(op := tensor.op, Result) and op.owner in self._packed:
            owner, packing = self._packed[op.owner]
            self._packed[tensor] = row_ranges(owner)[op.position], packing
        elif any(x in self._packed for x in tensor.reads()):
            tensor.unpacked = Tensor(tensor.shape, tensor.dtype, op)
            tensor.op = self._redirected(op, {})

    def pack(self, tensor: Tensor, packing: _Packing) -> None:
        op: Op
        if isinstance(tensor.op, Map):
            op = self._by_rows(tensor.op, packing)
        else:
            op = self._redirected(tensor.op, {})
            assert isinstance(op, Attention)
            sequence, _ = packing.rows.batch_first(op.place)
            place = packing.row(op.place), *op.place[2:]
            op = dataclasses.replace(op, place=place, queries=packing.layout.length(sequence))
        packed = Tensor([packing.layout.total, *tensor.shape[2:]], tensor.dtype, op, tensor.name)
        packed.unpacked = tensor
        self._packed[tensor] = packed, packing

    def scatter(self, output: Tensor, packing: _Packing) -> None:
        """Computes an output's real tokens in their places, and fills the others with zeros."""
        assert isinstance(output.op, Map)
        layout, op = packing.layout, self._by_rows(output.op, packing)
        padding, *rest = map(Axis, [layout.total - layout.count, *output.shape[2:]])
        place = *packing.origin(layout.count + padding.dim), *indices(rest)
        fill = Map((padding, *rest), expr.const(0, output.dtype), place=place)
        output.unpacked = Tensor(output.shape, output.dtype, output.op)
        output.op = dataclasses.replace(
            op,
            place=(*packing.origin(op.axes[0].dim), *indices(op.axes[1:])),
            into=Tensor(output.shape, output.dtype, fill),
        )


def _multiplies(tensor: Tensor) -> bool:
    return isinstance(tensor.op, Attention) or bool(find(Dot, *tensor.op.parts()))


def pack_tokens(function: Function, options: Options) -> None:
    mask_lengths = limit_masked_keys(function)
    requested = options.skip_padding or function.ignores_padding
    needs = always = needed_rows(function, requested, mask_lengths)
    if function.answers_texts and not requested:
        needs = needed_rows(function, True, mask_lengths)
    if not (requested or any(map(_multiplies, needs))):
        return  # too little would be saved to pay for counting the rows
    function.skips_rows = bool(needs)
    if needs != always:
        function.skip_switch = Symbol("skips", 0, 1, value=0)
    packer, layout_of = _Packer(), functools.cache(_Layout)
    for tensor in function.tensors():
        if not (rows := needs.get(tensor)):
            packer.keep(tensor)
            continue
        switch = None if always.get(tensor) == rows else function.skip_switch
        packing = _Packing(rows, layout_of(rows.length, *rows.batch_first(tensor.shape), switch))
        if tensor in function.outputs:
            packer.scatter(tensor, packing)
            function.padded[tensor] = rows.lengths, rows.batch_axis
        else:
            packer.pack(tensor, packing)
