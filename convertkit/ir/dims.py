"""Integer polynomials, used for sizes and for indices alike.

A `Dim` is a plain `int` whenever it is constant. Equal polynomials compare equal, so `==` means
"provably equal" and `!=` only "not provably equal".
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypeAlias
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from convertkit.ir.nodes import Expr
    from convertkit.ir.tensor import Tensor

Dim: TypeAlias = "int | Poly"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"
DerivedKind = Literal["div", "mod", "min", "max"]

# Every position up to here is exact in float32, which MXNet graphs use to count positions.
MAX_SIZE = 2**24

_serials = itertools.count()


class Atom:
    """An indivisible factor of a polynomial, known to lie in `lo..hi`."""

    def __init__(self, lo: Dim, hi: Dim) -> None:
        self.serial = next(_serials)
        self.lo, self.hi = lo, hi
        self.interval: tuple[int, int] = interval(lo)[0], interval(hi)[1]
        self.free: frozenset[Atom] = frozenset([self])
        self.size = self.depth = 1

    @property
    def dim(self) -> Poly:
        return Poly({(self,): 1})


class Symbol(Atom):
    """A size that kernels learn only at run time.

    A data-dependent size has a `source`: the tensor that holds it. A symbol with a `value` is a
    constant that is passed as an argument, so that launches with different values share a kernel.
    """

    def __init__(
        self,
        name: str,
        lo: int = 0,
        hi: Dim = MAX_SIZE,
        source: Tensor | None = None,
        value: int | None = None,
    ) -> None:
        super().__init__(lo, hi)
        self.name, self.source, self.value = name, source, value

    def __repr__(self) -> str:
        return self.name


class Axis(Atom):
    """A loop index that runs over `range(extent)`."""

    def __init__(self, extent: Dim) -> None:
        super().__init__(0, extent - 1)
        self.extent = extent

    @property
    def index(self) -> Dim:
        return 0 if self.extent == 1 else self.dim

    def __repr__(self) -> str:
        return f"i{self.serial}"


class Derived(Atom):
    """The floor quotient, remainder, minimum or maximum of two dims."""

    def __init__(self, kind: DerivedKind, left: Dim, right: Dim, lo: Dim, hi: Dim) -> None:
        super().__init__(lo, hi)
        self.kind, self.left, self.right = kind, left, right
        parts = [part for part in (left, right) if isinstance(part, Poly)]
        self.free = free(left) | free(right)
        self.size = 1 + sum(part.size for part in parts)
        self.depth = 1 + max((part.depth for part in parts), default=0)

    def __repr__(self) -> str:
        return f"{self.kind}({self.left!r}, {self.right!r})"


class DataIndex(Atom):
    """Data that is used as an index, such as a token's id: truncated, and saturated to `lo..hi`."""

    def __init__(self, value: Expr, lo: int, hi: int) -> None:
        super().__init__(lo, hi)
        self.value = value
        self.free, self.size, self.depth = value.free, 1 + value.size, 1 + value.depth

    def __repr__(self) -> str:
        return f"value({self.value!r})"


# Atoms compare by identity, so equal ones must be one object.
_derived: WeakValueDictionary[tuple[DerivedKind, Dim, Dim], Derived] = WeakValueDictionary()
_data_indices: WeakValueDictionary[Expr, DataIndex] = WeakValueDictionary()


def derived(kind: DerivedKind, left: Dim, right: Dim, lo: Dim, hi: Dim) -> Poly:
    atom = _derived.get((kind, left, right))
    if atom is None:
        atom = _derived[kind, left, right] = Derived(kind, left, right, lo, hi)
    return atom.dim


def data_index(value: Expr, lo: int, hi: int) -> Poly:
    atom = _data_indices.get(value)
    if atom is None:
        atom = _data_indices[value] = DataIndex(value, lo, hi)
    return atom.dim


def _order(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.serial for atom in monomial]


