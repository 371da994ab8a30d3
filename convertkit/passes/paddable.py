"""Finds the sizes that a caller may pad without changing the results. It rewrites nothing.

    paddable:  %y[i] = sum(j < seq, select(j < %lengths[i], %x[i, j], 0))
    not:       %y[i] = sum(j < seq, %x[i, j])          reads the padding
    not:       %y[i] = %x[i, 0] / seq                  uses the size as a number

A GPU replays a CUDA graph only for shapes that it has seen, so `predict` pads its batches to a few
buckets, in the sizes that are found here.

An element is valid if its index along the padded size is below the valid length. That length is
either one number, the size before padding, or each sequence's entry in an input of lengths, which
must lie from 1 to the size. The proof is by induction over the tensors: each valid element is
computed from valid elements alone, by an expression that does not mention the size.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from convertkit.ir import dims, expr
from convertkit.ir.dims import Atom, Axis, Dim, Shape, Symbol
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Load, Reduce
from convertkit.ir.program import Function, Paddable
from convertkit.ir.rewrite import Rewriter, find, substitute, walk
from convertkit.ir.tensor import Attention, Input, Map, Scan, Tensor, TopK, indices
from convertkit.passes.options import Options

Part = TypeVar("Part", bound="Expr | Dim")


def _within(index: Dim, extent: Dim) -> bool:
    return dims.nonnegative(index) and dims.nonnegative(extent - 1 - index)


class _Proof:
    """Tries to prove that padding `size` changes no valid element of a tensor."""

    def __init__(self, size: Symbol, lengths: Tensor | None) -> None:
        self.size, self.lengths = size, lengths
        self.length = Atom(1, size.dim).dim  # the valid length of `sequence`
        self.batch: Dim = lengths.shape[0] if lengths else 1
        self.sequence = Axis(self.batch).index  # stands for any one sequence

    def holds_for(self, tensor: Tensor) -> bool:
        """Assumes that it holds for the tensor's operands."""
        shapes = [x.shape for x in (tensor, *tensor.operands())]
        if self.size not in tensor.symbols() and not any(map(self._mentions_size, shapes)):
            return True
        if self._mentions_size([extent for extent in tensor.shape if extent != self.size.dim]):
            return False
        match op := tensor.op:
            case Input():
                return True
            case Map(place=None):
                return self._is_invariant(tensor, op.axes, indices(op.axes), [op.body])
            case TopK() | Scan():
                parts: list[Expr | Dim] = [op.over.dim, op.key if isinstance(op, TopK) else op.body]
                return not self._mentions_size(tensor.shape[-1:]) and self._is_invariant(
                    tensor, op.rows, (*indices(op.rows), 0), parts
                )
            case Attention():
                return self._holds_for_attention(tensor, op)
        return False

    def _mentions_size(self, values: Sequence[Expr | Dim]) -> bool:
        return any(x is self.size for x in walk(*values))

    def _holds_for_attention(self, tensor: Tensor, op: Attention) -> bool:
        at = self._valid_element(tensor, (*op.outer, op.i), op.place)
        if at is None:
            return False
        parts: list[Expr | Dim] = [op.query, op.key, op.value, op.score, op.mask, op.gate]
        if op.j.extent == self.size.dim:
            limit = dims.minimum(self._simplified(op.limit, at), self.size.dim)
            if not dims.nonnegative(self.length - limit):
                return False
            at[op.j] = Axis(self.length).dim
        parts += [op.limit, op.d.dim, op.e.dim, op.j.dim]
        return self._reads_valid_only([self._simplified(x, at) for x in parts])

    def _is_invariant(
        self, tensor: Tensor, axes: Sequence[Axis], place: Shape, parts: Sequence[Expr | Dim]
    ) -> bool:
        at = self._valid_element(tensor, axes, place)
        return at is not None and self._reads_valid_only([self._simplified(x, at) for x in parts])

    def _valid_element(
        self, tensor: Tensor, axes: Sequence[Axis], place: Shape
    ) -> dict[Atom, Dim] | None:
        """Values of the axes that stand for any valid element of `sequence`, if there are such."""
        split = {axis: self._split(axis) for axis in axes}
        valid: dict[Atom, Dim] = {}
        for index, extent in zip(place, tensor.shape, strict=True):
            is_batch = extent == self.batch != 1
            if is_batch or extent == self.size.dim:
                axis = dims.single_atom(substitute(index, split))
                if not isinstance(axis, Axis) or axis.extent != extent or axis in valid:
                    return None
                if is_batch and self.sequence in valid.values():
                    return None  # an element belongs to two sequences
                valid[axis] = self.sequence if is_batch else Axis(self.length).dim
        return {axis: substitute(index, valid) for axis, index in split.items()}

    def _split(self, axis: Axis) -> Dim:
        """Splits an axis over `batch * heads`, which an export may have, into two."""
        for outer in (self.batch, self.size.dim):
            inner, rest = dims.divide(axis.extent, outer)
            if outer != 1 and rest == 0 and isinstance(inner, int):
                return Axis(outer).dim * inner + Axis(inner).index
        return axis.index

    def _simplified(self, value: Part, at: dict[Atom, Dim]) -> Part:
        """`value` at these indices, with what follows from knowing the sequence's length."""

        def rule(x: Expr) -> Expr:
            if isinstance(x, Load) and x.tensor is self.lengths and x.indices == (self.sequence,):
                return expr.number(self.length, x.dtype)
            return self._without_padding(x) if isinstance(x, Reduce) else x

        return Rewriter(at, rule)(value)

    def _without_padding(self, reduction: Reduce) -> Expr:
        """The reduction over valid positions alone, where padded ones add its identity."""
        term, axes = reduction.term, list(reduction.axes)
        identity = expr.identity(reduction.kind, reduction.dtype)
        for number, axis in enumerate(reduction.axes):
            if axis.extent == self.size.dim:
                padded = Atom(self.length, self.size.dim - 1)
                if substitute(term, {axis: padded.dim}) is identity:
                    axes[number] = Axis(self.length)
                    term = substitute(term, {axis: axes[number].dim})
        return Reduce(reduction.dtype, reduction.kind, term, tuple(axes))

    def _reads_valid_only(self, parts: Sequence[Expr | Dim]) -> bool:
        return not self._mentions_size(parts) and all(map(self._is_valid, find(Load, *parts)))

    def _is_valid(self, load: Load) -> bool:
        if self.size.dim not in load.tensor.shape:
            return True
        for index, extent in zip(load.indices, load.tensor.shape, strict=True):
            if extent == self.size.dim and not _within(index, self.length):
                return False
            if extent == self.batch and index != self.sequence:
                return False
        return _within(load.indices[-1], load.tensor.shape[-1])  # a flat offset runs past its row


