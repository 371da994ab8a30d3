"""NumPy's `percentile`, which sorts each row."""

from __future__ import annotations

from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, call, cast, is_float
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.searching import sorted_with_order
from convertkit.ops.common.shapes import merged_last
from convertkit.ops.reduction._axes import chosen_axes
from convertkit.ops.registry import converter


@converter("_npi_percentile")
def percentile(
    data: Tensor,
    q: Tensor | None = None,
    *,
    axis: Ints | None = None,
    interpolation: Literal["linear", "lower", "higher", "midpoint", "nearest"] = "linear",
    keepdims: bool = False,
    q_scalar: float | None = None,
) -> Tensor:
    """Where a percentage outside 0 to 100 in `q` would stop MXNet, the nearest end is read."""
    if q is None and q_scalar is not None and 0 <= q_scalar <= 100:
        q = build.full((), q_scalar, "float64")
    elif q is None or q_scalar is not None:
        raise Refusal("it needs either a second input, or a q_scalar from 0 to 100")
    build.expect_ndim(q, 0, 1)
    axes = chosen_axes(data, axis)
    rows, _ = sorted_with_order(merged_last(data, axes))
    *kept, size = rows.shape
    require(size - 1, "no elements have no percentile")
    dtype = expr.widened(data.dtype)

    def element(at: Shape) -> Expr:
        def item(rank: Expr) -> Expr:
            return cast(rows[*at[q.ndim :], build.position(rank, size)], dtype)

        def weighted(rank: Expr, weight: Expr) -> Expr:
            product = item(rank) * cast(weight, dtype)
            return cast(cast(product, data.dtype), dtype) if is_float(data.dtype) else product

        percent = cast(q[at[: q.ndim]], q.dtype if is_float(q.dtype) else "int64")
        scaled = cast(percent * expr.number(size - 1, percent.dtype), "float64")
        rank = cast(scaled / 100, "float32")
        rounding = {"lower": "floor", "higher": "ceil", "nearest": "round"}.get(interpolation)
        if rounding:
            return item(call(rounding, rank))
        below = call("floor", rank)
        share = (call("ceil", rank) - below) / 2 if interpolation == "midpoint" else rank - below
        return weighted(below, 1 - share) + weighted(below + 1, share)

    result = build.compute([*q.shape, *kept], element)
    ones = [1 if n in axes else extent for n, extent in enumerate(data.shape)]
    return build.reshape(result, [*q.shape, *ones]) if keepdims else result
