"""The gamma functions, and the inverse of the error function."""

from __future__ import annotations

import math
import sys
from functools import partial

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, call, cast, equal, select
from convertkit.ir.tensor import Tensor
from convertkit.ops.elementwise.unary import apply
from convertkit.ops.registry import converter

exp, log, lgamma = (partial(call, name) for name in ("exp", "log", "lgamma"))

# B(2k) / 2k for the Bernoulli numbers B: the terms of digamma's series in 1 / x**2.
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
_DIGAMMA_SHIFT = 10  # from here on, those terms are enough for float64


@converter("gamma", "_npx_gamma", "_sparse_gamma")
def gamma(data: Tensor) -> Tensor:
    return apply(partial(call, "tgamma"), data)


@converter("gammaln", "_npx_gammaln", "_sparse_gammaln")
def gammaln(data: Tensor) -> Tensor:
    return apply(lgamma, data)


@converter("digamma", "_npx_digamma", "_sparse_digamma")
def digamma(data: Tensor) -> Tensor:
    """At the poles MXNet gives the largest float64, which is infinity in a narrower float."""

    def of_positive(x: Expr) -> Expr:
        far = x + _DIGAMMA_SHIFT
        series = expr.const(0, x.dtype)
        for coefficient in reversed(_DIGAMMA_SERIES):
            series = (series + coefficient) / (far * far)
        result = log(far) - 0.5 / far - series
        for n in range(_DIGAMMA_SHIFT):  # digamma(x) = digamma(x + 1) - 1 / x
            result = result - 1 / (x + n)
        return result

    def element(x: Expr, positive: Expr) -> Expr:
        reflected = positive - math.pi / call("tan", math.pi * (x - call("round", x)))
        negative = select(equal(x, call("floor", x)), sys.float_info.max, reflected)
        return cast(select(x > 0, positive, negative), data.dtype)

    wide = build.cast(data, "float64")
    mirrored = build.elementwise(lambda x: select(x > 0, x, 1 - x), wide)
    return build.elementwise(element, wide, build.elementwise(of_positive, mirrored))


def _erfinv_estimate(y: Expr) -> Expr:
    """Winitzki's approximation, which is within 0.2% for y from 0 to 1."""
    a, log_rest = 0.147, call("log1p", -y * y)
    t = 2 / (math.pi * a) + log_rest / 2
    return call("sqrt", call("sqrt", t * t - log_rest / a) - t)


def _erfinv_step(x: Expr, y: Expr) -> Expr:
    """Halley's method for erf(x) = y. Near 1, only erfc still has the digits that matter."""
    error = select(y < 0.5, call("erf", x) - y, (1 - y) - call("erfc", x))
    return x - error / (2 / math.sqrt(math.pi) * exp(-x * x) + x * error)


@converter("erfinv", "_npx_erfinv")
def erfinv(data: Tensor) -> Tensor:
    wide = build.cast(data, "float64")
    size = build.elementwise(expr.absolute, wide)
    root = build.elementwise(_erfinv_estimate, size)
    for _ in range(3 if data.dtype == "float64" else 2):  # each triples the correct digits
        root = build.elementwise(_erfinv_step, root, size)

    def signed(x: Expr, y: Expr) -> Expr:
        x = select(equal(expr.absolute(y), 1), math.inf, x)
        return cast(select(y < 0, -x, x), data.dtype)

    return build.elementwise(signed, root, wide)
