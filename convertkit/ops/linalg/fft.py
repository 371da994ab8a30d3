"""The Fourier transform, which MXNet has only for GPUs."""

from __future__ import annotations

import math

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, cast, select
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.matrices import total
from convertkit.ops.registry import converter

_LARGEST_RADIX = 16


def _radices(size: Dim) -> list[Dim]:
    """Factors of `size`, one for each stage. A rest with no small factor is one direct DFT."""
    found: list[Dim] = []
    while isinstance(size, int) and size > _LARGEST_RADIX:
        radix = next((n for n in range(_LARGEST_RADIX, 1, -1) if size % n == 0), None)
        if radix is None:
            break
        found.append(radix)
        size //= radix
    return [*found, size]


def _roots_of_unity(size: Dim, dtype: str) -> Tensor:
    """`exp(-2 pi i n / size)`, as pairs of real and imaginary parts."""

    def element(at: Shape) -> Expr:
        angle = expr.number(at[0], "float64") * (-2 * math.pi) / expr.number(size, "float64")
        parts = expr.call("cos", angle), expr.call("sin", angle)
        return cast(select(expr.below(at[1], 1), *parts), dtype)

    return build.compute([size, 2], element)


def _stage(x: Tensor, radix: Dim, left: Dim, roots: Tensor) -> Tensor:
    """One stage of Stockham's algorithm: joins `radix` interleaved transforms into a longer one.

    `x` is (batch..., frequency, subsequence, part), and `left` subsequences remain afterwards.
    """
    *batch, length, _, _ = x.shape

    def element(at: Shape) -> Expr:
        *b, k, j, part = at

        def term(q: Dim) -> Expr:
            power = q * k * left % dims.maximum(roots.shape[0], 1)
            source = *b, k % length, j + left * q
            crossed = x[*source, 1] * roots[power, 1 - part]
            return x[*source, 0] * roots[power, part] + select(
                expr.below(part, 1), -crossed, crossed
            )

        return total(radix, term)

    return build.compute([*batch, length * radix, left, 2], element)


@converter("_contrib_fft", ignore=["compute_size"])
def fft(data: Tensor) -> Tensor:
    """Transforms real data along the last axis. The result alternates real and imaginary parts."""
    dtype = dtypes.floating(data)
    build.expect_ndim(data, 2, 4)
    *batch, size = data.shape
    wide = expr.widened(dtype)
    x = build.view(
        [*batch, 1, size, 2],
        lambda at: select(expr.below(at[-1], 1), cast(data[*at[:-3], at[-2]], wide), 0),
    )
    roots, radices = _roots_of_unity(size, wide), _radices(size)
    for n, radix in enumerate(radices):
        x = _stage(x, radix, dims.product(radices[n + 1 :]), roots)
    return build.cast(build.reshape(x, [*batch, 2 * size]), dtype)