def _largest(function: Function, size: Symbol) -> int | None:
    """How far the run-time checks let `size` grow, or None if that depends on other sizes."""
    largest = size.interval[1]
    for check in function.checks:
        if size in check.symbols():
            slope, rest = dims.linear(check.slack, size) or (check.slack, 0)
            if not (isinstance(slope, int) and isinstance(rest, int)):
                return None
            if slope < 0:
                largest = min(largest, rest // -slope)
    return largest


def _could_be_lengths(tensor: Tensor, size: Symbol) -> bool:
    """Whether an input has one number for each sequence, in a type that holds every length."""
    if tensor.ndim != 1 or expr.exact_range(tensor.dtype)[1] < size.interval[1]:
        return False
    batch = dims.single_atom(tensor.shape[0])
    return tensor.count == 1 or (batch is not None and batch is not size)


def find_paddable_sizes(function: Function, _: Options) -> None:
    tensors = [*function.inputs, *function.tensors()]
    for size in dict.fromkeys(x for tensor in function.inputs for x in tensor.symbols()):
        if (largest := _largest(function, size)) is None:
            continue
        for lengths in (None, *(x for x in function.inputs if _could_be_lengths(x, size))):
            if all(map(_Proof(size, lengths).holds_for, tensors)):
                function.paddable[size] = Paddable(largest, lengths)
                break
