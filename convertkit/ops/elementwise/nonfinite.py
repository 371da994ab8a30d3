"""Operators that find or replace NaN and infinities."""

from __future__ import annotations

import math
from collections.abc import Callable

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, is_float, is_nan, select
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import converter


def _is_infinity(x: Expr, sign: int) -> Expr:
    return expr.equal(x, sign * math.inf) if is_float(x.dtype) else expr.const(False, "bool")


def _is_infinite(x: Expr) -> Expr:
    return _is_infinity(x, 1) | _is_infinity(x, -1)


def _predicate(name: str, rule: Callable[[Expr], Expr]) -> None:
    converter(name)(lambda data: build.elementwise(rule, data))


_predicate("_npi_isnan", is_nan)
_predicate("_npi_isinf", _is_infinite)
_predicate("_npi_isposinf", lambda x: _is_infinity(x, 1))
_predicate("_npi_isneginf", lambda x: _is_infinity(x, -1))
_predicate("_npi_isfinite", lambda x: ~(is_nan(x) | _is_infinite(x)))


@converter("_npi_nan_to_num", ignore=["copy"])
def nan_to_num(
    data: Tensor, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """The replacements apply in turn, so an infinite `nan` is replaced again."""
    if not is_float(data.dtype):
        return data
    lowest = expr.lowest(data.dtype)

    def element(x: Expr) -> Expr:
        x = select(is_nan(x), nan, x)
        x = select(_is_infinity(x, 1), -lowest if posinf is None else posinf, x)
        return select(_is_infinity(x, -1), lowest if neginf is None else neginf, x)

    return build.elementwise(element, data)
