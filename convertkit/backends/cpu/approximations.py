"""float32 exp, erf and tanh as plain arithmetic, which vectorises where a library call cannot.

The coefficients are minimax fits of the relative error, which stays under 4e-7 in float32. Results
of exp below 2.4e-38 become 0. NaN and the infinities behave as in C.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from convertkit.ir import expr
from convertkit.ir.expr import Expr, select
from convertkit.ir.nodes import Call

_EXP = (1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.00836871, 0.0013814613)
_ERF = (
    (1.1283791, 0.18966794, 0.052668232, 0.0037383945, 0.00028506343, 2.0664665e-06),
    (1.0, 0.50142163, 0.11381942, 0.014914374, 0.0011573882, 3.8270016e-05),
)
_TANH = (
    (1.0, 0.13381024, 0.0034955868, 2.060906e-05, 1.33546365e-08),
    (1.0, 0.4671434, 0.025876977, 0.00032856327, 7.7765475e-07),
)
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375


def _polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    highest, *others = reversed(coefficients)
    return functools.reduce(lambda total, c: total * x + c, others, expr.const(highest, x.dtype))


def _clamped(x: Expr, lo: float, hi: float) -> Expr:
    x = select(x > hi, hi, x)
    return select(x < lo, lo, x)


def _exp(x: Expr) -> Expr:
    """e^x as 2^n * e^r, where n is the integer nearest to x / ln 2.

    The bits of 2^(n-1) are built directly, and the polynomial is doubled. So n = 128 does not
    overflow early, and the least n has the exponent field 0, which gives 0.
    """
    x = _clamped(x, -87.4, 89.0)
    shifted = x * (1 / math.log(2)) + _ROUNDER
    n = shifted - _ROUNDER
    r = n * -_LN2_LOW + (n * -_LN2_HIGH + x)
    half_power = expr.reinterpret((expr.reinterpret(shifted, "uint32") + 126) * 2**23, "float32")
    return _polynomial([2 * c for c in _EXP], r) * half_power


def _odd_ratio(
    x: Expr, limit: float, numerator: Sequence[float], denominator: Sequence[float]
) -> Expr:
    """An odd rational function, `x * P(x^2) / Q(x^2)`, that is exactly 1 beyond `limit`."""
    square = x * x
    ratio = x * _polynomial(numerator, square) / _polynomial(denominator, square)
    return select(x > limit, 1, select(x < -limit, -1, ratio))


_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "erf": lambda x: _odd_ratio(x, 3.9, *_ERF),
    "tanh": lambda x: _odd_ratio(x, 9.0, *_TANH),
}


def is_approximated(call: Call) -> bool:
    return call.dtype == "float32" and call.function in _FUNCTIONS


def approximated(x: Expr) -> Expr:
    return _FUNCTIONS[x.function](*x.operands) if isinstance(x, Call) and is_approximated(x) else x
