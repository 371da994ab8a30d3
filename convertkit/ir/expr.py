"""Scalar expressions: what one element of a tensor is, in terms of other tensors' elements.

Nodes are interned, so equal expressions are one object. Operands must share a dtype; Python numbers
take the dtype of the other operand. float16 arithmetic runs in float32 and rounds after each step.
"""

from __future__ import annotations

import operator
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from convertkit.ir import dims
from convertkit.ir.dims import Atom, Axis, Dim, Poly

Operand: TypeAlias = "Expr | int | float"

FOLDS = ("fold", "dot")
LARGEST_INDEX = 2**40  # data that is used as an index saturates here
# Rewrites and code generation recurse over expressions, so passes build none deeper than this.
DEEPEST = 120
_CALL_DEPTH = 24  # a backend may expand a function into a polynomial
_HIGHEST_DEGREE = 8  # of a product of indices that is kept as a polynomial
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_COMPARISONS = {"less": operator.lt, "less_equal": operator.le, "equal": operator.eq}


class Expr:
    """One node. `args` holds expressions, dims, tensors and plain values, as `op` decides."""

    __slots__ = ("__weakref__", "args", "depth", "dtype", "folds", "free", "op", "size")

    def __init__(self, op: str, dtype: str, args: tuple[Any, ...]) -> None:
        self.op, self.dtype, self.args = op, dtype, args
        parts = [arg for arg in args if isinstance(arg, Expr | Poly)]
        self.free: frozenset[Atom] = frozenset().union(*(part.free for part in parts))
        self.size: int = 1 + sum(part.size for part in parts)
        own = _CALL_DEPTH if op == "call" else 1
        self.depth: int = own + max((part.depth for part in parts), default=0)
        self.folds: bool = op in FOLDS or any(getattr(part, "folds", False) for part in parts)
        for bound in (arg for arg in args if isinstance(arg, Axis)):
            self.free = self.free - {bound} | dims.free(bound.extent)

    def __add__(self, other: Operand) -> Expr:
        return binary("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return binary("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return binary("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return binary("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return binary("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return binary("div", other, self)

    def __neg__(self) -> Expr:
        return self * -1 if is_float(self.dtype) else 0 - self

    def __and__(self, other: Operand) -> Expr:
        return binary("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return binary("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return binary("xor", self, other)

    def __invert__(self) -> Expr:
        return self ^ (1 if self.dtype == "bool" else -1)

    def __lt__(self, other: Operand) -> Expr:
        return compare("less", self, other)

    def __le__(self, other: Operand) -> Expr:
        return compare("less_equal", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return compare("less", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return compare("less_equal", other, self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value while converting; use select()")

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args))})"


_nodes: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def node(op: str, dtype: str, *args: Any) -> Expr:
    # repr keeps 0.0 apart from -0.0, and makes NaN equal to itself.
    key = (op, dtype, repr(args) if op == "const" else args)
    found = _nodes.get(key)
    if found is None:
        found = _nodes[key] = Expr(op, dtype, args)
    return found


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def widened(dtype: str) -> str:
    """The type in which to compute on `dtype` with real-number functions."""
    return "float64" if dtype == "float64" else "float32"


def exact_range(dtype: str) -> tuple[int, int]:
    """The span in which `dtype` holds every integer."""
    if dtype == "bool":
        return 0, 1
    if is_float(dtype):
        limit = 2 ** (int(np.finfo(dtype).nmant) + 1)
        return -limit, limit
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def lowest(dtype: str) -> float:
    """The lowest finite value of a float type."""
    return float(np.finfo(dtype).min)


def _holds(dtype: str, dim: Dim) -> bool:
    (lo, hi), (least, most) = dims.interval(dim), exact_range(dtype)
    return least <= lo and hi <= most


def const(value: float, dtype: str) -> Expr:
    with np.errstate(all="ignore"):
        return node("const", dtype, np.array(value).astype(dtype).item())


def number(dim: Dim, dtype: str = "int64") -> Expr:
    """A size or an index, as data."""
    if isinstance(dim, int):
        return const(dim, dtype)
    if dtype == "int64" or (dtype != "bool" and _holds(dtype, dim)):
        return node("number", dtype, dim)
    return node("cast", dtype, number(dim))


def _known_integer(x: Expr) -> Dim | None:
    if x.op == "number":
        return x.args[0]
    if x.op == "const" and abs(x.args[0]) < 2**62 and x.args[0] == int(x.args[0]):
        return int(x.args[0])
    return None


def to_dim(x: Expr) -> Dim:
    """Data as an index, truncated toward zero. The caller still has to bring it into range."""
    if (known := _known_integer(x)) is not None:
        return known
    if x.op == "threshold":  # rounds up; only compared with positions, so large values may be off
        inner = x.args[0].args[0] if x.args[0].op == "cast" else x.args[0]
        if not is_float(inner.dtype) or _known_integer(inner) is not None:
            return to_dim(inner)
    if x.op == "add" and _known_integer(x.args[1]) == 0:
        return to_dim(x.args[0])
    if not is_float(x.dtype):
        if x.op == "cast" and _keeps_integers(x.args[0].dtype, x.dtype):
            return to_dim(x.args[0])
        # Passes need to see through `length - 1`. Other sums may overflow, and stay as data.
        if x.op in ("add", "sub") and x.args[1] is const(-1 if x.op == "add" else 1, "int32"):
            return to_dim(x.args[0]) - 1
    # Saturating keeps later index arithmetic far from overflow. NaN becomes the lower end.
    lo, hi = (-LARGEST_INDEX, LARGEST_INDEX) if is_float(x.dtype) else exact_range(x.dtype)
    return dims.derived("value", (x,), max(lo, -LARGEST_INDEX), min(hi, LARGEST_INDEX))


def _keeps_integers(source: str, target: str) -> bool:
    if is_float(source):
        return target in ("int32", "int64")
    (lo, hi), (least, most) = exact_range(source), exact_range(target)
    return least <= lo and hi <= most


def cast(x: Expr, dtype: str) -> Expr:
    if x.dtype == dtype:
        return x
    if x.op == "const":
        return const(x.args[0], dtype)
    if x.op == "number" and dtype != "bool" and _holds(dtype, x.args[0]):
        return number(x.args[0], dtype)
    if x.op == "cast" and x.args[0].dtype == "bool":
        return cast(x.args[0], dtype)
    if dtype == "bool":
        return ~compare("equal", x, 0)
    if "float16" in (x.dtype, dtype) and "float32" not in (x.dtype, dtype):
        x = cast(x, "float32")
    return node("cast", dtype, x)


def _pair(a: Operand, b: Operand) -> tuple[Expr, Expr]:
    dtypes = {x.dtype for x in (a, b) if isinstance(x, Expr)}
    if len(dtypes) != 1:
        raise TypeError(f"operands must share one dtype, not {sorted(dtypes)}")
    (dtype,) = dtypes
    first, second = (x if isinstance(x, Expr) else const(x, dtype) for x in (a, b))
    return first, second


def _truth(x: Expr) -> Expr | None:
    """The condition behind a value that can only be 0 or 1."""
    if x.op == "cast" and x.args[0].dtype == "bool":
        return x.args[0]
    return cast(x, "bool") if x.op == "const" and x.args[0] in (0, 1) else None


def binary(op: str, left: Operand, right: Operand) -> Expr:
    """`div` and `rem` truncate integers, and their divisor must not be 0."""
    a, b = _pair(left, right)
    if a.dtype == "bool":
        return _logical({"add": "or", "max": "or", "mul": "and", "min": "and"}.get(op, op), a, b)
    if op in _ARITHMETIC:
        x, y = _known_integer(a), _known_integer(b)
        # A product of floats is left alone, since integers have no -0.0.
        if x is not None and y is not None and not (op == "mul" and is_float(a.dtype)):
            result = _ARITHMETIC[op](x, y)
            if _holds(a.dtype, result) and dims.degree(result) <= _HIGHEST_DEGREE:
                return number(result, a.dtype)
    if op == "mul":
        p, q = _truth(a), _truth(b)
        if p is not None and q is not None:
            return cast(p & q, a.dtype)
    if op in ("mul", "div") and b.op == "const" and b.args[0] == 1:
        return a
    if a.dtype == "float16":
        return cast(binary(op, cast(a, "float32"), cast(b, "float32")), "float16")
    return node(op, a.dtype, a, b)


def _logical(op: str, a: Expr, b: Expr) -> Expr:
    if op not in ("and", "or", "xor"):
        return cast(binary(op, cast(a, "int32"), cast(b, "int32")), "bool")
    for known, other in ((a, b), (b, a)):
        if known.op == "const" and op != "xor":
            return other if known.args[0] == (op == "and") else known
    if a.op == b.op == "const":
        return const(a is not b, "bool")
    if op == "xor" and a.op == "xor" and a.args[1] is b:
        return a.args[0]
    return node(op, "bool", a, b)


def _compared_integer(x: Expr, other: Dim | None) -> Dim | None:
    """`x` as a dim, where comparing that with `other` gives what comparing the data would."""
    if other is None or isinstance(other, int) or not _holds("float32", other):
        return None
    if x.op == "cast" and x.dtype in ("float32", "float64") and not is_float(x.args[0].dtype):
        return to_dim(x.args[0])
    return None if is_float(x.dtype) or x.op != "load" else to_dim(x)


def compare(op: str, left: Operand, right: Operand) -> Expr:
    a, b = _pair(left, right)
    if a.op == b.op == "const":
        return const(_COMPARISONS[op](a.args[0], b.args[0]), "bool")
    x, y = _known_integer(a), _known_integer(b)
    if x is None:
        x = _compared_integer(a, y)
    elif y is None:
        y = _compared_integer(b, x)
    if x is not None and y is not None:
        if op == "equal":
            return below(x, y + 1) & below(y, x + 1)
        return below(x, y + (op == "less_equal"))
    if op == "less" and isinstance(x, Poly) and a.op == "number" and is_float(b.dtype):
        return below(x, to_dim(node("threshold", b.dtype, b)))
    if op == "equal" and (truth := _truth(a)) is not None and y in (0, 1):
        return truth if y else ~truth
    if a.dtype in ("bool", "float16"):
        a, b = cast(a, "float32"), cast(b, "float32")
    return node(op, "bool", a, b)


def below(a: Dim, b: Dim) -> Expr:
    """`a < b`, kept as "b - a is positive" so that passes can solve it for an index."""
    if dims.nonnegative(b - a - 1):
        return const(True, "bool")
    if dims.nonnegative(a - b):
        return const(False, "bool")
    return node("positive", "bool", b - a)


def equal(a: Operand, b: Operand) -> Expr:
    return compare("equal", a, b)


def is_nan(x: Expr) -> Expr:
    return ~equal(x, x) if is_float(x.dtype) else const(False, "bool")


def select(condition: Expr, then: Operand, otherwise: Operand, op: str = "select") -> Expr:
    """Both sides are computed, so both must read within bounds."""
    a, b = _pair(then, otherwise)
    if condition.op == "const" or a is b:
        return a if a is b or condition.args[0] else b
    return node(op, a.dtype, condition, a, b)


def branch(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """Only the chosen side is computed, so the other may be out of bounds."""
    return select(condition, then, otherwise, "branch")


def minimum(a: Operand, b: Operand) -> Expr:
    """NaN if either is NaN."""
    x, y = _pair(a, b)
    return select((x < y) | is_nan(x), x, y)


def maximum(a: Operand, b: Operand) -> Expr:
    """NaN if either is NaN."""
    x, y = _pair(a, b)
    return select((x > y) | is_nan(x), x, y)


def call(name: str, *args: Expr) -> Expr:
    """A function of C's math library.

    As in MXNet, integers pass through float64 for one argument, and through float32 for two.
    """
    wide = widened(args[0].dtype) if is_float(args[0].dtype) or len(args) > 1 else "float64"
    return cast(node("call", wide, name, *(cast(x, wide) for x in args)), args[0].dtype)


def absolute(x: Expr) -> Expr:
    return call("fabs", x) if is_float(x.dtype) else select(x < 0, -x, x)


def reinterpret(x: Expr, dtype: str) -> Expr:
    return node("reinterpret", dtype, x)


def identity(kind: str, dtype: str) -> Expr:
    """What a fold of nothing gives."""
    if kind in ("sum", "prod"):
        return const(kind == "prod", dtype)
    lo, hi = (-np.inf, np.inf) if is_float(dtype) else exact_range(dtype)
    return const(lo if kind == "max" else hi, dtype)


def combine(kind: str, a: Expr, b: Expr) -> Expr:
    functions = {"sum": operator.add, "prod": operator.mul, "max": maximum, "min": minimum}
    return functions[kind](a, b)


def fold(kind: str, body: Expr, *axes: Axis) -> Expr:
    """The `sum`, `prod`, `max` or `min` of `body` over the axes."""
    axes = tuple(axis for axis in axes if axis.extent != 1)
    if any(axis.extent == 0 for axis in axes):
        return identity(kind, body.dtype)
    if not axes:
        return body
    if body.dtype in ("float16", "bool"):
        wide = "float32" if body.dtype == "float16" else "int64" if kind == "sum" else "uint8"
        return cast(fold(kind, cast(body, wide), *axes), body.dtype)
    return node("fold", body.dtype, kind, body, *axes)
