"""The probability densities, `_random_pdf_*`. Despite their name, they are not random."""

from __future__ import annotations

import math
from collections.abc import Callable

from convertkit.ir import build
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.shapes import at_least_1d
from convertkit.ops.elementwise.special import exp, lgamma, log
from convertkit.ops.registry import converter


def _density(name: str, parameters: int, log_density: Callable[..., Expr]) -> None:
    """Registers a density. Its parameters have the leading axes of the samples.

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
            return cast(result if is_log else exp(result), dtype)

        return build.compute(sample.shape, element)


def _normal(x: Expr, mean: Expr, deviation: Expr) -> Expr:
    z = (x - mean) / deviation
    return -0.5 * z * z - log(math.sqrt(2 * math.pi) * deviation)


def _gamma(x: Expr, shape: Expr, rate: Expr) -> Expr:
    return shape * log(rate) + (shape - 1) * log(x) - rate * x - lgamma(shape)


def _negative_binomial(x: Expr, limit: Expr, p: Expr) -> Expr:
    ways = lgamma(x + limit) - lgamma(x + 1) - lgamma(limit)
    return ways + limit * log(p) + x * log(1 - p)


def _generalized_negative_binomial(x: Expr, mean: Expr, dispersion: Expr) -> Expr:
    return _negative_binomial(x, 1 / dispersion, 1 / (mean * dispersion + 1))


_density("uniform", 2, lambda _, low, high: -log(high - low))
_density("normal", 2, _normal)
_density("gamma", 2, _gamma)
_density("exponential", 1, lambda x, rate: log(rate) - rate * x)
_density("poisson", 1, lambda x, rate: x * log(rate) - lgamma(x + 1) - rate)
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
        return build.over("sum", [size], lambda k: lgamma(alpha[*at, *k])) - lgamma(total)

    normalizer = build.compute(rows, log_beta)

    def element(at: Shape) -> Expr:
        def term(k: Shape) -> Expr:
            return (alpha[*at[:lead], *k] - 1) * log(sample[*at, *k])

        result = build.over("sum", [size], term) - normalizer[at[:lead]]
        return cast(result if is_log else exp(result), dtype)

    return at_least_1d(build.compute(sample.shape[:last], element))
