"""Skips the positions past each sequence's valid length.

    before:  %y[i, j, k] = tanh(%context[i, j, k]), for every sequence i and position j
    after:   %rows = the pairs (i, j) with j < %lengths[i], counted at run time
             %y[i, j, k] = tanh(%context[i, j, k]), for those pairs; the rest of an output is 0

An input is a length of some attention's queries if the mask provably hides every query from that
position on, or, in self-attention, every key. Outputs that run over those positions are declared
needed at valid ones only, and that need is traced backward. A tensor that anything reads at padded
positions is still computed in full, so valid results never change. A length of 0 or less counts as
"everything", because a pooler then reads the last position.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Axis, DataIndex, Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Dot, Load, Select, Threshold
from convertkit.ir.program import Function, consumers
from convertkit.ir.rewrite import Rewriter, find, replace, substitute, walk
from convertkit.ir.tensor import Attention, Map, Result, Tensor, indices, offset
from convertkit.passes.options import Options

_SEQUENCE = Axis(dims.MAX_SIZE)  # stands for the number of any sequence in the batch


@dataclass(frozen=True)
class _ValidRows:
    """The valid positions of a tensor whose first two axes are batch and time, in either order."""

    length: Dim  # of the sequence numbered _SEQUENCE
    batch_axis: int

    def length_and_position(self, at: Shape) -> tuple[Dim, Dim]:
        """The length that applies at these indices, and the position."""
        return substitute(self.length, {_SEQUENCE: at[self.batch_axis]}), at[1 - self.batch_axis]


@dataclass(frozen=True)
class _RowList:
    """The valid rows, as offsets within a tensor's first two axes."""

    offsets: Tensor
    count: Dim


_Lister = Callable[[_ValidRows, Shape], _RowList]


def _possible_lengths(op: Attention, inputs: list[Tensor]) -> dict[Dim, Dim]:
    """The per-sequence inputs that an attention's limit reads, which may be valid lengths.

    Maps each, as the attention indexes it, to the same input indexed by `_SEQUENCE`.
    """
    found: dict[Dim, Dim] = {}
    for atom in walk(op.limit):
        if not isinstance(atom, DataIndex):
            continue
        load = atom.value.source if isinstance(atom.value, Threshold) else atom.value
        if not isinstance(load, Load) or load.tensor not in inputs:
            continue
        if load.tensor.count == 1:
            found[atom.dim] = atom.dim
        elif (batch := dims.single_atom(offset(load))) and batch in op.outer:
            found[atom.dim] = substitute(atom.dim, {batch: _SEQUENCE.dim})
    return found


def _hides_keys(op: Attention, length: Dim) -> bool:
    """Whether no query sees a key from `length` on."""
    return dims.nonnegative(dims.maximum(length, 0) - op.limit)


def _hides_queries(op: Attention, length: Dim) -> bool:
    """Whether the queries from `length` on see no key."""
    return replace(op.limit, {expr.below(op.i.index, length): expr.const(False, "bool")}) == 0


def _is_self_attention(op: Attention) -> bool:
    """Whether query n and key n come from the same position of the same tensor."""

    def rows(x: Expr, position: Axis) -> set[tuple[Tensor, Shape]]:
        loads = (load for load in find(Load, x) if position in load.free)
        moved = (substitute(load, {position: op.j.index}) for load in loads)
        return {(load.tensor, load.indices[:2]) for load in moved}

    return op.i.extent == op.j.extent and bool(rows(op.query, op.i) & rows(op.key, op.j))


def _query_lengths(op: Attention, inputs: list[Tensor]) -> list[Dim]:
    """The valid lengths of this attention's queries: a query at or past one is padding."""
    candidates = _possible_lengths(op, inputs)
    if any(op.i in x.free for x in find(Select, op.limit)):  # a condition on the query alone
        return [n for n in candidates if _hides_queries(op, n)]
    return [n for n in candidates if _is_self_attention(op) and _hides_keys(op, n)]


def _place(tensor: Tensor) -> Shape | None:
    """The indices that the operation stores to, if it is of a kind that can skip rows."""
    op = tensor.op
    if isinstance(op, Map) and op.place is None and tensor.ndim >= 2:
        return indices(op.axes)
    return op.place if isinstance(op, Attention) and op.i.index in op.place[:2] else None


def _loads(tensor: Tensor) -> list[Load]:
    return [load for load in find(Load, *tensor.op.parts()) if load.tensor.ndim >= 2]


def _positional(
    tensors: list[Tensor], choices: list[_ValidRows], inputs: list[Tensor]
) -> dict[Tensor, _ValidRows]:
    """The tensors that have a row for each query of some attention, and their valid rows."""
    found: dict[Tensor, _ValidRows] = {}
    for tensor in tensors:
        op, at = tensor.op, _place(tensor)
        if at is None:
            continue
        if isinstance(op, Attention):
            known = {(n, op.i.index): op.i.extent for n in _query_lengths(op, inputs)}
        else:
            sources = ((x, found[x.tensor]) for x in _loads(tensor) if x.tensor in found)
            known = {
                rows.length_and_position(x.indices): x.tensor.shape[1 - rows.batch_axis]
                for x, rows in sources
            }
        fitting = [rows for rows in choices if rows.length_and_position(at) in known]
        # A tensor that mixes two sequences, or has more positions than they do, runs over neither.
        if len(fitting) == 1:
            (rows,) = fitting
            if dims.nonnegative(
                known[rows.length_and_position(at)] - tensor.shape[1 - rows.batch_axis]
            ):
                found[tensor] = rows
    return found


