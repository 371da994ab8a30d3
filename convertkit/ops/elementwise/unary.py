"""Functions of one element, such as `exp`, `abs`, `round` and `clip`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, call, cast, equal, is_float, select
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.floats import FLOAT32_PI, as_float32
from convertkit.ops.registry import converter

Rule = Callable[[Expr], Expr]


def apply(rule: Rule, data: Tensor) -> Tensor:
    """Maps a function of real numbers over the data. As in MXNet, integers go through float64."""
    wide = expr.widened(data.dtype) if is_float(data.dtype) else "float64"
    return build.elementwise(lambda x: cast(rule(cast(x, wide)), data.dtype), data)


def _apply_in_float32(rule: Rule, data: Tensor, dtype: str | None = None) -> Tensor:
    """For the operators in which MXNet takes every dtype but float64 through float32."""
    wide = expr.widened(data.dtype)
    return build.elementwise(lambda x: cast(rule(cast(x, wide)), dtype or data.dtype), data)


def _register(name: str, rule: Rule, numpy: bool) -> None:
    legacy = _apply_in_float32 if name in ("degrees", "radians") else apply
    converter(name)(lambda data: legacy(rule, data))
    if numpy:
        converter(f"_npi_{name}")(
            lambda data: _apply_in_float32(rule, data, _real_dtype(data.dtype))
        )


def _real_dtype(dtype: str) -> str:
    return dtype if is_float(dtype) else "float32" if dtype in ("int32", "int64") else "float16"


def _rint(x: Expr) -> Expr:
    down, up = call("floor", x), call("ceil", x)
    return select(x - down <= up - x, down, up)


_C_NAMES = "sin cos tan sinh cosh tanh exp expm1 log log2 log10 log1p sqrt cbrt floor ceil trunc"
_IN_BOTH: dict[str, Rule] = {
    **{name: partial(call, name) for name in _C_NAMES.split()},
    **{f"arc{n}": partial(call, f"a{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "fix": partial(call, "trunc"),
    "rint": _rint,
    "degrees": lambda x: x * float(np.float32(180) / FLOAT32_PI),
    "radians": lambda x: x * float(FLOAT32_PI / np.float32(180)),
}
_LEGACY_ONLY: dict[str, Rule] = {
    "round": partial(call, "round"),
    "rsqrt": lambda x: 1 / call("sqrt", x),
    "rcbrt": lambda x: 1 / call("cbrt", x),
}
for _name, _rule in (_IN_BOTH | _LEGACY_ONLY).items():
    _register(_name, _rule, _name in _IN_BOTH)


@converter("erf", "_npx_erf")
def erf(data: Tensor) -> Tensor:
    return apply(partial(call, "erf"), data)


@converter("reciprocal", "_npi_reciprocal")
def reciprocal(data: Tensor) -> Tensor:
    return _apply_in_float32(lambda x: 1 / x, data)


@converter("abs", "_npi_absolute", "_npi_abs")
def absolute(data: Tensor) -> Tensor:
    if data.dtype == "int64":  # MXNet rounds it to float64
        return build.elementwise(partial(call, "fabs"), data)
    return build.elementwise(expr.absolute, data)


@converter("negative", "_npi_negative")
def negative(data: Tensor) -> Tensor:
    return build.elementwise(lambda x: -x, data)


@converter("square", "_npi_square")
def square(data: Tensor) -> Tensor:
    if data.dtype in ("int32", "int64"):  # MXNet squares them in float32
        return _apply_in_float32(lambda x: x * x, data)
    return build.elementwise(lambda x: x * x, data)


@converter("sign", "_npi_sign")
def sign(data: Tensor) -> Tensor:
    return build.elementwise(lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype), data)


@converter("logical_not")
def logical_not(data: Tensor) -> Tensor:
    return build.elementwise(lambda x: cast(equal(x, 0), x.dtype), data)


@converter("_npi_logical_not")
def numpy_logical_not(data: Tensor) -> Tensor:
    return build.elementwise(lambda x: equal(x, 0), data)


@converter("_npi_bitwise_not")
def bitwise_not(data: Tensor) -> Tensor:
    if is_float(data.dtype):
        raise Refusal("bitwise operators need integers or booleans")
    return build.elementwise(lambda x: ~x, data)


@converter("clip", "_npi_clip")
def clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    lo, hi = as_float32(a_min), as_float32(a_max)
    if not is_float(data.dtype):
        least, most = expr.exact_range(data.dtype)
        lo, hi = max(lo, least), min(hi, most)
    return build.elementwise(lambda x: select(x > hi, hi, select(x < lo, lo, x)), data)


def _check_decimals(values: dict[str, int]) -> None:
    if abs(values["decimal"]) + abs(values["decimals"]) > 30:
        raise Refusal("more than 30 decimals are not supported")


@converter("_npi_around", check=_check_decimals)
def around(data: Tensor, *, decimals: int = 0, decimal: int = 0) -> Tensor:
    """Exports spell the attribute `decimal`. MXNet shifts one digit at a time, and so do we."""
    digits = decimals or decimal
    if not is_float(data.dtype) and digits > 0:
        return data

    def shifted(x: Expr, left: bool) -> Expr:
        for _ in range(abs(digits)):
            x = x * 10 if left else x / 10
        return x

    def element(x: Expr) -> Expr:
        x = shifted(x, digits > 0)
        return shifted(call("nearbyint", x), digits < 0)

    return build.elementwise(element, data)


@converter("_contrib_round_ste", "_npx_round_ste", "_sparse__contrib_round_ste")
def round_straight_through(data: Tensor) -> Tensor:
    return apply(partial(call, "round"), data)


@converter("_contrib_sign_ste", "_npx_sign_ste", "_sparse__contrib_sign_ste")
def sign_straight_through(data: Tensor) -> Tensor:
    return sign(data)
