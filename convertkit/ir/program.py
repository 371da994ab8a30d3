"""Functions over tensors, and the conditions on sizes under which they are right."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from convertkit.ir import dims
from convertkit.ir.dims import Atom, Dim, Symbol
from convertkit.ir.tensor import Tensor

HoleKey = tuple[int, int]  # a node's identity, since 1.x graphs repeat names, and an axis


class Refusal(Exception):
    """An operator cannot be converted exactly, or its inputs do not fit it."""


@dataclass(frozen=True)
class Check:
    """`slack >= 0` must hold at run time."""

    slack: Dim
    message: str

    def symbols(self) -> set[Symbol]:
        return {atom for atom in dims.free(self.slack) if isinstance(atom, Symbol)}


@dataclass(frozen=True)
class Paddable:
    """A size that a caller may pad, as `passes/paddable.py` proves."""

    largest: int
    lengths: Tensor | None  # the input of valid lengths, if the proof needs one


@dataclass
class Function:
    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    checks: list[Check] = field(default_factory=list)
    # In-place updates of inputs. The caller passes inputs whose overwritten elements the call does
    # not read, as are the free entries of a cache, so an update may be done at any point.
    writes: list[Tensor] = field(default_factory=list)
    ignores_padding: bool = False  # its caller never reads results at padded positions
    answers_texts: bool = False  # `predict` is one of its callers, and reads no such results
    skips_rows: bool = False
    # For outputs whose padded positions are skipped: the input of lengths, and the batch axis.
    padded: dict[Tensor, tuple[Tensor, int]] = field(default_factory=dict)
    # If set, those positions are skipped only where this is 1: in a second entry, for `predict`.
    skip_switch: Symbol | None = None
    paddable: dict[Symbol, Paddable] = field(default_factory=dict)

    def roots(self) -> list[Tensor]:
        symbols = [symbol for check in self.checks for symbol in check.symbols()]
        measured = sorted(symbols, key=lambda s: s.serial)
        return [*(s.source for s in measured if s.source), *self.outputs, *self.writes]

    def tensors(self) -> list[Tensor]:
        return ordered(self.roots())

    def measured(self) -> dict[Tensor, Symbol]:
        """The data-dependent sizes, by the tensor that holds each."""
        symbols = [symbol for tensor in self.tensors() for symbol in tensor.symbols()]
        symbols += [symbol for check in self.checks for symbol in check.symbols()]
        return {symbol.source: symbol for symbol in symbols if symbol.source}


def ordered(
    roots: Iterable[Tensor], operands: Callable[[Tensor], list[Tensor]] = Tensor.operands
) -> list[Tensor]:
    """The roots and all their operands, in topological order."""
    done: dict[Tensor, None] = {}
    for root in roots:
        path = [(root, iter(operands(root)))]
        while path:
            tensor, waiting = path[-1]
            operand = next((x for x in waiting if x not in done), None)
            if operand is None:
                done[tensor] = None
                path.pop()
            else:
                path.append((operand, iter(operands(operand))))
    return list(done)


def consumers(tensors: list[Tensor]) -> dict[Tensor, list[Tensor]]:
    users: dict[Tensor, list[Tensor]] = {tensor: [] for tensor in tensors}
    for tensor in tensors:
        for operand in tensor.operands():
            users[operand].append(tensor)
    return users


class Hole(Symbol):
    """A size that a 1.x graph left as 0, for the operators around it to decide."""

    def __init__(self, name: str, key: HoleKey) -> None:
        super().__init__(name)
        self.key = key


@dataclass
class Conditions:
    """The run-time checks and the inferred sizes that converters have collected so far."""

    where: str = ""
    node: int = 0  # the identity of the node that is being converted
    checks: dict[Dim, Check] = field(default_factory=dict)
    holes: dict[HoleKey, Dim] = field(default_factory=dict)
    filled: bool = False


_conditions: ContextVar[Conditions] = ContextVar("conditions")


@contextmanager
def collecting(conditions: Conditions) -> Iterator[None]:
    token = _conditions.set(conditions)
    try:
        yield
    finally:
        _conditions.reset(token)


def require(slack: Dim, message: str) -> None:
    """Refuses if `slack >= 0` cannot hold, and checks it at run time if it cannot be proved."""
    if dims.nonnegative(slack):
        return
    if dims.nonnegative(-slack - 1):
        raise Refusal(message)
    conditions = _conditions.get()
    conditions.checks.setdefault(slack, Check(slack, f"{conditions.where}: {message}"))


def same_size(a: Dim, b: Dim) -> Dim:
    """Requires two sizes to be equal, and returns one: the constant, if either is."""
    if a == b:
        return a
    for hole, size in ((dims.single_atom(a), b), (dims.single_atom(b), a)):
        if isinstance(hole, Hole) and not has_hole(dims.free(size)):
            conditions = _conditions.get()
            conditions.holes[hole.key], conditions.filled = size, True
            return size
    for slack in (a - b, b - a):
        require(slack, f"sizes {a} and {b} must be equal")
    return b if isinstance(b, int) else a


def has_hole(atoms: Iterable[Atom]) -> bool:
    return any(isinstance(atom, Hole) for atom in atoms)


def unknown_size(axis: int) -> Dim:
    conditions = _conditions.get()
    key = conditions.node, axis
    return conditions.holes.setdefault(key, Hole(f"axis {axis} of {conditions.where}", key).dim)
