"""Arithmetic, comparisons and logic on two arrays, or on an array and a scalar.

NumPy-style operators (`_npi_*`) promote dtypes and compare to bool. Legacy ones keep their input's
dtype throughout, and so truncate a scalar on integer data.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, cast, const, equal, is_float, select
from convertkit.ir.nodes import Const
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.registry import converter

Rule = Callable[[Expr, Expr], Expr]


def quotient(a: Expr, b: Expr) -> Expr:
    """Integers are truncated, and give 0 when divided by 0."""
    if is_float(a.dtype):
        return a / b
    # The two divisions that trap, by 0 and of the least integer by -1, are kept from the CPU.
    flips = equal(b, -1) if a.dtype.startswith("int") else const(False, "bool")
    return select(flips, -a, select(equal(b, 0), 0, a / select(equal(b, 0) | flips, 1, b)))


def _divide_as_floats(a: Expr, b: Expr) -> Expr:
    wide = expr.widened(a.dtype)
    return cast(cast(a, wide) / cast(b, wide), a.dtype)


def _through_float64(rule: Rule) -> Rule:
    """MXNet takes remainders in float64, which rounds integers beyond 2**53."""

    def apply(a: Expr, b: Expr) -> Expr:
        if a.dtype not in ("int64", "uint64"):
            return rule(a, b)
        return cast(rule(cast(a, "float64"), cast(b, "float64")), a.dtype)

    return apply


@_through_float64
def _fmod(a: Expr, b: Expr) -> Expr:
    rest = expr.call("fmod", a, b) if is_float(a.dtype) else a - quotient(a, b) * b
    return select(equal(b, 0), 0, rest)


@_through_float64
def remainder(a: Expr, b: Expr) -> Expr:
    """`a % b`, which has the sign of `b`, as in Python."""
    rest = _fmod(a, b)
    return select(~equal(rest, 0) & ((a < 0) ^ (b < 0)), rest + b, rest)


def _floor_divide(a: Expr, b: Expr) -> Expr:
    wide = expr.widened(a.dtype) if is_float(a.dtype) else "float64"
    return cast(expr.call("floor", cast(a, wide) / cast(b, wide)), a.dtype)


def _power(a: Expr, b: Expr) -> Expr:
    if is_float(a.dtype) and isinstance(b, Const) and b.value in (1, 2, 3, 4):
        wide = cast(a, expr.widened(a.dtype))
        return cast(reduce(operator.mul, [wide] * int(b.value)), a.dtype)
    return expr.call("pow", a, b)


def _logic(rule: Rule) -> Rule:
    return lambda a, b: rule(cast(a, "bool"), cast(b, "bool"))


def _bits(rule: Rule) -> Rule:
    def apply(a: Expr, b: Expr) -> Expr:
        if is_float(a.dtype):
            raise Refusal("bitwise operators need integers or booleans")
        return rule(a, b)

    return apply


def _flipped(rule: Rule) -> Rule:
    return lambda a, b: rule(b, a)


def _not_equal(a: Expr, b: Expr) -> Expr:
    return ~equal(a, b)


def _arrays(names: str, rule: Rule, *, legacy: bool, broadcast: bool = True) -> None:
    @converter(*names.split())
    def convert(lhs: Tensor, rhs: Tensor) -> Tensor:
        dtype = dtypes.shared(lhs, rhs) if legacy else dtypes.promoted(lhs.dtype, rhs.dtype)
        if not broadcast:
            build.expect_shape(rhs, lhs.shape)

        def element(a: Expr, b: Expr) -> Expr:
            result = rule(cast(a, dtype), cast(b, dtype))
            return cast(result, dtype) if legacy else result

        return build.elementwise(element, lhs, rhs)


def _scalar(names: str, rule: Rule, *, compares: bool = False, legacy: bool = False) -> None:
    @converter(*names.split())
    def convert(data: Tensor, *, scalar: float = 1.0, is_int: bool = True) -> Tensor:
        dtype = dtypes.with_scalar(data.dtype, is_int)

        def element(x: Expr) -> Expr:
            result = rule(cast(x, dtype), const(scalar, dtype))
            return cast(result, dtype) if legacy or not compares else result

        return build.elementwise(element, data)


def _true_divide(a: Expr, b: Expr) -> Expr:
    dtype = dtypes.real(a.dtype)
    return cast(a, dtype) / cast(b, dtype)


def _true_divide_scalar(name: str, rule: Rule) -> None:
    @converter(name, ignore=["is_int"])
    def convert(data: Tensor, *, scalar: float = 1.0) -> Tensor:
        dtype = dtypes.real(data.dtype)
        return build.elementwise(lambda x: rule(cast(x, dtype), const(scalar, dtype)), data)


_true_divide_scalar("_npi_true_divide_scalar", operator.truediv)
_true_divide_scalar("_npi_rtrue_divide_scalar", _flipped(operator.truediv))
_arrays("_npi_true_divide", _true_divide, legacy=False)

_NUMPY: dict[str, Rule] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": _floor_divide,
    "mod": remainder,
    "fmod": _fmod,
    "power": _power,
    "bitwise_and": _bits(operator.and_),
    "bitwise_or": _bits(operator.or_),
    "bitwise_xor": _bits(operator.xor),
}
for _name, _rule in _NUMPY.items():
    _arrays(f"_npi_{_name}", _rule, legacy=False)
    _scalar(f"_npi_{_name}_scalar", _rule)
for _name in ("subtract", "floor_divide", "mod", "fmod", "power"):
    _scalar(f"_npi_r{_name}_scalar", _flipped(_NUMPY[_name]))

# NumPy's name, the legacy name, and the oldest spellings for arrays and for a scalar.
_PREDICATES: list[tuple[str, str, str, str, Rule]] = [
    ("equal", "equal", "Equal", "Equal", equal),
    ("not_equal", "not_equal", "Not_Equal", "NotEqual", _not_equal),
    ("greater", "greater", "Greater", "Greater", operator.gt),
    ("greater_equal", "greater_equal", "Greater_Equal", "GreaterEqual", operator.ge),
    ("less", "lesser", "Lesser", "Lesser", operator.lt),
    ("less_equal", "lesser_equal", "Lesser_Equal", "LesserEqual", operator.le),
    ("logical_and", "logical_and", "Logical_And", "LogicalAnd", _logic(operator.and_)),
    ("logical_or", "logical_or", "Logical_Or", "LogicalOr", _logic(operator.or_)),
    ("logical_xor", "logical_xor", "Logical_Xor", "LogicalXor", _logic(operator.xor)),
]
for _name, _legacy, _old, _old_scalar, _rule in _PREDICATES:
    _extension = "_npx_broadcast_greater" if _name == "greater" else ""
    _arrays(f"_npi_{_name}", _rule, legacy=False)
    _scalar(f"_npi_{_name}_scalar", _rule, compares=True)
    _arrays(f"broadcast_{_legacy} {_extension}", _rule, legacy=True)
    _arrays(f"_{_legacy} _{_old}", _rule, legacy=True, broadcast=False)
    _scalar(f"_{_legacy}_scalar _{_old_scalar}Scalar", _rule, compares=True, legacy=True)

# Names for equal shapes, for broadcasting, for a scalar on the right, and for one on the left.
_LEGACY: list[tuple[Rule, str, str, str, str]] = [
    (
        operator.add,
        "elemwise_add _add _plus _Plus",
        "broadcast_add broadcast_plus",
        "_plus_scalar _PlusScalar __add_scalar__",
        "",
    ),
    (
        operator.sub,
        "elemwise_sub _sub _minus _Minus",
        "broadcast_sub broadcast_minus",
        "_minus_scalar _MinusScalar __sub_scalar__",
        "_rminus_scalar _RMinusScalar __rsub_scalar__",
    ),
    (
        operator.mul,
        "elemwise_mul _mul _Mul",
        "broadcast_mul",
        "_mul_scalar _MulScalar __mul_scalar__",
        "",
    ),
    (
        quotient,
        "elemwise_div _div _Div",
        "broadcast_div",
        "_div_scalar _DivScalar __div_scalar__",
        "",
    ),
    (remainder, "_mod _Mod", "broadcast_mod", "_mod_scalar _ModScalar", "_rmod_scalar _RModScalar"),
    (
        _power,
        "_power _Power",
        "broadcast_power",
        "_power_scalar _PowerScalar __pow_scalar__",
        "_rpower_scalar _RPowerScalar __rpow_scalar__",
    ),
    (
        expr.maximum,
        "_maximum _Maximum",
        "broadcast_maximum _npi_maximum",
        "_maximum_scalar _MaximumScalar _npi_maximum_scalar",
        "",
    ),
    (
        expr.minimum,
        "_minimum _Minimum",
        "broadcast_minimum _npi_minimum",
        "_minimum_scalar _MinimumScalar _npi_minimum_scalar",
        "",
    ),
]
for _rule, _same, _broadcast, _right, _left in _LEGACY:
    _arrays(_same, _rule, legacy=True, broadcast=False)
    _arrays(_broadcast, _rule, legacy=True)
    _scalar(_right, _rule, legacy=True)
    if _left:
        _scalar(_left, _flipped(_rule), legacy=True)
_scalar("_rdiv_scalar _RDivScalar __rdiv_scalar__", _flipped(_divide_as_floats), legacy=True)


@converter("add_n", "ElementWiseSum", "_npx_add_n", "_sparse_ElementWiseSum", ignore=["num_args"])
def add_n(first: Tensor, *rest: Tensor) -> Tensor:
    dtypes.shared(first, *rest)
    for other in rest:
        build.expect_shape(other, first.shape)
    return reduce(lambda a, b: build.elementwise(operator.add, a, b), rest, first)


@converter("_grad_add")
def add_gradients(lhs: Tensor, rhs: Tensor) -> Tensor:
    dtypes.shared(lhs, rhs)
    return build.compute(build.expect_shape(rhs, lhs.shape), lambda at: lhs[at] + rhs[at])
