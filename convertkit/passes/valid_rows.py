"""Finds the tensors that are needed only before each sequence's valid length. It rewrites nothing.

    needed at valid rows:  %x, in  %y[i] = tanh(%x[i, 0])
                           %x, in  %y[i] = sum(j: select(j < %lengths[i], %x[i, j], 0))
    needed in full:        %x, in  %y[i] = sum(j: %x[i, j])

An input is a length of some attention's queries if the mask provably hides every query from that
position on, or, in self-attention, every key. Outputs that run over those positions may be declared
needed at valid ones only. Needs are traced backward, and a tensor that anything reads at padded
positions is needed in full, so valid results never change. A length of 0 or less counts as
"everything", because a pooler then reads the last position.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, DataIndex, Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Convolve, Dot, Load, Select, Threshold, Winograd
from convertkit.ir.program import Function, consumers
from convertkit.ir.rewrite import Rewriter, find, replace, substitute, walk
from convertkit.ir.tensor import Attention, Map, Result, Tensor, indices, offset

SEQUENCE = Axis(dims.MAX_SIZE)  # stands for the number of any sequence in the batch


@dataclass(frozen=True)
class ValidRows:
    """The valid positions of a tensor whose first two axes are batch and time, in either order."""

    length: Dim  # of the sequence numbered SEQUENCE
    batch_axis: int

    def length_and_position(self, at: Shape) -> tuple[Dim, Dim]:
        """The length that applies at these indices, and the position."""
        return substitute(self.length, {SEQUENCE: at[self.batch_axis]}), at[1 - self.batch_axis]

    def batch_first(self, pair: Shape) -> tuple[Dim, Dim]:
        """The first two of these sizes or indices, as that of the batch and that of time."""
        return pair[self.batch_axis], pair[1 - self.batch_axis]

    @property
    def lengths(self) -> Tensor:
        return find(Load, self.length)[0].tensor


def _possible_lengths(op: Attention, inputs: list[Tensor]) -> dict[Dim, Dim]:
    """The per-sequence inputs that an attention's limit reads, which may be valid lengths.

    Maps each, as the attention indexes it, to the same input indexed by `SEQUENCE`.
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
            found[atom.dim] = substitute(atom.dim, {batch: SEQUENCE.dim})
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


def _convolves(tensor: Tensor) -> bool:
    """Whether its kernel works on whole images, and so neither reads nor writes single rows."""
    return any(isinstance(x, Convolve | Winograd) for x in walk(*tensor.op.parts()))


def _place(tensor: Tensor) -> Shape | None:
    """The indices that the operation stores to, if it is of a kind that can skip rows."""
    op = tensor.op
    if _convolves(tensor):
        return None
    if isinstance(op, Map) and op.place is None and tensor.ndim >= 2:
        return indices(op.axes)
    return op.place if isinstance(op, Attention) and op.i.index in op.place[:2] else None


def _loads(tensor: Tensor) -> list[Load]:
    return [load for load in find(Load, *tensor.op.parts()) if load.tensor.ndim >= 2]


def _positional(
    tensors: list[Tensor], choices: list[ValidRows], inputs: list[Tensor]
) -> dict[Tensor, ValidRows]:
    """The tensors that have a row for each query of some attention, and their valid rows."""
    found: dict[Tensor, ValidRows] = {}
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


def _stays_valid(load: Load, rows: ValidRows, reader: Tensor, need: ValidRows | None) -> bool:
    """Whether `reader` uses this load at valid positions only, given its own `need`."""
    length, position = rows.length_and_position(load.indices)
    op, size = reader.op, load.tensor.shape[1 - rows.batch_axis]
    if position in (0, (length - 1) % size):  # as poolers read
        return True
    if need and need.length_and_position(_place(reader) or ()) == (length, position):
        return True
    if isinstance(op, Attention):
        # The score of a hidden key decides whether a row with no weight is NaN.
        scored = load in find(Load, op.score, op.mask)
        return position == op.j.dim and _hides_keys(op, length) and not scored
    guard = expr.below(position, length)
    unguarded = Rewriter(
        rule=lambda x: x.otherwise if isinstance(x, Select) and x.condition is guard else x
    )
    return load not in find(Load, *map(unguarded, op.parts()))


def computed_length(length: Dim, size: Dim) -> Dim:
    """How many positions of a sequence are computed."""
    whole = expr.select(expr.below(0, length), expr.number(length), expr.number(size))
    return dims.clamp(expr.to_dim(whole), 0, size)


def _only_loads(reader: Tensor, tensor: Tensor) -> bool:
    """Whether `reader` takes single elements of `tensor`, and never the whole of it."""
    named = any(part is tensor for part in reader.op.parts())
    return not named and not _convolves(reader) and any(x.tensor is tensor for x in _loads(reader))


def _can_skip(tensor: Tensor, rows: ValidRows) -> bool:
    """Whether the tensor has a row for each position of each sequence, which it can leave out."""
    batch, size = rows.batch_first(tensor.shape)
    if isinstance(op := tensor.op, Attention) and rows.batch_first(op.place)[1] != op.i.index:
        return False
    return size != 1 and rows.lengths.count == batch


def needed_rows(
    function: Function, skips_outputs: bool, derived_lengths: Sequence[Tensor] = ()
) -> dict[Tensor, ValidRows]:
    """The tensors of which only the valid rows are needed.

    `skips_outputs` says that the caller reads no output past the lengths that it gave.
    `derived_lengths` are tensors that may serve as lengths, besides the inputs.
    """
    tensors = function.tensors()
    users = consumers(tensors)
    attentions = [tensor.op for tensor in tensors if isinstance(tensor.op, Attention)]
    sources = [*function.inputs, *derived_lengths]
    lengths = [x for op in attentions for x in _possible_lengths(op, sources).values()]
    if not lengths:
        return {}
    choices = [ValidRows(length, axis) for length in dict.fromkeys(lengths) for axis in (0, 1)]
    positional = _positional(tensors, choices, function.inputs)
    needs: dict[Tensor, ValidRows] = {}
    for tensor in reversed(tensors):
        if _place(tensor) is None or (tensor.ndim == 2 and find(Dot, *tensor.op.parts())):
            continue
        # A `Result` is a quantized row's range, which is read only together with that row.
        readers = [user for user in users[tensor] if not isinstance(user.op, Result)]
        if not all(_only_loads(user, tensor) for user in readers):
            continue
        if tensor in function.outputs and not (
            skips_outputs and tensor in positional and isinstance(tensor.op, Map)
        ):
            continue
        reads = [(x, user) for user in readers for x in _loads(user) if x.tensor is tensor]
        for rows in [positional[tensor]] if tensor in positional else choices:
            if _can_skip(tensor, rows) and all(
                _stays_valid(x, rows, user, needs.get(user)) for x, user in reads
            ):
                needs[tensor] = rows
                break
    return needs
