"""Walking and rebuilding expressions, through the dims inside them too."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar, overload

from convertkit.ir import dims, expr
from convertkit.ir.dims import Atom, Axis, DataIndex, Derived, DerivedKind, Dim, Poly
from convertkit.ir.nodes import (
    Binary,
    Branch,
    Cast,
    Compare,
    Expr,
    Load,
    Node,
    Number,
    Positive,
    Reduce,
    Select,
    node,
)

AnyAtom = TypeVar("AnyAtom", bound=Atom)
Other = TypeVar("Other")

_DERIVED: dict[DerivedKind, Callable[[Dim, Dim], Dim]] = {
    "div": operator.floordiv,
    "mod": operator.mod,
    "min": dims.minimum,
    "max": dims.maximum,
}


def _atoms(poly: Poly) -> list[Atom]:
    return sorted(poly.atoms, key=lambda atom: atom.serial)


def children(value: object) -> Iterable[object]:
    match value:
        case Expr():
            return value.args
        case Poly():
            return _atoms(value)
        case Axis():
            return (value.extent,)
        case Derived():
            return value.left, value.right
        case DataIndex():
            return (value.value,)
    return ()


def walk(*roots: object) -> Iterator[Expr | Poly | Atom]:
    """Every distinct expression, polynomial and atom under the roots, parents first."""
    seen: set[int] = set()
    pending = list(reversed(roots))
    while pending:
        value = pending.pop()
        if isinstance(value, Expr | Atom | Poly) and id(value) not in seen:
            seen.add(id(value))
            yield value
            pending.extend(reversed(list(children(value))))


def find(operation: type[Node], *roots: object) -> list[Node]:
    return [value for value in walk(*roots) if isinstance(value, operation)]


class Rewriter:
    """A memoised, bottom-up rewrite: substitutes `values` for atoms, then applies `rule`."""

    def __init__(
        self,
        values: Mapping[AnyAtom, Dim] | None = None,
        rule: Callable[[Expr], Expr] | None = None,
    ) -> None:
        self._values: dict[Atom, Dim] = dict(values.items()) if values else {}
        self._rule = rule
        self.expressions: dict[Expr, Expr] = {}  # what each has become
        self._polynomials: dict[Poly, Dim] = {}

    @overload
    def __call__(self, value: Expr) -> Expr: ...
    @overload
    def __call__(self, value: Dim) -> Dim: ...
    @overload
    def __call__(self, value: Other) -> Other: ...

    def __call__(self, value: object) -> object:
        if not isinstance(value, Expr | Poly):
            return value
        if self._rule is None and value.free.isdisjoint(self._values):
            return value
        if isinstance(value, Poly):
            if value not in self._polynomials:
                self._polynomials[value] = self._poly(value)
            return self._polynomials[value]
        if value not in self.expressions:
            changed = [self(arg) is not arg for arg in value.args]
            new = self._rebuilt(value) if any(changed) else value
            self.expressions[value] = self._rule(new) if self._rule else new
        return self.expressions[value]

    def _rebuilt(self, old: Expr) -> Expr:
        """`old` with its operands rewritten, simplified again."""
        match old:
            case Binary():
                return expr.binary(old.kind, self(old.left), self(old.right))
            case Compare():
                return expr.compare(old.kind, self(old.left), self(old.right))
            case Select():
                return expr.select(self(old.condition), self(old.then), self(old.otherwise))
            case Branch():
                return expr.branch(self(old.condition), self(old.then), self(old.otherwise))
            case Cast():
                return expr.cast(self(old.source), old.dtype)
            case Number():
                return expr.number(self(old.dim), old.dtype)
            case Positive():
                return expr.below(0, self(old.dim))
        return node(old.op, old.dtype, *map(self, old.args))

    def _poly(self, old: Poly) -> Dim:
        new = {atom: self._atom(atom) for atom in _atoms(old)}
        if all(dims.single_atom(value) is atom for atom, value in new.items()):
            return old
        if only := dims.single_atom(old):
            return new[only]
        parts = (
            dims.product([factor, *(new[atom] for atom in monomial)])
            for monomial, factor in old.terms.items()
        )
        return dims.polynomial(term for part in parts for term in dims.terms(part).items())

    def _atom(self, atom: Atom) -> Dim:
        if isinstance(atom, Derived):
            left, right = self(atom.left), self(atom.right)
            if left is not atom.left or right is not atom.right:
                return _DERIVED[atom.kind](left, right)
        elif isinstance(atom, DataIndex) and (value := self(atom.value)) is not atom.value:
            return expr.to_dim(value)
        return self._values.get(atom, atom.dim)


@overload
def substitute(value: Load, values: Mapping[AnyAtom, Dim]) -> Load: ...
@overload
def substitute(value: Reduce, values: Mapping[AnyAtom, Dim]) -> Reduce: ...
@overload
def substitute(value: Expr, values: Mapping[AnyAtom, Dim]) -> Expr: ...
@overload
def substitute(value: Dim, values: Mapping[AnyAtom, Dim]) -> Dim: ...


def substitute(value: Expr | Dim, values: Mapping[AnyAtom, Dim]) -> Expr | Dim:
    """`value` with dims substituted for some axes or symbols."""
    return Rewriter(values)(value)


@overload
def replace(value: Expr, replacements: Mapping[Expr, Expr]) -> Expr: ...
@overload
def replace(value: Dim, replacements: Mapping[Expr, Expr]) -> Dim: ...


def replace(value: Expr | Dim, replacements: Mapping[Expr, Expr]) -> Expr | Dim:
    """`value` with whole subexpressions replaced."""
    rewriter = Rewriter(rule=lambda same: same)
    rewriter.expressions.update(replacements)
    return rewriter(value)
