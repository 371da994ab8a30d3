"""The cross product of vectors."""

from __future__ import annotations

import operator

from convertkit.ir import build
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.registry import converter


def _components(x: Tensor, axis: int) -> list[Tensor]:
    x = build.move_axis(x, build.axis_of(axis, x.ndim), 0)
    count = x.shape[0]
    if not isinstance(count, int) or count not in (2, 3):
        raise Refusal(f"the vectors must have a fixed size of 2 or 3, not {count}")
    return [build.row(x, n) for n in range(count)]


@converter("_npi_cross")
def cross(a: Tensor, b: Tensor, *, axisa: int = -1, axisb: int = -1, axisc: int = -1) -> Tensor:
    """A vector of two has no third component. The product of two such has only the third."""
    dtypes.floating(a, b)
    u, v = _components(a, axisa), _components(b, axisb)

    def component(i: int, j: int) -> Tensor:
        if i >= len(u) or j >= len(v):
            return build.elementwise(lambda x, y: -(x * y), u[j], v[i])
        if j >= len(u) or i >= len(v):
            return build.elementwise(operator.mul, u[i], v[j])
        return build.elementwise(lambda w, x, y, z: w * x - y * z, u[i], v[j], u[j], v[i])

    if len(u) == len(v) == 2:
        return component(0, 1)
    parts = [component(1, 2), component(2, 0), component(0, 1)]
    result = build.concatenate([build.reshape(x, (1, *x.shape)) for x in parts], 0)
    return (
        result
        if result.ndim == 1
        else build.move_axis(result, 0, build.axis_of(axisc, result.ndim))
    )
