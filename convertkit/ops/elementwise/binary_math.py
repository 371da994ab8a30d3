"""Functions of two elements beyond arithmetic, such as `arctan2`, shifts and `gcd`.

Each has a form for two arrays, and one for an array and a scalar. They differ in the dtypes that
they accept, so each is registered with its rule for those.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from convertkit.ir import build, expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr, call, cast, equal, is_float, is_nan, select
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.registry import converter

Function = Callable[[Tensor, Tensor], Tensor]

# Euclid's algorithm is slowest on neighbouring Fibonacci numbers, of which 93 fit in 64 bits.
_EUCLID_STEPS = 93


def _promoted_float(lhs: Tensor, rhs: Tensor) -> str:
    return dtypes.promoted(dtypes.floating(lhs), rhs.dtype)


def _promoted_integer(*operands: Tensor) -> str:
    dtype = dtypes.promoted(*(x.dtype for x in operands))
    if is_float(dtype) or dtype == "bool":
        raise Refusal(f"the data must be integers, not {dtype}")
    return dtype


def _register_arrays(
    name: str, function: Function, result: Callable[[Tensor, Tensor], str]
) -> None:
    @converter(name)
    def convert(lhs: Tensor, rhs: Tensor) -> Tensor:
        dtype = result(lhs, rhs)
        return function(build.cast(lhs, dtype), build.cast(rhs, dtype))


def _register_scalar(
    names: str, function: Function, *, left: bool = False, integers: bool = False
) -> None:
    @converter(*names.split())
    def convert(data: Tensor, *, scalar: float = 1.0, is_int: bool = True) -> Tensor:
        dtype = _promoted_integer(data) if integers else dtypes.with_scalar(data.dtype, is_int)
        array, number = build.cast(data, dtype), build.full((), scalar, dtype)
        return function(number, array) if left else function(array, number)


def _each(rule: Callable[[Expr, Expr], Expr]) -> Function:
    return partial(build.elementwise, rule)


def _as_float(x: Expr) -> Expr:
    """`x` as float32 or float64. As in MXNet, integers go through float64."""
    return cast(x, expr.widened(x.dtype) if is_float(x.dtype) else "float64")


@_each
def _copysign(a: Expr, b: Expr) -> Expr:
    """MXNet compares with zero, so -0.0 counts as positive and NaN flips the sign."""
    return select(((a >= 0) & (b >= 0)) | ((a < 0) & (b < 0)), a, -a)


@_each
def _fmax(a: Expr, b: Expr) -> Expr:
    return select(is_nan(b) | (a > b), a, b)


@_each
def _fmin(a: Expr, b: Expr) -> Expr:
    return select(is_nan(b) | (a < b), a, b)


@_each
def _logaddexp(a: Expr, b: Expr) -> Expr:
    """Like MXNet's, it overflows where `exp` does."""
    return cast(call("log", call("exp", _as_float(a)) + call("exp", _as_float(b))), a.dtype)


@_each
def _ldexp(a: Expr, b: Expr) -> Expr:
    """MXNet allows a fraction as the exponent."""
    return cast(_as_float(a) * call("exp2", _as_float(b)), a.dtype)


def _shift(unsigned: Callable[[Expr, Expr], Expr], beyond: Callable[[Expr], Expr]) -> Function:
    """The language has no shifts, so `unsigned` is given a power of two to multiply or divide by.

    `beyond` gives the result for a count that is negative, or at least the width of the dtype.
    """

    def rule(a: Expr, b: Expr) -> Expr:
        within = (b >= 0) & (b < np.iinfo(a.dtype).bits)
        exponent_bits = (cast(select(within, b, 0), "int64") + 1023) * 2**52
        power = cast(expr.reinterpret(exponent_bits, "float64"), "uint64")
        return select(within, unsigned(a, power), beyond(a))

    return _each(rule)


def _sign_bits(a: Expr) -> Expr:
    return -cast(a < 0, a.dtype)


