"""Expressions and dims as text, in Python's notation where it has one.

Different expressions never read alike, and the text does not depend on the names of any fields. A
kernel's key is a hash of it, so a change here changes the format of tuning records.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from convertkit.ir import dims
from convertkit.ir.dims import Atom, Axis, DataIndex, Derived, Dim, Monomial, Poly, Symbol
from convertkit.ir.nodes import (
    Binary,
    Branch,
    Call,
    Cast,
    Compare,
    Const,
    Convolve,
    Dot,
    Expr,
    Load,
    Number,
    Positive,
    Product,
    Reduce,
    Reinterpret,
    Rotated,
    Select,
    Threshold,
    Truncate,
    Winograd,
)
from convertkit.ir.rewrite import children
from convertkit.ir.tensor import Tensor

_COMPARISON, _OR, _XOR, _AND, _SUM, _PRODUCT, _ATOMIC = range(7)  # how tightly text binds
_INFIX = {
    **{"add": ("+", _SUM), "sub": ("-", _SUM)},
    **{"mul": ("*", _PRODUCT), "div": ("/", _PRODUCT), "rem": ("%", _PRODUCT)},
    **{"and": ("&", _AND), "or": ("|", _OR), "xor": ("^", _XOR)},
    **{"less": ("<", _COMPARISON), "less_equal": ("<=", _COMPARISON), "equal": ("==", _COMPARISON)},
}
_DIM_INFIX = {"div": "//", "mod": "%"}
_LARGEST_REPEATED = 8  # nodes; a larger expression that is used twice gets a name
_AXIS_NAMES = "ijklpq"
_LOCAL_NAME = re.compile(rf"[{_AXIS_NAMES}]|[it]\d+")


class _Text(NamedTuple):
    text: str
    binding: int = _ATOMIC

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class Names:
    """A distinct name for each tensor and symbol. `anonymous` ones are numbered as they appear."""

    def __init__(self, anonymous: bool = False) -> None:
        self._anonymous = anonymous
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()
        self.tensors: dict[Tensor, str] = {}
        self.symbols: dict[Symbol, str] = {}

    def _fresh(self, prefix: str, wanted: str) -> str:
        plain = (
            wanted if re.fullmatch(r"[\w.]+", wanted) else json.dumps(wanted, ensure_ascii=False)
        )
        name = stem = prefix + plain
        while name in self._taken or _LOCAL_NAME.fullmatch(name):
            self._repeats[stem] += 1
            name = f"{stem}.{self._repeats[stem]}"
        self._taken.add(name)
        return name

    def tensor(self, tensor: Tensor) -> str:
        if tensor not in self.tensors:
            wanted = str(len(self.tensors)) if self._anonymous or not tensor.name else tensor.name
            self.tensors[tensor] = self._fresh("%", wanted)
        return self.tensors[tensor]

    def symbol(self, symbol: Symbol) -> str:
        if symbol not in self.symbols:
            wanted = f"n{len(self.symbols)}" if self._anonymous else symbol.name
            self.symbols[symbol] = self._fresh("", wanted)
        return self.symbols[symbol]


def _mentions(parts: Iterable[object]) -> Iterator[Expr | Atom]:
    """The top-level nodes of these parts, once for each occurrence."""
    for part in parts:
        if isinstance(part, Poly):
            yield from (atom for monomial in part.terms for atom in monomial)
        elif isinstance(part, Expr):
            yield part


def _repeated(parts: Iterable[object]) -> set[Expr | Atom]:
    uses: Counter[Expr | Atom] = Counter()
    pending = list(_mentions(parts))
    while pending:
        uses[value := pending.pop()] += 1
        if uses[value] == 1:
            pending.extend(_mentions(children(value)))
    return {value for value, count in uses.items() if count > 1 and value.size > _LARGEST_REPEATED}


def _literal(x: Const) -> str:
    if x.dtype == "bool":
        return "true" if x.value else "false"
    if not x.dtype.startswith("float"):
        return str(int(x.value))
    shortest = np.format_float_scientific(np.dtype(x.dtype).type(x.value), unique=True)
    return repr(float(shortest))


class Notation:
    """Prints the parts of one operation. Large common subexpressions are named in `shared`."""

    def __init__(self, names: Names, parts: Iterable[object] = ()) -> None:
        self.names = names
        self.shared: list[str] = []
        self._repeated = _repeated(parts)
        self._known: dict[Expr | Atom, _Text] = {}
        self._axes = 0

    def expr(self, x: Expr) -> str:
        return self._node(x).text

    def dim(self, dim: Dim) -> str:
        return self._dim(dim).text

    def dims(self, shape: Iterable[Dim]) -> str:
        return f"[{', '.join(map(self.dim, shape))}]"

    def type(self, tensor: Tensor) -> str:
        return tensor.dtype + self.dims(tensor.shape)

    def axes(self, *axes: Axis) -> str:
        return ", ".join(f"{self._node(axis).text} < {self.dim(axis.extent)}" for axis in axes)

    def inequality(self, dim: Dim, sign: str) -> str:
        """`0 sign dim`, with the negative terms moved to the left."""
        left = dims.polynomial((atoms, -n) for atoms, n in dims.terms(dim).items() if n < 0)
        return f"{self.dim(left)} {sign} {self.dim(dim + left)}"

    def _node(self, value: Expr | Atom) -> _Text:
        if value not in self._known:
            text = self._expr(value) if isinstance(value, Expr) else self._atom(value)
            if value in self._repeated:
                name = f"t{len(self.shared)}"
                self.shared.append(f"{name} = {text.text}")
                text = _Text(name)
            self._known[value] = text
        return self._known[value]

    def _atom(self, atom: Atom) -> _Text:
        match atom:
            case Symbol():
                return _Text(self.names.symbol(atom))
            case Axis():
                number, self._axes = self._axes, self._axes + 1
                return _Text(_AXIS_NAMES[number] if number < len(_AXIS_NAMES) else f"i{number}")
            case DataIndex():
                return _Text(f"index({self.expr(atom.value)})")
            case Derived() if atom.kind in _DIM_INFIX:
                left, right = self._dim(atom.left), self._dim(atom.right)
                return _infix(left, _DIM_INFIX[atom.kind], right, _PRODUCT)
            case Derived():
                return _Text(f"{atom.kind}({self.dim(atom.left)}, {self.dim(atom.right)})")
        return _Text(f"held{atom.serial}")

    def _term(self, atoms: Monomial, factor: int) -> _Text:
        """One term of a polynomial, without its sign."""
        if len(atoms) == 1 and abs(factor) == 1:
            return self._node(atoms[0])
        factors = sorted(self._node(atom).within(_ATOMIC) for atom in reversed(atoms))
        if abs(factor) != 1 or not atoms:
            factors.insert(0, str(abs(factor)))
        return _Text("*".join(factors), _PRODUCT)

    def _dim(self, dim: Dim) -> _Text:
        if isinstance(dim, int):
            return _Text(str(dim))
        # Terms are sorted by their text, so that the order in which atoms were made has no effect.
        terms = sorted(
            (not atoms, factor < 0, -len(atoms), -abs(factor), self._term(atoms, factor))
            for atoms, factor in reversed(dim.ordered())
        )
        (negative, first), *others = ((negative, term) for _, negative, _, _, term in terms)
        if not negative and not others:
            return first
        start = f"-{first.within(_ATOMIC)}" if negative else first.text
        rest = (f" {'-' if negative else '+'} {term.text}" for negative, term in others)
        return _Text(start + "".join(rest), _SUM)

    def _pair(self, a: Expr, b: Expr) -> tuple[_Text, _Text]:
        """Two operands. A constant omits its dtype if the other operand shows it."""
        if isinstance(a, Const) == isinstance(b, Const):
            return self._node(a), self._node(b)
        left, right = (
            _Text(_literal(x)) if isinstance(x, Const) else self._node(x) for x in (a, b)
        )
        return left, right

    def _expr(self, x: Expr) -> _Text:
        match x:
            case Binary() | Compare() if x.kind in _INFIX:
                (left, right), (sign, binding) = self._pair(x.left, x.right), _INFIX[x.kind]
                return _infix(left, sign, right, binding)
            case Positive():
                return _Text(self.inequality(x.dim, "<"), _COMPARISON)
        return _Text(self._as_call(x))

    def _as_call(self, x: Expr) -> str:
        match x:
            case Const():
                return _literal(x) if x.dtype == "bool" else f"{x.dtype}({_literal(x)})"
            case Number():
                return f"{x.dtype}({self.dim(x.dim)})"
            case Load():
                return self.names.tensor(x.tensor) + self.dims(x.indices)
            case Cast():
                return f"{x.dtype}({self.expr(x.source)})"
            case Truncate() | Reinterpret():
                return f"{x.op}<{x.dtype}>({self.expr(x.source)})"
            case Threshold():
                return f"threshold({self.expr(x.source)})"
            case Binary():
                left, right = self._pair(x.left, x.right)
                return f"{x.kind}({left.text}, {right.text})"
            case Select() | Branch():
                condition, (then, otherwise) = (
                    self.expr(x.condition),
                    self._pair(x.then, x.otherwise),
                )
                return f"{x.op}({condition}, {then.text}, {otherwise.text})"
            case Call():
                return f"{x.function}({', '.join(map(self.expr, x.operands))})"
            case Reduce():
                return f"{x.kind}({self.axes(*x.axes)}: {self.expr(x.term)})"
            case Dot():
                axis, row = self.axes(x.axis), self.expr(x.row)
                column = f"{self.names.tensor(x.weights)} column {self.dim(x.column)}"
                return f"{x.op}<{x.dtype}>({axis}: {row}, {column})"
            case Convolve():
                axes, pixel = self.axes(*x.axes), self.expr(x.pixel)
                place = f"group {self.dim(x.group)} column {self.dim(x.column)}"
                weights = self.names.tensor(x.weights)
                return f"convolve<{x.dtype}>({axes}: {pixel}, {weights} {place})"
            case Winograd():
                tile = f"{self.axes(*x.axes)}: {self.expr(x.term)}"
                return f"{x.kind}({tile})[{self.dim(x.row)}, {self.dim(x.column)}]"
            case Rotated():
                row = f"{self.axes(x.axis)}: {self.expr(x.term)}"
                levels = f", codes up to {x.levels}" if x.levels else ""
                factors = self.names.tensor(x.factors)
                return f"rotated<{x.dtype}>({row}, by {factors}{levels})[{self.dim(x.column)}]"
            case Product():
                return "product"
        return f"{x.op}<{x.dtype}>"  # `Held` and `Intrinsic`


def _infix(left: _Text, sign: str, right: _Text, binding: int) -> _Text:
    """Operators group from the left, except that comparisons do not chain."""
    first = left.within(binding + (binding == _COMPARISON))
    return _Text(f"{first} {sign} {right.within(binding + 1)}", binding)
