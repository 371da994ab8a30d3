"""Tensors, and the closed set of operations that define them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim, Shape, Symbol
from convertkit.ir.nodes import Convolve, Dot, Expr, Load, Product, Rotated
from convertkit.ir.rewrite import Rewriter, substitute, walk

Array: TypeAlias = NDArray[np.generic]

# Each result of a dense layer starts at a multiple of this many columns of the packed matrix, so
# that a thread can store a whole vector of them.
COLUMN_ALIGNMENT = 8


@dataclass(frozen=True, eq=False)
class Op:
    """The definition of a tensor. The methods find a subclass's fields by reflection."""

    def parts(self) -> Iterator[object]:
        """The values of all fields, with tuples flattened."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            yield from value if isinstance(value, tuple) else (value,)

    def rewritten(self, rewriter: Rewriter) -> Self:
        """The same operation, with every expression and dim in it rewritten."""
        return type(self)(
            *(
                tuple(map(rewriter, value)) if isinstance(value, tuple) else rewriter(value)
                for value in vars(self).values()
            )
        )


@dataclass(frozen=True, eq=False)
class Input(Op):
    """An argument of the function, or a loop's state."""


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """A weight. It is made on demand, so that packed copies are never all in memory at once."""

    make: Callable[[], Array]


@dataclass(frozen=True, eq=False)
class Map(Op):
    """`body` for every value of the axes.

    A `view` is substituted wherever it is read. With `place`, each element goes to those indices
    and the others stay as they are: undefined, or those of `into`, which is updated in place.
    """

    axes: tuple[Axis, ...]
    body: Expr
    view: bool = False
    place: Shape | None = None
    into: Tensor | None = None


@dataclass(frozen=True, eq=False)
class MultiMap(Op):
    """Several dense layers in one kernel, which computes their products only once.

    Each of `results` is defined by a `Map`. They share all axes but the last, and their `Dot`s
    differ only in the column. The rest of the function reads them through `Result`s.
    """

    results: tuple[Tensor, ...]

    def parts(self) -> Iterator[object]:
        for result in self.results:
            yield from (*result.op.parts(), *result.shape)

    def rewritten(self, rewriter: Rewriter) -> Self:
        results = (Tensor(x.shape, x.dtype, x.op.rewritten(rewriter), x.name) for x in self.results)
        return type(self)(tuple(results))


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """Softmax of `score` along the axis `over`. It is 0 wherever `mask` is false.

    A row whose kept scores are all minus infinity is NaN. But unless the mask comes from a length,
    it is zeros if some masked score is higher.
    """

    axes: tuple[Axis, ...]
    over: Axis
    score: Expr
    mask: Expr
    by_length: bool


@dataclass(frozen=True, eq=False)
class TopK(Op):
    """For each row of `key`, the positions of its first k elements in stable sorted order.

    k is the tensor's last size. NaN counts as largest.
    """

    rows: tuple[Axis, ...]
    over: Axis
    key: Expr
    descending: bool


@dataclass(frozen=True, eq=False)
class Scan(Op):
    """Running sums of each row of `body`."""

    rows: tuple[Axis, ...]
    over: Axis
    body: Expr


@dataclass(frozen=True, eq=False)
class Attention(Op):
    """softmax(score) @ value, where `score` is in terms of `PRODUCT`, the sum of query * key.

    The result goes to `place`. Keys from `limit` on, and those where `mask` is false, have weight
    0; the other weights are multiplied by `gate`. Only the first `queries` queries are computed.
    Rows of minus infinity are as in `Softmax`. All is in float32, but the tensor may be float16: a
    result beyond that range is then stored as the nearest finite value, and a NaN stays one.
    """

    outer: tuple[Axis, ...]
    i: Axis  # queries
    j: Axis  # keys
    d: Axis  # features of a query and a key
    e: Axis  # features of a value
    query: Expr
    key: Expr
    value: Expr
    score: Expr
    mask: Expr
    gate: Expr
    limit: Dim
    masked: bool  # whether any key can be left out
    queries: Dim
    place: Shape


PRODUCT = Product("float32")


@dataclass(frozen=True, eq=False)
class Loop(Op):
    """Runs `count` times, or only while `condition`, which is one of the states, is true.

    The body is whatever depends on `step` or on `states`. Each run turns `states` into `updates`,
    and gives one row of each of `emits`. The results are the stacked emits, then the final states.
    Rows that were never reached are zeros. A `fused` loop is one kernel, body and all.
    """

    count: Dim
    step: Symbol
    states: tuple[Tensor, ...]
    initial: tuple[Tensor, ...]
    updates: tuple[Tensor, ...]
    emits: tuple[Tensor, ...]
    condition: Tensor | None
    fused: bool = False


