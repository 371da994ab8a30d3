"""Builds scalar expressions, and simplifies them on the way. `nodes.py` declares the operations.

Operands must share a dtype; Python numbers take the dtype of the other operand. float16 arithmetic
runs in float32 and rounds after each step.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import get_args

import numpy as np

from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim, Poly
from convertkit.ir.nodes import (
    Binary,
    BinaryKind,
    Branch,
    Call,
    Cast,
    Compare,
    CompareKind,
    Const,
    Load,
    Number,
    Positive,
    Reduce,
    ReduceKind,
    Reinterpret,
    Select,
    Threshold,
)
from convertkit.ir.nodes import Expr as Expr
from convertkit.ir.nodes import Operand as Operand

LARGEST_INDEX = 2**40  # data that is used as an index saturates here
# Rewrites and code generation recurse over expressions, so passes build none deeper than this.
DEEPEST = 120
_HIGHEST_DEGREE = 8  # a product of more indices than this is data, and no longer a polynomial
_ARITHMETIC: dict[BinaryKind, Callable[[Dim, Dim], Dim]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
}
_ON_BOOLS: dict[BinaryKind, BinaryKind] = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_COMPARISONS = {"less": operator.lt, "less_equal": operator.le, "equal": operator.eq}


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def widened(dtype: str) -> str:
    """The float type in which to compute on `dtype`: float32 for all but float64."""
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
    """Whether `dtype` represents every value of `dim` exactly."""
    (lo, hi), (least, most) = dims.interval(dim), exact_range(dtype)
    return least <= lo and hi <= most


def const(value: float, dtype: str) -> Expr:
    """A literal, converted to `dtype` as NumPy converts it."""
    with np.errstate(all="ignore"):
        return Const(dtype, np.array(value).astype(dtype).item())


def number(dim: Dim, dtype: str = "int64") -> Expr:
    """A size or an index, as data."""
    if isinstance(dim, int):
        return const(dim, dtype)
    if dtype == "int64" or (dtype != "bool" and _holds(dtype, dim)):
        return Number(dtype, dim)
    return Cast(dtype, number(dim))


def _known_integer(x: Expr) -> Dim | None:
    if isinstance(x, Number):
        return x.dim
    if isinstance(x, Const) and abs(x.value) < 2**62 and x.value == int(x.value):
        return int(x.value)
    return None


def to_dim(x: Expr) -> Dim:
    """Data as an index, truncated toward zero. The caller still has to bring it into range."""
    if (known := _known_integer(x)) is not None:
        return known
    match x:
        case Threshold(source=Cast(source=inner)) | Threshold(source=inner):
            if not is_float(inner.dtype) or _known_integer(inner) is not None:
                return to_dim(inner)
        case Binary(kind="add") if _known_integer(x.right) == 0:
            return to_dim(x.left)
        case Cast() if not is_float(x.dtype) and _keeps_integers(x.source.dtype, x.dtype):
            return to_dim(x.source)
        # Passes need to see through `length - 1`. Other sums may overflow, and stay as data.
        case (
            Binary(kind="add", right=Const(dtype="int32", value=-1))
            | Binary(kind="sub", right=Const(dtype="int32", value=1))
        ):
            return to_dim(x.left) - 1
    # Saturating keeps later index arithmetic far from overflow. NaN becomes the lower end.
    lo, hi = (-LARGEST_INDEX, LARGEST_INDEX) if is_float(x.dtype) else exact_range(x.dtype)
    return dims.data_index(x, max(lo, -LARGEST_INDEX), min(hi, LARGEST_INDEX))


def _keeps_integers(source: str, target: str) -> bool:
    if is_float(source):
        return target in ("int32", "int64")
    (lo, hi), (least, most) = exact_range(source), exact_range(target)
    return least <= lo and hi <= most


def cast(x: Expr, dtype: str) -> Expr:
    """`x` as `dtype`. Floats are truncated toward zero, and all but 0 are true."""
    if x.dtype == dtype:
        return x
    match x:
        case Const():
            return const(x.value, dtype)
        case Number() if dtype != "bool" and _holds(dtype, x.dim):
            return number(x.dim, dtype)
        case Cast() if x.source.dtype == "bool":
            return cast(x.source, dtype)
    if dtype == "bool":
        return ~compare("equal", x, 0)
    if "float16" in (x.dtype, dtype) and "float32" not in (x.dtype, dtype):
        x = cast(x, "float32")
    return Cast(dtype, x)


def _expect(name: str, choices: object) -> None:
    """Plug-ins are not type-checked, so a misspelt name is caught here."""
    if name not in get_args(choices):
        raise ValueError(f"'{name}' is not one of: {', '.join(get_args(choices))}")


def _pair(a: Operand, b: Operand) -> tuple[Expr, Expr]:
    dtypes = {x.dtype for x in (a, b) if isinstance(x, Expr)}
    if len(dtypes) != 1:
        raise TypeError(f"operands must share one dtype, not {sorted(dtypes)}")
    (dtype,) = dtypes
    first, second = (x if isinstance(x, Expr) else const(x, dtype) for x in (a, b))
    return first, second


def _truth(x: Expr) -> Expr | None:
    """The condition behind a value that can only be 0 or 1."""
    if isinstance(x, Cast) and x.source.dtype == "bool":
        return x.source
    return cast(x, "bool") if isinstance(x, Const) and x.value in (0, 1) else None


def binary(op: BinaryKind, left: Operand, right: Operand) -> Expr:
    """Arithmetic or logic. `div` and `rem` truncate integers, and their divisor must not be 0."""
    _expect(op, BinaryKind)
    a, b = _pair(left, right)
    if a.dtype == "bool":
        return _logical(_ON_BOOLS.get(op, op), a, b)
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
    if op in ("mul", "div") and isinstance(b, Const) and b.value == 1:
        return a
    if a.dtype == "float16":
        return cast(binary(op, cast(a, "float32"), cast(b, "float32")), "float16")
    return Binary(a.dtype, op, a, b)


def _logical(op: BinaryKind, a: Expr, b: Expr) -> Expr:
    if op not in ("and", "or", "xor"):
        return cast(binary(op, cast(a, "int32"), cast(b, "int32")), "bool")
    for known, other in ((a, b), (b, a)):
        if isinstance(known, Const) and op != "xor":
            return other if known.value == (op == "and") else known
    if isinstance(a, Const) and isinstance(b, Const):
        return const(a is not b, "bool")
    if op == "xor" and isinstance(a, Binary) and a.kind == "xor" and a.right is b:
        return a.left
    return Binary("bool", op, a, b)


def _compared_integer(x: Expr, other: Dim | None) -> Dim | None:
    """`x` as an index, if comparing the index with `other` is the same as comparing the data."""
    if other is None or isinstance(other, int) or not _holds("float32", other):
        return None
    if isinstance(x, Cast) and x.dtype in ("float32", "float64") and not is_float(x.source.dtype):
        return to_dim(x.source)
    return to_dim(x) if isinstance(x, Load) and not is_float(x.dtype) else None


def compare(op: CompareKind, left: Operand, right: Operand) -> Expr:
    _expect(op, CompareKind)
    a, b = _pair(left, right)
    if isinstance(a, Const) and isinstance(b, Const):
        return const(_COMPARISONS[op](a.value, b.value), "bool")
    x, y = _known_integer(a), _known_integer(b)
    if x is None:
        x = _compared_integer(a, y)
    elif y is None:
        y = _compared_integer(b, x)
    if x is not None and y is not None:
        if op == "equal":
            return below(x, y + 1) & below(y, x + 1)
        return below(x, y + (op == "less_equal"))
    if op == "less" and isinstance(x, Poly) and isinstance(a, Number) and is_float(b.dtype):
        return below(x, to_dim(Threshold(b.dtype, b)))
    if op == "equal" and (truth := _truth(a)) is not None and y in (0, 1):
        return truth if y else ~truth
    if a.dtype in ("bool", "float16"):
        a, b = cast(a, "float32"), cast(b, "float32")
    return Compare("bool", op, a, b)


def below(a: Dim, b: Dim) -> Expr:
    """`a < b`, kept as "b - a is positive" so that passes can solve it for an index."""
    if dims.nonnegative(b - a - 1):
        return const(True, "bool")
    if dims.nonnegative(a - b):
        return const(False, "bool")
    return Positive("bool", b - a)


def equal(a: Operand, b: Operand) -> Expr:
    return compare("equal", a, b)


def is_nan(x: Expr) -> Expr:
    return ~equal(x, x) if is_float(x.dtype) else const(False, "bool")


def _choice(
    node: type[Select | Branch], condition: Expr, then: Operand, otherwise: Operand
) -> Expr:
    a, b = _pair(then, otherwise)
    if a is b:
        return a
    if isinstance(condition, Const):
        return a if condition.value else b
    return node(a.dtype, condition, a, b)


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """A conditional that computes both sides, so both must read within bounds."""
    return _choice(Select, condition, then, otherwise)


def branch(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """A conditional that computes only the chosen side, so the other may be out of bounds."""
    return _choice(Branch, condition, then, otherwise)


def minimum(a: Operand, b: Operand) -> Expr:
    """The smaller operand, or NaN if either is NaN."""
    x, y = _pair(a, b)
    return select((x < y) | is_nan(x), x, y)


def maximum(a: Operand, b: Operand) -> Expr:
    """The larger operand, or NaN if either is NaN."""
    x, y = _pair(a, b)
    return select((x > y) | is_nan(x), x, y)


def call(name: str, *args: Expr) -> Expr:
    """A function of C's math library.

    As in MXNet, integers pass through float64 for one argument, and through float32 for two.
    """
    wide = widened(args[0].dtype) if is_float(args[0].dtype) or len(args) > 1 else "float64"
    return cast(Call(wide, name, tuple(cast(x, wide) for x in args)), args[0].dtype)


def absolute(x: Expr) -> Expr:
    return call("fabs", x) if is_float(x.dtype) else select(x < 0, -x, x)


def reinterpret(x: Expr, dtype: str) -> Expr:
    return Reinterpret(dtype, x)


def identity(kind: ReduceKind, dtype: str) -> Expr:
    """The identity element of a reduction, which is its result over an empty axis."""
    if kind in ("sum", "prod"):
        return const(kind == "prod", dtype)
    lo, hi = (-np.inf, np.inf) if is_float(dtype) else exact_range(dtype)
    return const(lo if kind == "max" else hi, dtype)


def combine(kind: ReduceKind, a: Expr, b: Expr) -> Expr:
    """One step of a reduction."""
    functions: dict[ReduceKind, Callable[[Expr, Expr], Expr]] = {
        "sum": operator.add,
        "prod": operator.mul,
        "max": maximum,
        "min": minimum,
    }
    return functions[kind](a, b)


def reduce(kind: ReduceKind, body: Expr, *axes: Axis) -> Expr:
    """The `sum`, `prod`, `max` or `min` of `body` over the axes."""
    _expect(kind, ReduceKind)
    axes = tuple(axis for axis in axes if axis.extent != 1)
    if any(axis.extent == 0 for axis in axes):
        return identity(kind, body.dtype)
    if not axes:
        return body
    if body.dtype in ("float16", "bool"):
        wide = "float32" if body.dtype == "float16" else "int64" if kind == "sum" else "uint8"
        return cast(reduce(kind, cast(body, wide), *axes), body.dtype)
    return Reduce(body.dtype, kind, body, axes)
