"""Computes only the rows that are read.

    before:  %h[i, j, k] = sum(l: %x[i, j, l] * %w[k, l])
             %y[i, k] = tanh(%h[i, 0, k])
    after:   %h[i, k] = sum(l: %x[i, 0, l] * %w[k, l])
             %y[i, k] = tanh(%h[i, k])

Readers are visited before what they read, so a slice or a gather moves back through dense layers,
norms, residuals and attention's queries. It stops at a tensor whose readers want different rows.
If that is a joint projection of queries, keys and values, `projections.py` may split it.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Atom, Axis, Dim, Shape
from convertkit.ir.nodes import Branch, Convolve, Expr, Load, Positive, Reduce, Select, Winograd
from convertkit.ir.program import Function, consumers
from convertkit.ir.regions import Regions
from convertkit.ir.rewrite import Rewriter, find, replace, substitute
from convertkit.ir.tensor import Attention, Map, Tensor, extents, indices
from convertkit.passes.attention import sum_of_products
from convertkit.passes.inlining import pinned_tensors
from convertkit.passes.options import Options
from convertkit.passes.projections import split_projection

_NUMBER = Axis(dims.MAX_SIZE)  # stands for the number of any row among those that are read


@dataclass(frozen=True)
class _Rows:
    """The rows of a tensor that a load reads: `count` of those along `axis`."""

    axis: Axis  # of the tensor's own operation
    row: Dim  # in terms of `_NUMBER` and of the operation's other axes
    count: Dim


def _axes(tensor: Tensor) -> list[Axis | None]:
    """The axis of the operation that runs along each of the tensor's sizes but the last."""
    op = tensor.op
    if isinstance(op, Map):
        return list(op.axes[:-1])
    assert isinstance(op, Attention)
    by_index: dict[Dim, Axis] = {axis.dim: axis for axis in (*op.outer, op.i)}
    return [by_index.get(index) for index in op.place[:-1]]


def _loads_of(tensor: Tensor, *parts: object) -> list[Load]:
    return [load for load in find(Load, *parts) if load.tensor is tensor]


def _loops_around(load: Load, reader: Tensor) -> list[Axis] | None:
    """The axes for all of whose values `reader` makes this load, or None if it may skip some."""
    match op := reader.op:
        case Map(place=None):
            body, axes = op.body, op.axes
        case Attention() if load not in find(Load, *(x for x in op.parts() if x is not op.query)):
            body, axes = op.query, (*op.outer, op.i, op.d)
        case _:
            return None
    if load in find(Load, *find(Branch, body), *find(Convolve, body), *find(Winograd, body)):
        return None
    return [*axes, *(axis for x in find(Reduce, body) for axis in x.axes)]


def _within_length(row: Dim, load: Load, reader: Tensor) -> Dim:
    """`row`, kept below a length from which on `reader` discards the load.

    A mask of padded positions then still lets `padding.py` skip them in the layers before.
    """
    if isinstance(reader.op, Map):
        for x in find(Select, reader.op.body):
            if x.then is load and isinstance(x.condition, Positive):
                length, unguarded = x.condition.dim + row, replace(reader.op.body, {x: x.otherwise})
                is_length = isinstance(dims.single_atom(length), dims.DataIndex)
                if is_length and load not in find(Load, unguarded):
                    return dims.minimum(row, dims.maximum(length - 1, 0))
    return row


def _rows_read(load: Load, reader: Tensor, along: int) -> tuple[_Rows, Dim] | None:
    """The rows that a load picks along one size, and which of them it reads."""
    tensor, own = load.tensor, _axes(load.tensor)
    axis, index = own[along], load.indices[along]
    if axis is None or axis.extent == 1:
        return None
    if isinstance(tensor.op, Attention) and axis is not tensor.op.i:
        return None
    renamed: dict[Atom, Dim] = {}
    for other, at in zip(own, load.indices, strict=False):
        atom = dims.single_atom(at)
        if other and other is not axis and isinstance(atom, Axis) and atom.extent == other.extent:
            renamed[atom] = other.dim

    def counters(row: Dim) -> list[Axis]:
        return [x for x in dims.free(row) if isinstance(x, Axis) and x not in renamed]

    found = counters(index) or [Axis(1)]
    if (
        len(found) > 1
        or counters(found[0].extent)
        or not _are_fewer(found[0].extent, index, axis.extent)
    ):
        return None
    (which,) = found
    # The rows are computed even if the reader is empty, when their indices may be out of range.
    loops = _loops_around(load, reader)
    sizes = build.put(tensor.shape, along, which.extent)
    if loops is None or not all(x.extent in sizes or dims.nonnegative(x.extent - 1) for x in loops):
        return None
    if set(counters(guarded := _within_length(index, load, reader))) <= {which}:
        index = guarded
    row = substitute(index, {**renamed, which: _NUMBER.dim})
    return _Rows(axis, row, which.extent), which.index


def _are_fewer(count: Dim, row: Dim, size: Dim) -> bool:
    """Whether it pays to compute `count` rows in place of `size`."""
    if count == 1:
        return True
    if dims.nonnegative(count - size):
        return False
    if find(Load, row):
        return True  # see `_narrowed`
    return dims.nonnegative(size - count) and 2 * dims.interval(count)[1] <= dims.interval(size)[1]


