"""NumPy's `average`, with or without weights."""

from __future__ import annotations

from collections.abc import Sequence

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.build import put
from convertkit.ir.expr import cast, is_float
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.shapes import merged_last
from convertkit.ops.elementwise.arithmetic import quotient
from convertkit.ops.reduction._axes import chosen_axes
from convertkit.ops.registry import converter


def _total(data: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum, in 64 bits."""
    rows, wide = merged_last(data, axes), "float64" if is_float(data.dtype) else "int64"
    *kept, count = rows.shape
    return build.compute(
        kept, lambda at: build.over("sum", [count], lambda n: cast(rows[*at, *n], wide))
    )


@converter("_npi_average", ignore=["returned"])
def average(
    data: Tensor, weights: Tensor | None = None, *, axis: Ints | None = None, weighted: bool = True
) -> list[Tensor]:
    """The average, and the sum of the weights."""
    if weighted != (weights is not None):
        raise Refusal("it takes a second input exactly when weighted is true")
    axes = chosen_axes(data, axis)
    if weights is None:
        count = dims.product(data.shape[n] for n in axes)
        mean = build.elementwise(
            lambda x: quotient(x, expr.number(count, x.dtype)), _total(data, axes)
        )
        return [
            build.cast(mean, data.dtype),
            build.view((), lambda _: expr.number(count, data.dtype)),
        ]
    dtype = dtypes.shared(data, weights)
    if weights.ndim == data.ndim:
        build.expect_shape(weights, data.shape)
        scale = _total(weights, axes)
    elif axis is not None and len(axes) == 1:
        build.expect_shape(weights, [data.shape[axes[0]]])
        scale = _total(weights, [0])
        weights = build.reshape(weights, put([1] * data.ndim, axes[0], weights.count))
    else:
        raise Refusal("weights whose shape is not the data's need exactly one axis")
    total = _total(build.elementwise(lambda x, w: x * w, data, weights), axes)
    scale = build.cast(scale, dtype)
    return [build.elementwise(quotient, build.cast(total, dtype), scale), scale]
