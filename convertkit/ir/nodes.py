"""The closed set of operations on scalars.

An expression says what one element of a tensor is, in terms of other tensors' elements. Nodes are
interned: equal expressions are one object, so `is` compares them. The classes build a node exactly
as given. The functions in `expr.py` simplify first, and converters use those.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import (
    TYPE_CHECKING,
    ClassVar,
    Literal,
    TypeAlias,
    TypeVar,
    dataclass_transform,
    get_args,
)
from weakref import WeakValueDictionary

from convertkit.ir import dims
from convertkit.ir.dims import Atom, Axis, Dim, Poly, Shape

if TYPE_CHECKING:
    from convertkit.ir.tensor import Tensor

Operand: TypeAlias = "Expr | int | float"
BinaryKind = Literal["add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor"]
CompareKind = Literal["less", "less_equal", "equal"]
ReduceKind = Literal["sum", "prod", "max", "min"]
WinogradKind = Literal["winograd_input", "winograd_output"]

_CALL_DEPTH = 24  # a backend may expand a function into a polynomial

_interned: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()


class _Interning(type):
    def __call__(cls, *fields: object) -> Expr:
        # repr keeps 0.0 apart from -0.0, and makes NaN equal to itself.
        key = (cls, repr(fields)) if cls is Const else (cls, *fields)
        found = _interned.get(key)
        if found is None:
            found = _interned[key] = super().__call__(*fields)
        return found


class Expr(metaclass=_Interning):
    """The base class of nodes. Python's operators build further nodes, as in `2 * x[i] + 1`."""

    _name: ClassVar[str | None]

    dtype: str
    op: str  # the name under which `node` builds it
    args: tuple[object, ...]  # its other fields in one flat tuple, for code that visits any node
    free: frozenset[Atom]  # the axes and symbols that it depends on
    size: int  # in nodes, counting a shared one each time
    depth: int
    reduces: bool  # whether it holds a `Reduce`, `Dot`, `Convolve`, `Winograd` or `Rotated`

    def __post_init__(self) -> None:
        _, *fields = vars(self).values()
        op = self._name or fields.pop(0)
        args = tuple(x for field in fields for x in (field if type(field) is tuple else (field,)))
        parts = [arg for arg in args if isinstance(arg, Expr | Poly)]
        free = frozenset[Atom]().union(*(part.free for part in parts))
        for bound in args:
            if isinstance(bound, Axis):
                free = free - {bound} | dims.free(bound.extent)
        own_depth = _CALL_DEPTH if isinstance(self, Call) else 1
        vars(self).update(
            op=op,
            args=args,
            free=free,
            size=1 + sum(part.size for part in parts),
            depth=own_depth + max((part.depth for part in parts), default=0),
            reduces=isinstance(self, Reduce | Dot | Convolve | Winograd | Rotated)
            or any(isinstance(part, Expr) and part.reduces for part in parts),
        )

    def __add__(self, other: Operand) -> Expr:
        return _binary("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return _binary("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return _binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return _binary("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return _binary("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return _binary("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return _binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return _binary("div", other, self)

    def __neg__(self) -> Expr:
        return self * -1 if self.dtype.startswith("float") else 0 - self

    def __and__(self, other: Operand) -> Expr:
        return _binary("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return _binary("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return _binary("xor", self, other)

    def __invert__(self) -> Expr:
        return self ^ (1 if self.dtype == "bool" else -1)

    def __lt__(self, other: Operand) -> Expr:
        return _compare("less", self, other)

    def __le__(self, other: Operand) -> Expr:
        return _compare("less_equal", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return _compare("less", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return _compare("less_equal", other, self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value while converting; use select()")

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args))})"


# `expr.py` simplifies for the operators. It imports this module, so these import it late.
def _binary(kind: BinaryKind, left: Operand, right: Operand) -> Expr:
    from convertkit.ir.expr import binary

    return binary(kind, left, right)


def _compare(kind: CompareKind, left: Operand, right: Operand) -> Expr:
    from convertkit.ir.expr import compare

    return compare(kind, left, right)


Node = TypeVar("Node", bound=Expr)
OPERATIONS: dict[str, type[Expr]] = {}


@dataclass_transform(eq_default=False)
def _operation(*names: str) -> Callable[[type[Node]], type[Node]]:
    """Declares a node. With several names, its field `kind` says which one it has."""

    def declare(cls: type[Node]) -> type[Node]:
        cls._name = names[0] if len(names) == 1 else None
        OPERATIONS.update(dict.fromkeys(names, cls))
        return dataclass(frozen=True, eq=False, repr=False)(cls)

    return declare


@_operation("const")
class Const(Expr):
    """A value that is known while converting."""

    dtype: str
    value: float


@_operation("number")
class Number(Expr):
    """A size or an index, as data. `dtype` holds it exactly."""

    dtype: str
    dim: Dim


@_operation("load")
class Load(Expr):
    """One element of a tensor. The indices must be in bounds wherever this is computed."""

    dtype: str
    tensor: Tensor
    indices: Shape


@_operation("cast")
class Cast(Expr):
    """A conversion, as MXNet's on x86: a float out of an integer's range gives its minimum."""

    dtype: str
    source: Expr


@_operation("truncate")
class Truncate(Expr):
    """A float as an integer, rounded toward zero. Cheaper than `Cast`, but it must be in range."""

    dtype: str
    source: Expr


@_operation("reinterpret")
class Reinterpret(Expr):
    """The same bits, as another type of the same width."""

    dtype: str
    source: Expr


@_operation("threshold")
class Threshold(Expr):
    """A float rounded up, to be compared with positions: `i < x` is `i < ceil(x)`.

    Unlike a call of `ceil`, it may be off for values beyond any position.
    """

    dtype: str
    source: Expr


@_operation(*get_args(BinaryKind))
class Binary(Expr):
    """Arithmetic on two operands of its own dtype. `and`, `or` and `xor` are bitwise.

    On integers `div` and `rem` truncate, and the divisor must not be 0. `min` and `max` may drop a
    NaN; `expr.minimum` and `expr.maximum` keep it.
    """

    dtype: str
    kind: BinaryKind
    left: Expr
    right: Expr


@_operation(*get_args(CompareKind))
class Compare(Expr):
    """A bool from two operands of one dtype. It is false if either is NaN."""

    dtype: str
    kind: CompareKind
    left: Expr
    right: Expr


@_operation("positive")
class Positive(Expr):
    """Whether `dim > 0`. All comparisons of indices have this form, so passes can solve them."""

    dtype: str
    dim: Dim


@_operation("select")
class Select(Expr):
    """Computes both sides and keeps one, so both must read within bounds."""

    dtype: str
    condition: Expr
    then: Expr
    otherwise: Expr


@_operation("branch")
class Branch(Expr):
    """Computes only the chosen side, so the other may be out of bounds."""

    dtype: str
    condition: Expr
    then: Expr
    otherwise: Expr


@_operation("call")
class Call(Expr):
    """A function of C's math library, such as `exp`, in float32 or float64."""

    dtype: str
    function: str
    operands: tuple[Expr, ...]


@_operation("fold")  # tuning records of format 1 hash this name
class Reduce(Expr):
    """The sum, product, maximum or minimum of `term` over the axes, which it binds."""

    dtype: str
    kind: ReduceKind
    term: Expr
    axes: tuple[Axis, ...]


@_operation("dot")
class Dot(Expr):
    """One output of a dense layer: the sum over `axis` of `row` times a column of weights.

    `row` is contiguous in `axis`, and `weights` is packed as `passes/packing.py` describes.
    """

    dtype: str
    axis: Axis
    row: Load
    weights: Tensor
    column: Dim


@_operation("sparse_dot")
class SparseDot(Dot):
    """A `Dot` with finite weights, whose `row` may be mostly zeros that are worth leaving out."""


@_operation("convolve")
class Convolve(Expr):
    """One output of a convolution: the sum over `axes` of `pixel` times one filter's weights.

    `pixel` moves by a fixed stride along each of the axes. `weights` holds a matrix for each group,
    packed as `passes/packing.py` describes, whose depth counts through the axes in order.
    """

    dtype: str
    pixel: Load
    weights: Tensor
    group: Dim
    column: Dim
    axes: tuple[Axis, ...]


@_operation(*get_args(WinogradKind))
class Winograd(Expr):
    """One element of `M T M'`, where `T` is the tile of values that `term` has over the two axes.

    `M` is the fixed matrix of this kind, from `passes/convolution/winograd.py`.
    """

    dtype: str
    kind: WinogradKind
    row: Dim
    column: Dim
    term: Expr
    axes: tuple[Axis, ...]


@_operation("rotated")
class Rotated(Expr):
    """One element of the row that `term` has over `axis`, rotated as in `passes/rotation.py`.

    It is the whole body of a map, and `column` is that map's last axis. Columns past the row are 0.
    In float32 `levels` is 0. Otherwise the element is a code from 0 to `levels`, which stands for
    `minimum + code * scale`, and the map has each row's minimum and scale as its two `Result`s.
    """

    dtype: str
    axis: Axis
    term: Expr
    factors: Tensor
    levels: int
    column: Dim


@_operation("product")
class Product(Expr):
    """In the score of an `Attention`, the dot product of the query and the key."""

    dtype: str


@_operation("held")
class Held(Expr):
    """Only within a kernel: a value that an earlier statement computed, or one lane of it."""

    dtype: str
    token: object
    lane: Dim | None


@_operation("raw")
class Intrinsic(Expr):
    """Only within a kernel: a machine instruction. `write(emitter, *operands)` gives its TIR."""

    dtype: str
    write: Callable[..., object]
    operands: tuple[Expr | Dim, ...]


_VARIADIC = (Load, Call, Reduce, Convolve, Winograd, Intrinsic)  # their last field is a tuple


def node(op: str, dtype: str, *args: object) -> Expr:
    """Builds a node from its `op` and its flat `args`, for code that rewrites any kind of node."""
    cls = OPERATIONS[op]
    fields = [dtype, *args] if cls._name else [dtype, op, *args]
    if cls in _VARIADIC:
        last = len(dataclasses.fields(cls)) - 1
        fields[last:] = [tuple(fields[last:])]
    return cls(*fields)