def _chosen(condition: Expr, then: Dim, otherwise: Dim, size: Dim) -> Dim:
    return build.position(expr.select(condition, expr.number(then), expr.number(otherwise)), size)


def _narrowed(tensor: Tensor, along: int, rows: _Rows) -> tuple[Tensor, Expr]:
    """A tensor of those rows alone, and the condition under which it is indexed by their number.

    A gather may turn out to have more rows than there are. The tensor then has each row once, as
    before, and is indexed by position.
    """
    op, size, count = tensor.op, rows.axis.extent, rows.count
    if count == 1 or dims.nonnegative(size - count):
        axis, by_number = Axis(count), expr.const(True, "bool")
        row = substitute(rows.row, {_NUMBER: axis.index})
    else:
        axis, by_number = Axis(dims.minimum(count, size)), expr.below(count, size)
        row = _chosen(by_number, substitute(rows.row, {_NUMBER: axis.index}), axis.index, size)
    kept = [] if count == 1 else [axis]  # a single row has no axis
    moved = op.rewritten(Rewriter({rows.axis: row}))
    if isinstance(moved, Attention):
        assert isinstance(op, Attention)
        place = build.put(op.place, along, *indices(kept))
        moved = dataclasses.replace(moved, i=axis, queries=axis.extent, place=place)
    else:
        assert isinstance(moved, Map)
        moved = Map(build.put(moved.axes, along, *kept), moved.body)
    shape = build.put(tensor.shape, along, *extents(kept))
    return Tensor(shape, tensor.dtype, moved, tensor.name), by_number


def _works_by_rows(tensor: Tensor, rows: _Rows) -> bool:
    """Whether each row of the tensor comes from the same row of its operands, unlike a window's."""
    op = tensor.op
    if isinstance(op, Attention):
        # The first few queries of a masked attention show `padding.py` where its padding begins.
        return rows.count == 1 or bool(find(Load, rows.row)) or not op.masked
    at = (index for load in find(Load, *op.parts()) for index in load.indices)
    return all(index == rows.axis.dim for index in at if rows.axis in dims.free(index))


def _after_products(tensors: list[Tensor]) -> set[Tensor]:
    """Products and attention, and the maps that follow them. Elsewhere fusion saves the work."""
    found: set[Tensor] = set()
    for tensor in tensors:
        match op := tensor.op:
            case Attention():
                found.add(tensor)
            case Map(place=None) if not find(Convolve, op.body) and not find(Winograd, op.body):
                if sum_of_products(op.body) or not found.isdisjoint(tensor.reads()):
                    found.add(tensor)
    return found


class _Narrower:
    """One sweep over a function, from its results back."""

    def __init__(self, function: Function, alone: bool) -> None:
        self._tensors, self._alone = function.tensors(), alone
        self._users = defaultdict(list, consumers(self._tensors))
        regions, top = Regions(function), function.roots()[0]
        self._nested = {x for x in self._tensors if not regions.same_region(x, top)}
        self._pinned = pinned_tensors(function, self._tensors)
        self._candidates = _after_products(self._tensors) - self._nested - self._pinned

    def sweep(self) -> bool:
        """Whether it split a projection, and so has to start again."""
        for tensor in reversed(self._tensors):
            readers = self._users[tensor]
            if tensor in self._candidates and self._nested.isdisjoint(readers):
                reads = [(x, user) for user in readers for x in _loads_of(tensor, *user.op.parts())]
                sizes = range(tensor.ndim - 1)
                if not any(self._narrow(tensor, reads, n) for n in sizes) and self._split(reads):
                    return True
        return False

    def _narrow(self, tensor: Tensor, reads: list[tuple[Load, Tensor]], along: int) -> bool:
        wanted: set[_Rows] = set()
        numbers: dict[Expr, Dim] = {}
        for load, reader in reads:
            if not (found := _rows_read(load, reader, along)):
                return False
            rows, numbers[load] = found
            wanted.add(rows)
        if len(wanted) != 1 or not _works_by_rows(tensor, rows):
            return False
        fewer, by_number = _narrowed(tensor, along, rows)

        def moved(load: Load) -> Load:
            at: Shape = ()
            if fewer.ndim == tensor.ndim:
                at = (_chosen(by_number, numbers[load], load.indices[along], fewer.shape[along]),)
            return fewer.load(build.put(load.indices, along, *at))

        rewriter = Rewriter(rule=lambda same: same)
        rewriter.expressions.update({load: moved(load) for load, _ in reads})
        for reader in self._users[tensor]:
            reader.op = reader.op.rewritten(rewriter)
        for operand in tensor.operands():
            self._users[operand].remove(tensor)
        for operand in fewer.operands():
            self._users[operand].append(fewer)
        return True

    def _split(self, reads: list[tuple[Load, Tensor]]) -> bool:
        """Gives an attention's queries a projection of their own, if only some rows are read.

        Another function may use the joint matrix, which would then be stored beside its parts.
        """
        readers = {reader for _, reader in reads}
        if not self._alone or len(readers) != 1:
            return False
        for load, reader in reads:
            sizes = range(load.tensor.ndim - 1)
            if isinstance(reader.op, Attention) and any(_rows_read(load, reader, n) for n in sizes):
                return split_projection(load, reader, self._users, self._pinned)
        return False


def compute_read_rows(functions: Sequence[Function], _: Options) -> None:
    for function in functions:
        while function.roots() and _Narrower(function, alone=len(functions) == 1).sweep():
            pass
