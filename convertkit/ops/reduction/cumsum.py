"""`cumsum`, the running sum along an axis."""

from __future__ import annotations

from convertkit.graph.attributes import DType
from convertkit.ir import build
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import converter


@converter("_npi_cumsum", "cumsum", "_np_cumsum")
def cumsum(data: Tensor, *, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    data = build.cast(data, dtype or ("int64" if data.dtype == "bool" else data.dtype))
    if axis is None:
        return build.running_sum(build.ravel(data))
    axis, last = build.axis_of(axis, data.ndim), data.ndim - 1
    return build.move_axis(build.running_sum(build.move_axis(data, axis, last)), last, axis)