def _stays_valid(load: Load, rows: _ValidRows, reader: Tensor, need: _ValidRows | None) -> bool:
    """Whether `reader` uses this load at valid positions only, given its own `need`."""
    length, position = rows.length_and_position(load.indices)
    op, size = reader.op, load.tensor.shape[1 - rows.batch_axis]
    if position in (0, (length - 1) % size):  # as poolers read
        return True
    if need and need.length_and_position(_place(reader) or ()) == (length, position):
        return True
    if isinstance(op, Attention):
        return position == op.j.dim and _hides_keys(op, length)
    guard = expr.below(position, length)
    unguarded = Rewriter(
        rule=lambda x: x.otherwise if isinstance(x, Select) and x.condition is guard else x
    )
    return load not in find(Load, *map(unguarded, op.parts()))


def _computed(length: Dim, size: Dim) -> Dim:
    """How many positions of a sequence are computed."""
    whole = expr.select(expr.below(0, length), expr.number(length), expr.number(size))
    return dims.clamp(expr.to_dim(whole), 0, size)


def _listed_for_host(rows: _ValidRows, shape: Shape) -> _RowList:
    """The host reads the count, which is then a size like any other."""

    def is_valid(at: Shape) -> Expr:
        length, position = rows.length_and_position(dims.unflatten(at[0], shape))
        return expr.below(position, _computed(length, shape[1 - rows.batch_axis]))

    offsets = build.true_positions(build.compute([dims.product(shape)], is_valid))
    return _RowList(offsets, offsets.count)


def _listed_on_device(rows: _ValidRows, shape: Shape) -> _RowList:
    """The count stays data, which each kernel loads. Nothing waits, so a graph can hold it all.

    The list has a place for every row, sequence by sequence. Padded rows all write to a spare
    place at its end.
    """
    batch, size, total = shape[rows.batch_axis], shape[1 - rows.batch_axis], dims.product(shape)

    def length(sequence: Shape) -> Dim:
        return _computed(substitute(rows.length, {_SEQUENCE: sequence[0]}), size)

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


def _restrict(tensor: Tensor, rows: _ValidRows, is_output: bool, list_rows: _Lister) -> None:
    """Makes the tensor's operation compute its valid rows alone."""
    op = tensor.op
    if isinstance(op, Attention):
        length, position = rows.length_and_position(op.place)
        if position == op.i.dim and not is_output:
            tensor.op = dataclasses.replace(op, queries=_computed(length, op.i.extent))
        return
    assert isinstance(op, Map)
    shape = tensor.shape[:2]
    listed = list_rows(rows, shape)
    row = Axis(listed.count)
    lead = dims.unflatten(build.position(listed.offsets[row.dim], dims.product(shape)), shape)
    body = substitute(op.body, dict(zip(op.axes, lead, strict=False)))
    zeros = build.full(tensor.shape, 0, tensor.dtype) if is_output else None
    tensor.op = Map((row, *op.axes[2:]), body, place=(*lead, *indices(op.axes[2:])), into=zeros)


def _needed_rows(function: Function) -> dict[Tensor, _ValidRows]:
    """The tensors of which only the valid rows are needed."""
    tensors = function.tensors()
    users = consumers(tensors)
    attentions = [tensor.op for tensor in tensors if isinstance(tensor.op, Attention)]
    lengths = [x for op in attentions for x in _possible_lengths(op, function.inputs).values()]
    choices = [_ValidRows(length, axis) for length in dict.fromkeys(lengths) for axis in (0, 1)]
    positional = _positional(tensors, choices, function.inputs)
    needs: dict[Tensor, _ValidRows] = {}
    for tensor in reversed(tensors):
        if _place(tensor) is None or (tensor.ndim == 2 and find(Dot, *tensor.op.parts())):
            continue
        # A `Result` is a quantized row's range, which is read only together with that row.
        readers = [user for user in users[tensor] if not isinstance(user.op, Result)]
        reads = [(x, user) for user in readers for x in _loads(user) if x.tensor is tensor]
        if {user for _, user in reads} != set(readers):
            continue
        if tensor in positional:
            candidates = [positional[tensor]]
        else:
            candidates = [] if tensor in function.outputs else choices
        for rows in candidates:
            batch = tensor.shape[rows.batch_axis]
            if all(x.tensor.count == batch for x in find(Load, rows.length)) and all(
                _stays_valid(x, rows, user, needs.get(user)) for x, user in reads
            ):
                needs[tensor] = rows
                break
    return needs


def _skip(function: Function, options: Options, list_rows: _Lister) -> None:
    if not (options.skip_padding or function.ignores_padding):
        return
    needs, list_once = _needed_rows(function), functools.cache(list_rows)
    function.skips_rows = bool(needs)
    for tensor, rows in needs.items():
        _restrict(tensor, rows, tensor in function.outputs, list_once)
        if tensor in function.outputs:
            function.padded[tensor] = find(Load, rows.length)[0].tensor, rows.batch_axis


def skip_padded_rows(function: Function, options: Options) -> None:
    _skip(function, options, _listed_for_host)


def skip_padded_rows_on_device(function: Function, options: Options) -> None:
    """For a GPU, whose host must not read the number of rows. See `GpuBuilder.blocks`."""
    _skip(function, options, _listed_on_device)