class Poly:
    """A polynomial that is not constant. Each monomial lists its newest atom first."""

    __slots__ = ("_hash", "atoms", "depth", "free", "size", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self.atoms = {atom for monomial in terms for atom in monomial}
        self.free: frozenset[Atom] = frozenset().union(*(atom.free for atom in self.atoms))
        self.size: int = sum(atom.size for atom in self.atoms)
        self.depth: int = 1 + max(atom.depth for atom in self.atoms)
        self._hash = hash(frozenset(terms.items()))

    def ordered(self) -> list[tuple[Monomial, int]]:
        return sorted(self.terms.items(), key=lambda term: _order(term[0]), reverse=True)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        return polynomial([*self.terms.items(), *terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        return polynomial(
            (tuple(sorted(a + b, key=lambda atom: -atom.serial)), x * y)
            for a, x in self.terms.items()
            for b, y in terms(other).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return Poly({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return divide(self, other)[0]

    def __rfloordiv__(self, other: Dim) -> Dim:
        return divide(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return divide(self, other)[1]

    def __rmod__(self, other: Dim) -> Dim:
        return divide(other, self)[1]

    def __repr__(self) -> str:
        parts = (
            "*".join(map(str, monomial if factor == 1 and monomial else (factor, *monomial)))
            for monomial, factor in self.ordered()
        )
        return " + ".join(parts).replace("+ -", "- ")


def terms(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Poly) else {(): dim} if dim else {}


def polynomial(parts: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for monomial, factor in parts:
        total[monomial] = total.get(monomial, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    return Poly(total) if any(total) else total.get((), 0)


def degree(dim: Dim) -> int:
    return max(map(len, terms(dim)), default=0)


def free(value: Dim | Expr) -> frozenset[Atom]:
    """The axes and symbols that a dim or an expression depends on."""
    return frozenset() if isinstance(value, int) else value.free


def single_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, Poly) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def fixed(shape: Iterable[Dim]) -> tuple[int, ...]:
    """The sizes as ints. They must be constant."""
    sizes = []
    for size in shape:
        assert isinstance(size, int), f"the size {size} is not constant"
        sizes.append(size)
    return tuple(sizes)


def ceil_div(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def interval(dim: Dim) -> tuple[int, int]:
    """A lower and an upper bound, by interval arithmetic. They need not be tight."""
    least = most = 0
    for monomial, factor in terms(dim).items():
        lo = hi = factor
        for atom in monomial:
            corners = [x * y for x in (lo, hi) for y in atom.interval]
            lo, hi = min(corners), max(corners)
        least, most = least + lo, most + hi
    return least, most


def linear(dim: Dim, atom: Atom) -> tuple[Dim, Dim] | None:
    """`(slope, rest)` with `dim == slope * atom + rest`, unless the atom is raised to a power."""
    slope, rest = [], []
    for monomial, factor in terms(dim).items():
        if monomial.count(atom) > 1:
            return None
        if atom in monomial:
            slope.append((tuple(other for other in monomial if other is not atom), factor))
        else:
            rest.append((monomial, factor))
    return polynomial(slope), polynomial(rest)


def _newest(poly: Poly) -> Atom:
    return max(poly.atoms, key=lambda atom: atom.serial)


def nonnegative(dim: Dim, effort: int = 8) -> bool:
    """Whether `dim >= 0` can be proved.

    An atom's bounds mention only older atoms. Replacing the newest atom by its worst bound
    therefore terminates, and lets an index cancel against its own extent.
    """
    lo, hi = interval(dim)
    if lo >= 0 or hi < 0 or not effort or isinstance(dim, int):
        return lo >= 0
    atom = _newest(dim)
    if (split := linear(dim, atom)) is None:
        return False
    slope, rest = split
    rising = nonnegative(slope, effort - 1)
    if not rising and not nonnegative(-slope, effort - 1):
        return False
    if isinstance(atom, Derived) and atom.kind in ("min", "max"):
        quantifier = all if rising == (atom.kind == "min") else any
        sides = atom.left, atom.right
        return quantifier(nonnegative(slope * side + rest, effort - 1) for side in sides)
    return nonnegative(slope * (atom.lo if rising else atom.hi) + rest, effort - 1)


def _ceiling(dim: Dim) -> Dim:
    """An upper bound that is free of loop indices."""
    while isinstance(dim, Poly) and any(isinstance(atom, Axis) for atom in dim.free):
        atom = _newest(dim)
        split = linear(dim, atom)
        if split is None or not nonnegative(split[0]):
            return interval(dim)[1]
        dim = split[0] * atom.hi + split[1]
    return dim


def _long_division(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    lead, scale = b.ordered()[0] if isinstance(b, Poly) else ((), b)
    quotient: Dim = 0
    while True:
        for monomial, factor in terms(a).items():
            if factor % scale == 0 and all(monomial.count(x) >= lead.count(x) for x in lead):
                left = list(monomial)
                for atom in lead:
                    left.remove(atom)
                step = polynomial([(tuple(left), factor // scale)])
                quotient, a = quotient + step, a - step * b
                break
        else:
            return quotient, a


def divide(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Floor quotient and remainder. A divisor of 0 arises only for empty tensors, and gives 0."""
    if b == 0:
        return 0, 0
    if isinstance(a, int) and isinstance(b, int):
        return divmod(a, b)
    whole, rest = _long_division(a, b)
    if isinstance(b, int):
        carry = terms(rest).get((), 0) // b
        whole, rest = whole + carry, rest - carry * b
    if rest == 0 or (nonnegative(rest) and nonnegative(b - 1 - rest)):
        return whole, rest
    quotient, remainder = _divide_rest(rest, b)
    return whole + quotient, remainder


def _divide_rest(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    if isinstance(b, int):
        # (8 * tile + lane) // 64 is tile // 8 while lane < 8, which keeps vector loads contiguous.
        for unit in sorted({math.gcd(b, f) for f in terms(a).values()} - {1, b}, reverse=True):
            coarse, fine = _long_division(a, unit)
            if nonnegative(fine) and nonnegative(unit - 1 - fine):
                quotient, remainder = divide(coarse, b // unit)
                return quotient, remainder * unit + fine
    remainder = derived("mod", a, b, 0, b - 1)
    inner = single_atom(a)
    if isinstance(inner, Derived) and inner.kind == "div":
        return inner.left // (inner.right * b), remainder
    lo, hi = interval(a)
    count, spare = _long_division(_ceiling(a) + 1, b)
    least = max(interval(b)[0], 1)
    top = count - 1 if spare == 0 else max(hi, 0) // least
    return derived("div", a, b, min(lo, 0) // least, top), remainder


def _extreme(kind: Literal["min", "max"], a: Dim, b: Dim) -> Dim:
    for low, high in ((a, b), (b, a)):
        if nonnegative(high - low):
            return low if kind == "min" else high
    lo, hi = map(min if kind == "min" else max, zip(interval(a), interval(b), strict=True))
    return derived(kind, a, b, lo, hi)


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


def clamp(value: Dim, lo: Dim, hi: Dim) -> Dim:
    return minimum(maximum(value, lo), hi)


def flatten(indices: Iterable[Dim], shape: Iterable[Dim]) -> Dim:
    """The row-major offset. It simplifies `x // n * n + x % n` to `x`."""
    offset: Dim = 0
    for index, extent in zip(indices, shape, strict=True):
        offset = offset * extent + index
    for atom in sorted(_computed_atoms(offset), key=lambda atom: -atom.serial):
        if isinstance(atom, Derived) and atom.kind == "mod" and (split := linear(offset, atom)):
            a, b = atom.left, atom.right
            joined = split[0] * (a - a // b * b) + split[1]
            if _weight(joined) < _weight(offset):
                offset = joined
    return offset


def _computed_atoms(dim: Dim) -> list[Atom]:
    atoms = dim.atoms if isinstance(dim, Poly) else ()
    return [atom for atom in atoms if isinstance(atom, Derived | DataIndex)]


def _weight(dim: Dim) -> int:
    return sum(atom.size for atom in _computed_atoms(dim))


def unflatten(offset: Dim, shape: Shape) -> Shape:
    """The indices of a row-major offset that lies within `shape`."""
    indices = []
    for extent in reversed(shape[1:]):
        offset, index = divide(offset, extent)
        indices.append(index)
    if shape:
        indices.append(0 if shape[0] == 1 else offset)
    return tuple(reversed(indices))


def stride(offset: Dim, axis: Atom) -> Dim | None:
    """How far `offset` moves per step of `axis`, if that is the same for every step."""
    split = linear(offset, axis)
    return None if split is None or axis in free(split[0]) | free(split[1]) else split[0]
