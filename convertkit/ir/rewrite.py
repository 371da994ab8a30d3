"""Walking and rebuilding expressions, through the dims inside them too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from convertkit.ir import dims, expr
from convertkit.ir.dims import Atom, Axis, Derived, Dim, Poly
from convertkit.ir.expr import Expr

_BINARY = {"add", "sub", "mul", "div", "rem", "and", "or", "xor", "min", "max"}
_DERIVED: dict[str, Callable[..., Dim]] = {
    "div": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "min": dims.minimum,
    "max": dims.maximum,
    "value": expr.to_dim,
}


def children(value: Any) -> Iterable[Any]:
    if isinstance(value, Expr | Derived):
        return value.args
    if isinstance(value, Poly):
        return sorted(value.atoms, key=lambda atom: atom.serial)
    return (value.extent,) if isinstance(value, Axis) else ()


def walk(*roots: Any) -> Iterator[Any]:
    """Every distinct expression and atom under the roots, parents first."""
    seen: set[int] = set()
    pending = list(reversed(roots))
    while pending:
        value = pending.pop()
        if isinstance(value, Expr | Atom | Poly) and id(value) not in seen:
            seen.add(id(value))
            yield value
            pending.extend(reversed(list(children(value))))


def find(op: str, *roots: Any) -> list[Expr]:
    return [value for value in walk(*roots) if isinstance(value, Expr) and value.op == op]


def _rebuild(old: Expr, args: list[Any]) -> Expr:
    if old.op in _BINARY:
        return expr.binary(old.op, *args)
    if old.op in ("less", "less_equal", "equal"):
        return expr.compare(old.op, *args)
    if old.op in ("select", "branch"):
        return expr.select(args[0], args[1], args[2], old.op)
    if old.op == "cast":
        return expr.cast(args[0], old.dtype)
    if old.op == "number":
        return expr.number(args[0], old.dtype)
    if old.op == "positive":
        return expr.below(0, args[0])
    return expr.node(old.op, old.dtype, *args)


class Rewriter:
    """Replaces atoms by `values`, and each rebuilt expression by what `rule` makes of it."""

    def __init__(
        self, values: Mapping[Any, Dim] | None = None, rule: Callable[[Expr], Expr] | None = None
    ) -> None:
        self.values, self.rule = values or {}, rule
        self.done: dict[Any, Any] = {}

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, Expr | Poly):
            return value
        if self.rule is None and value.free.isdisjoint(self.values):
            return value
        if value not in self.done:
            self.done[value] = self._expr(value) if isinstance(value, Expr) else self._poly(value)
        return self.done[value]

    def _expr(self, old: Expr) -> Expr:
        args = [self(arg) for arg in old.args]
        same = all(new is arg for new, arg in zip(args, old.args, strict=True))
        new = old if same else _rebuild(old, args)
        return self.rule(new) if self.rule else new

    def _poly(self, old: Poly) -> Dim:
        new = {atom: self._atom(atom) for atom in children(old)}
        if all(dims.single_atom(value) is atom for atom, value in new.items()):
            return old
        parts = (
            dims.product([factor, *(new[atom] for atom in monomial)])
            for monomial, factor in old.terms.items()
        )
        return dims.polynomial(term for part in parts for term in dims.terms(part).items())

    def _atom(self, atom: Atom) -> Dim:
        if isinstance(atom, Derived):
            args = [self(arg) for arg in atom.args]
            if any(new is not arg for new, arg in zip(args, atom.args, strict=True)):
                return _DERIVED[atom.kind](*args)
        return self.values.get(atom, atom.dim)


def substitute(value: Any, values: Mapping[Any, Dim]) -> Any:
    return Rewriter(values)(value)


def replace(value: Any, replacements: Mapping[Expr, Expr]) -> Any:
    """`value` with whole subexpressions exchanged."""
    rewriter = Rewriter(rule=lambda same: same)
    rewriter.done.update(replacements)
    return rewriter(value)