@dataclass(frozen=True, eq=False)
class If(Op):
    """Its results are `then` if the one bool in `condition` is true, and `otherwise` if not.

    What only one side needs is computed only when that side is chosen.
    """

    condition: Tensor
    then: tuple[Tensor, ...]
    otherwise: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Result(Op):
    """One result of the operation that defines `owner`.

    That is a `Loop`, an `If` or a `MultiMap`, none of which has elements itself, or a map that has
    `row_ranges`.
    """

    owner: Tensor
    position: int


@dataclass(frozen=True)
class _Uses:
    """The symbols and tensors that one operation uses, cached because every pass asks."""

    op: Op
    symbols: list[Symbol]
    reads: list[Tensor]


class Tensor:
    """A value in the graph. `tensor[i, j]` is the expression for one element."""

    def __init__(self, shape: Sequence[Dim], dtype: str, op: Op, name: str = "") -> None:
        self.shape: Shape = tuple(shape)
        self.dtype, self.op, self.name = dtype, op, name
        self.unpacked: Tensor | None = None  # what it was before `pack_tokens`, if that changed it
        self._found: _Uses | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Dim:
        return dims.product(self.shape)

    def __getitem__(self, indices: Dim | Sequence[Dim]) -> Expr:
        indices = tuple(indices) if isinstance(indices, Sequence) else (indices,)
        if isinstance(self.op, Map) and self.op.view:
            return self.inlined(indices)
        return self.load(indices)

    def load(self, indices: Sequence[Dim]) -> Load:
        """A `Load` of one element. Unlike indexing, this does not inline a view."""
        at = (0 if size == 1 else index for index, size in zip(indices, self.shape, strict=True))
        return Load(self.dtype, self, tuple(at))

    def inlined(self, indices: Sequence[Dim]) -> Expr:
        """The body of this map, at these indices."""
        assert isinstance(self.op, Map)
        return substitute(self.op.body, dict(zip(self.op.axes, indices, strict=True)))

    def _uses(self) -> _Uses:
        if self._found is None or self._found.op is not self.op:
            parts = list(self.op.parts())
            nodes = list(walk(*parts, *self.shape))
            readers = (x for x in nodes if isinstance(x, Load | Dot | Convolve | Rotated))
            named = [arg for x in readers for arg in x.args]
            reads = dict.fromkeys(x for x in named + parts if isinstance(x, Tensor))
            self._found = _Uses(self.op, [x for x in nodes if isinstance(x, Symbol)], list(reads))
        return self._found

    def symbols(self) -> list[Symbol]:
        return list(self._uses().symbols)

    def size_symbols(self) -> list[Symbol]:
        """The symbols in its shape."""
        return [x for x in walk(*self.shape) if isinstance(x, Symbol)]

    def reads(self) -> list[Tensor]:
        """The tensors that the operation names, in order of appearance."""
        return list(self._uses().reads)

    def operands(self) -> list[Tensor]:
        """The tensors that it reads, and those that hold its data-dependent sizes."""
        sources = [symbol.source for symbol in self.symbols() if symbol.source is not None]
        return list(dict.fromkeys(self.reads() + sources))

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def constant(array: Array, name: str = "") -> Tensor:
    return Tensor(array.shape, array.dtype.name, Constant(lambda: array), name)


def row_ranges(tensor: Tensor) -> list[Tensor]:
    """The minimum and the scale of each row, if `tensor` is the codes of a `Rotated`."""
    match tensor.op:
        case Map(body=Rotated(levels=levels)) if levels:
            rows = tensor.shape[:-1]
            return [Tensor(rows, "float32", Result(tensor, n), tensor.name) for n in range(2)]
    return []


def reshape_source(tensor: Tensor) -> Tensor | None:
    """The tensor of which this one is a plain reshape, if any. The two can share their memory."""
    op = tensor.op
    if isinstance(op, Map) and op.place is None and isinstance(op.body, Load):
        in_order = offset(op.body) == dims.flatten(indices(op.axes), tensor.shape)
        if in_order and op.body.tensor.count == tensor.count:
            return op.body.tensor
    return None


def first_column(dot: Dot, axis: Axis) -> int:
    """The column of the packed matrix that `dot` takes where `axis`, a map's last, is 0."""
    (column,) = dims.fixed([substitute(dot.column, {axis: 0})])
    return column


def offset(load: Load) -> Dim:
    """Where a load reads, in elements from the start of its tensor."""
    return dims.flatten(load.indices, load.tensor.shape)


def flat(tensor: Tensor, position: Dim) -> Load:
    """The load at an offset from the start of a tensor."""
    return Load(tensor.dtype, tensor, (*[0] * (tensor.ndim - 1), position))


def indices(axes: Sequence[Axis]) -> Shape:
    return tuple(axis.index for axis in axes)


def extents(axes: Sequence[Axis]) -> Shape:
    return tuple(axis.extent for axis in axes)