def _times(a: Expr, power: Expr) -> Expr:
    return cast(expr.reinterpret(cast(a, "int64"), "uint64") * power, a.dtype)


def _floor_quotient(a: Expr, power: Expr) -> Expr:
    return cast(cast(a ^ _sign_bits(a), "uint64") / power, a.dtype) ^ _sign_bits(a)


def _magnitude(x: Expr) -> Expr:
    """The absolute value as uint64, which is wide enough even for the least int64."""
    return cast(x ^ _sign_bits(x), "uint64") + cast(x < 0, "uint64")


def _nonzero(divisor: Expr) -> Expr:
    return select(equal(divisor, 0), 1, divisor)


def _unsigned_gcd(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Euclid's algorithm on all elements at once, until every remainder is 0."""
    shape = build.broadcast_shape(lhs.shape, rhs.shape)

    def unfinished(pair: list[Tensor]) -> Tensor:
        return build.compute((), lambda _: build.over("max", shape, lambda at: pair[1][at] > 0))

    def step(_: Dim, pair: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        divisors = build.elementwise(lambda a, b: select(equal(b, 0), a, b), *pair)
        rests = build.elementwise(lambda a, b: expr.binary("rem", a, _nonzero(b)), *pair)
        return [], [divisors, rests]

    start = [build.broadcast_to(build.elementwise(_magnitude, x), shape) for x in (lhs, rhs)]
    _, (result, _) = build.while_loop(_EUCLID_STEPS, start, unfinished, step)
    return result


def _gcd(lhs: Tensor, rhs: Tensor) -> Tensor:
    return build.cast(_unsigned_gcd(lhs, rhs), lhs.dtype)


def _lcm(lhs: Tensor, rhs: Tensor) -> Tensor:
    def rule(a: Expr, b: Expr, divisor: Expr) -> Expr:
        return cast(_magnitude(a) / _nonzero(divisor) * _magnitude(b), a.dtype)

    return build.elementwise(rule, lhs, rhs, _unsigned_gcd(lhs, rhs))


_hypot, _arctan2 = _each(partial(call, "hypot")), _each(partial(call, "atan2"))
_left_shift = _shift(_times, lambda a: expr.const(0, a.dtype))
_right_shift = _shift(_floor_quotient, _sign_bits)

# The name, the function, its dtype for two arrays, and whether the scalar may be on the left.
_NUMPY: list[tuple[str, Function, Callable[..., str], bool]] = [
    ("arctan2", _arctan2, _promoted_float, True),
    ("logaddexp", _logaddexp, _promoted_float, False),
    ("copysign", _copysign, dtypes.shared, True),
    ("ldexp", _ldexp, dtypes.shared, True),
    ("fmax", _fmax, dtypes.shared, False),
    ("fmin", _fmin, dtypes.shared, False),
    ("bitwise_left_shift", _left_shift, _promoted_integer, True),
    ("bitwise_right_shift", _right_shift, _promoted_integer, True),
    ("gcd", _gcd, _promoted_integer, False),
    ("lcm", _lcm, _promoted_integer, False),
]
for _name, _function, _result, _reversible in _NUMPY:
    _integers = _result is _promoted_integer
    _register_arrays(f"_npi_{_name}", _function, _result)
    _register_scalar(f"_npi_{_name}_scalar", _function, integers=_integers)
    if _reversible:
        _register_scalar(f"_npi_r{_name}_scalar", _function, left=True, integers=_integers)

_register_arrays("_npi_hypot", _hypot, dtypes.floating)
_register_arrays("broadcast_hypot", _hypot, dtypes.shared)
_register_scalar("_hypot_scalar _HypotScalar _npi_hypot_scalar", _hypot)


@converter("_hypot", "_Hypot")
def hypot(lhs: Tensor, rhs: Tensor) -> Tensor:
    dtypes.shared(lhs, rhs)
    build.expect_shape(rhs, lhs.shape)
    return _hypot(lhs, rhs)
