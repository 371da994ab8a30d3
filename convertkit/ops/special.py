"""Special functions, and the probability densities that are made of them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial

from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, call, cast, equal, select
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.registry import converter
from convertkit.ops.shape import at_least_1d
from convertkit.ops.unary import apply

_exp, _log, _lgamma = (partial(call, name) for name in ("exp", "log", "lgamma"))

# B(2k) / 2k for the Bernoulli numbers B: the terms of digamma's series in 1 / x**2.
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
_DIGAMMA_SHIFT = 10  # from here on, those terms are enough for float64


@converter("gamma", "_npx_gamma", "_sparse_gamma")
def gamma(data: Tensor) -> Tensor:
    return apply(partial(call, "tgamma"), data)


@converter("gammaln", "_npx_gammaln", "_sparse_gammaln")
def gammaln(data: Tensor) -> Tensor:
    return apply(_lgamma, data)


@converter("digamma", "_npx_digamma", "_sparse_digamma")
def digamma(data: Tensor) -> Tensor:
    """At the poles MXNet gives the largest float64, which is infinity in a narrower float."""

    def of_positive(x: Expr) -> Expr:
        far = x + _DIGAMMA_SHIFT
        series = expr.const(0, x.dtype)
        for coefficient in reversed(_DIGAMMA_SERIES):
            series = (series + coefficient) / (far * far)
        result = _log(far) - 0.5 / far - series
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
    return x - error / (2 / math.sqrt(math.pi) * _exp(-x * x) + x * error)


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


def _density(name: str, parameters: int, log_density: Callable[..., Expr]) -> None:
    """The parameters have the leading axes of the samples.

    As in MXNet, a sample is not checked against the support. Terms are summed in float64, because
    large ones cancel.
    """

    @converter(f"_random_pdf_{name}", f"random_pdf_{name}")
    def convert(sample: Tensor, *given: Tensor, is_log: bool = False) -> Tensor:
        if len(given) != parameters:
            raise Refusal(f"it takes {1 + parameters} inputs, not {1 + len(given)}")
        dtype, lead = dtypes.floating(sample, *given), given[0].ndim
        for parameter in given:
            build.expect_shape(parameter, sample.shape[:lead])

        def element(at: Shape) -> Expr:
            values = sample[at], *(parameter[at[:lead]] for parameter in given)
            result = log_density(*(cast(x, "float64") for x in values))
            return cast(result if is_log else _exp(result), dtype)

        return build.compute(sample.shape, element)


def _normal(x: Expr, mean: Expr, deviation: Expr) -> Expr:
    z = (x - mean) / deviation
    return -0.5 * z * z - _log(math.sqrt(2 * math.pi) * deviation)


def _gamma(x: Expr, shape: Expr, rate: Expr) -> Expr:
    return shape * _log(rate) + (shape - 1) * _log(x) - rate * x - _lgamma(shape)


def _negative_binomial(x: Expr, limit: Expr, p: Expr) -> Expr:
    ways = _lgamma(x + limit) - _lgamma(x + 1) - _lgamma(limit)
    return ways + limit * _log(p) + x * _log(1 - p)


def _generalized_negative_binomial(x: Expr, mean: Expr, dispersion: Expr) -> Expr:
    return _negative_binomial(x, 1 / dispersion, 1 / (mean * dispersion + 1))


_density("uniform", 2, lambda _, low, high: -_log(high - low))
_density("normal", 2, _normal)
_density("gamma", 2, _gamma)
_density("exponential", 1, lambda x, rate: _log(rate) - rate * x)
_density("poisson", 1, lambda x, rate: x * _log(rate) - _lgamma(x + 1) - rate)
_density("negative_binomial", 2, _negative_binomial)
_density("generalized_negative_binomial", 2, _generalized_negative_binomial)


@converter("_random_pdf_dirichlet", "random_pdf_dirichlet")
def dirichlet_density(sample: Tensor, alpha: Tensor, *, is_log: bool = False) -> Tensor:
    """A sample and its `alpha` are vectors along the last axis."""
    dtype = dtypes.floating(sample, alpha)
    lead, last = build.axis_of(-1, alpha.ndim), build.axis_of(-1, sample.ndim)
    *rows, size = build.expect_shape(alpha, (*sample.shape[:last][:lead], sample.shape[last]))
    sample, alpha = build.cast(sample, "float64"), build.cast(alpha, "float64")

    def log_beta(at: Shape) -> Expr:
        total = build.over("sum", [size], lambda k: alpha[*at, *k])
        return build.over("sum", [size], lambda k: _lgamma(alpha[*at, *k])) - _lgamma(total)

    normalizer = build.compute(rows, log_beta)

    def element(at: Shape) -> Expr:
        def term(k: Shape) -> Expr:
            return (alpha[*at[:lead], *k] - 1) * _log(sample[*at, *k])

        result = build.over("sum", [size], term) - normalizer[at[:lead]]
        return cast(result if is_log else _exp(result), dtype)

    return at_least_1d(build.compute(sample.shape[:last], element))
