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
from dataclasses import dataclass, field

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Axis, DataIndex, Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Dot, Load, Select, Threshold
from convertkit.ir.program import Function, consumers
from convertkit.ir.rewrite import Rewriter, find, replace, substitute, walk
from convertkit.ir.tensor import Attention, Map, Result, Tensor, indices, offset
from convertkit.passes.options import Options

_BATCH = Axis(dims.MAX_SIZE)


@dataclass(frozen=True)
class _Rows:
    """The valid positions of a tensor whose first two axes are batch and time, in either order."""

    length: Dim  # of the sequence numbered _BATCH
    batch: int

    def of(self, at: Shape) -> tuple[Dim, Dim]:
        """The length that applies at these indices, and the position."""
        return substitute(self.length, {_BATCH: at[self.batch]}), at[1 - self.batch]


def _candidates(op: Attention, inputs: list[Tensor]) -> dict[Dim, Dim]:
    """What an attention's limit reads from inputs that hold one number for each sequence.

    Each comes with its form for any sequence.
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
            found[atom.dim] = substitute(atom.dim, {batch: _BATCH.dim})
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
    """The inputs from which on this attention's queries are padding."""
    candidates = _candidates(op, inputs)
    if any(op.i in x.free for x in find(Select, op.limit)):  # a condition on the query alone
        return [n for n in candidates if _hides_queries(op, n)]
    return [n for n in candidates if _is_self_attention(op) and _hides_keys(op, n)]


def _place(tensor: Tensor) -> Shape | None:
    op = tensor.op
    if isinstance(op, Map) and op.place is None and tensor.ndim >= 2:
        return indices(op.axes)
    return op.place if isinstance(op, Attention) and op.i.index in op.place[:2] else None


def _loads(tensor: Tensor) -> list[Load]:
    return [load for load in find(Load, *tensor.op.parts()) if load.tensor.ndim >= 2]


def _positional(
    tensors: list[Tensor], choices: list[_Rows], inputs: list[Tensor]
) -> dict[Tensor, _Rows]:
    """The tensors that run over the positions of some attention's queries."""
    found: dict[Tensor, _Rows] = {}
    for tensor in tensors:
        op, at = tensor.op, _place(tensor)
        if at is None:
            continue
        if isinstance(op, Attention):
            known = {(n, op.i.index): op.i.extent for n in _query_lengths(op, inputs)}
        else:
            sources = ((x, found[x.tensor]) for x in _loads(tensor) if x.tensor in found)
            known = {rows.of(x.indices): x.tensor.shape[1 - rows.batch] for x, rows in sources}
        fitting = [rows for rows in choices if rows.of(at) in known]
        # A tensor that mixes two sequences, or has more positions than they do, runs over neither.
        if len(fitting) == 1:
            (rows,) = fitting
            if dims.nonnegative(known[rows.of(at)] - tensor.shape[1 - rows.batch]):
                found[tensor] = rows
    return found


def _stays_valid(load: Load, rows: _Rows, reader: Tensor, need: _Rows | None) -> bool:
    """Whether the load matters only where it reads a valid position."""
    length, position = rows.of(load.indices)
    op, size = reader.op, load.tensor.shape[1 - rows.batch]
    if position in (0, (length - 1) % size):
        return True
    if need and need.of(_place(reader) or ()) == (length, position):
        return True
    if isinstance(op, Attention):
        return position == op.j.dim and _hides_keys(op, length)
    guard = expr.below(position, length)
    unguarded = Rewriter(
        rule=lambda x: x.otherwise if isinstance(x, Select) and x.condition is guard else x
    )
    return load not in find(Load, *map(unguarded, op.parts()))


@dataclass
class _Skipper:
    lists: dict[tuple[_Rows, Shape], Tensor] = field(default_factory=dict)

    @staticmethod
    def _computed(length: Dim, size: Dim) -> Dim:
        whole = expr.select(expr.below(0, length), expr.number(length), expr.number(size))
        return dims.clamp(expr.to_dim(whole), 0, size)

    def _row_list(self, rows: _Rows, shape: Shape) -> Tensor:
        def live(at: Shape) -> Expr:
            length, position = rows.of(dims.unflatten(at[0], shape))
            return expr.below(position, self._computed(length, shape[1 - rows.batch]))

        if (rows, shape) not in self.lists:
            self.lists[rows, shape] = build.true_positions(
                build.compute([dims.product(shape)], live)
            )
        return self.lists[rows, shape]

    def restrict(self, tensor: Tensor, rows: _Rows, is_output: bool) -> None:
        op = tensor.op
        if isinstance(op, Attention):
            length, position = rows.of(op.place)
            if position == op.i.dim and not is_output:
                tensor.op = dataclasses.replace(op, queries=self._computed(length, op.i.extent))
            return
        assert isinstance(op, Map)
        listed = self._row_list(rows, tensor.shape[:2])
        live = Axis(listed.count)
        lead = dims.unflatten(
            build.position(listed[live.dim], dims.product(tensor.shape[:2])), tensor.shape[:2]
        )
        body = substitute(op.body, dict(zip(op.axes, lead, strict=False)))
        zeros = build.full(tensor.shape, 0, tensor.dtype) if is_output else None
        tensor.op = Map(
            (live, *op.axes[2:]), body, place=(*lead, *indices(op.axes[2:])), into=zeros
        )


def skip_padded_rows(function: Function, options: Options) -> None:
    if not (options.skip_padding or function.ignores_padding):
        return
    tensors = function.tensors()
    users = consumers(tensors)
    attentions = [tensor.op for tensor in tensors if isinstance(tensor.op, Attention)]
    lengths = [x for op in attentions for x in _candidates(op, function.inputs).values()]
    choices = [_Rows(length, batch) for length in dict.fromkeys(lengths) for batch in (0, 1)]
    positional = _positional(tensors, choices, function.inputs)
    needs: dict[Tensor, _Rows] = {}
    for tensor in reversed(tensors):
        if _place(tensor) is None or (tensor.ndim == 2 and find(Dot, *tensor.op.parts())):
            continue
        # The ranges of quantized rows are results, which are read only beside those rows.
        readers = [user for user in users[tensor] if not isinstance(user.op, Result)]
        reads = [(x, user) for user in readers for x in _loads(user) if x.tensor is tensor]
        if {user for _, user in reads} != set(readers):
            continue
        if tensor in positional:
            candidates = [positional[tensor]]
        else:
            candidates = [] if tensor in function.outputs else choices
        for rows in candidates:
            sized = all(x.tensor.count == tensor.shape[rows.batch] for x in find(Load, rows.length))
            if sized and all(_stays_valid(x, rows, user, needs.get(user)) for x, user in reads):
                needs[tensor] = rows
                break
    skipper, function.skips_rows = _Skipper(), bool(needs)
    for tensor, rows in needs.items():
        skipper.restrict(tensor, rows, tensor in function.outputs)
        if tensor in function.outputs:
            function.padded[tensor] = find(Load, rows.length)[0].tensor, rows.batch
