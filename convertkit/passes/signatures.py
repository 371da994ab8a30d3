"""A map's structure, with the tensors that it reads and its constant offsets factored out.

`tanh(%a[2, i])` and `tanh(%b[3, i])` have one form. Maps with equal signatures have equal values.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from convertkit.ir import dims
from convertkit.ir.dims import Atom, Axis, DataIndex, Derived, Dim, Poly
from convertkit.ir.nodes import Const, Expr, Load
from convertkit.ir.tensor import Map, Tensor


@dataclass(frozen=True)
class Signature:
    form: tuple[Hashable, ...]
    reads: tuple[Tensor, ...]  # one for each load
    offsets: tuple[int, ...]  # one for each index of each load
    loads: tuple[Load, ...] = field(default=(), compare=False)  # those in an index come first


def _constant_term(index: Dim) -> int:
    return dims.terms(index).get((), 0)


class _Numbering:
    """Value numbering: each distinct node gets a line, which refers to its operands by number."""

    def __init__(self) -> None:
        self.lines: list[Hashable] = []
        self.loads: list[Load] = []
        self._numbers: dict[Expr | Atom, str] = {}

    def name(self, value: object) -> Hashable:
        if isinstance(value, Poly):
            return frozenset(
                (tuple(sorted(map(self._number, atoms))), factor)
                for atoms, factor in value.ordered()
            )
        return self._number(value) if isinstance(value, Expr | Atom) else value

    def _number(self, value: Expr | Atom) -> str:
        if value not in self._numbers:
            self.lines.append(self._line(value))
            self._numbers[value] = f"%{len(self.lines)}"
        return self._numbers[value]

    def _line(self, value: Expr | Atom) -> Hashable:
        match value:
            case Load():
                moving = [self.name(index - _constant_term(index)) for index in value.indices]
                self.loads.append(value)
                return "load", value.dtype, value.tensor.shape, *moving
            case Expr() if not isinstance(value, Const):
                return value.op, value.dtype, *map(self.name, value.args)
            case Axis():
                return "axis", self.name(value.extent)
            case Derived():
                return value.kind, self.name(value.left), self.name(value.right)
            case DataIndex():
                return "index", self.name(value.value), value.interval
        return value  # a constant or a symbol is equal only to itself


def signature(op: Map) -> Signature:
    numbering = _Numbering()
    roots = [numbering.name(part) for part in (*op.axes, op.body)]
    loads = tuple(numbering.loads)
    return Signature(
        (*numbering.lines, tuple(roots)),
        tuple(load.tensor for load in loads),
        tuple(_constant_term(index) for load in loads for index in load.indices),
        loads,
    )
