"""The Fourier transform and the count sketch, which MXNet has only for GPUs."""

from __future__ import annotations

import math

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape, Symbol
from convertkit.ir.expr import Expr, cast, select
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.matrices import total, vectors
from convertkit.ops.registry import at_least, converter

_LARGEST_RADIX = 16


def _radices(size: Dim) -> list[Dim]:
    """Factors of `size`, one for each stage. What has no small factor is one direct transform."""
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
    """Joins `radix` interleaved transforms into one that is so much longer, as Stockham does.

    `x` is (batch..., frequency, subsequence, part), and `left` subsequences remain afterwards.
    """
    *batch, length, _, _ = x.shape

    def element(at: Shape) -> Expr:
        *b, k, j, part = at

        def term(q: Dim) -> Expr:
            turn = q * k * left % dims.maximum(roots.shape[0], 1)
            source = *b, k % length, j + left * q
            crossed = x[*source, 1] * roots[turn, 1 - part]
            return x[*source, 0] * roots[turn, part] + select(
                expr.below(part, 1), -crossed, crossed
            )

        return total(radix, term)

    return build.compute([*batch, length * radix, left, 2], element)


@converter("_contrib_fft", ignore=["compute_size"])
def fft(data: Tensor) -> Tensor:
    """Of real data along the last axis. Real and imaginary parts alternate in the result."""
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


@converter("_contrib_count_sketch", ignore=["processing_batch_size"], check=at_least(1, "out_dim"))
def count_sketch(data: Tensor, hashes: Tensor, signs: Tensor, *, out_dim: int) -> Tensor:
    """`result[..., hashes[i]] += data[..., i] * signs[i]`. A hash out of range adds nothing.

    The features are sorted by hash, so that each bucket reads only its own.
    """
    dtype = dtypes.floating(data, hashes, signs)
    build.expect_ndim(data, 2, 4)
    batch, size = data.shape[:-1], data.shape[-1]
    for table in (hashes, signs):
        build.expect_shape(table, [1, size])
    buckets = vectors((), size, lambda _, i: expr.number(expr.to_dim(hashes[0, i])))
    order = build.top_k(buckets, size)
    starts = vectors(
        (),
        out_dim + 1,
        lambda _, k: total(size, lambda i: cast(buckets[i,] < expr.number(k), "int64")),
    )
    most = build.over("max", [out_dim], lambda at: starts[at[0] + 1,] - starts[at])
    fullest = Symbol("count", 0, size, build.compute([1], lambda _: most)).dim
    wide = expr.widened(dtype)

    def element(b: Shape, k: Dim) -> Expr:
        def term(n: Dim) -> Expr:
            place = starts[k,] + expr.number(n)
            i = build.position(order[build.position(place, size),], size)
            return select(place < starts[k + 1,], cast(data[*b, i] * signs[0, i], wide), 0)

        return cast(total(fullest, term), dtype)

    return vectors(batch, out_dim, element)
