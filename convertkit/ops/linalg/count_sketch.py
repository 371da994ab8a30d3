"""The count sketch, a random projection by hashing, which MXNet has only for GPUs."""

from __future__ import annotations

from convertkit.ir import build, expr
from convertkit.ir.dims import Dim, Shape, Symbol
from convertkit.ir.expr import Expr, cast, select
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.matrices import total, vectors
from convertkit.ops.registry import at_least, converter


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
