"""Small changes of shape, the sizes of sliding windows, and sizes measured at run time."""

from __future__ import annotations

from collections.abc import Sequence

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Symbol
from convertkit.ir.expr import Expr
from convertkit.ir.program import require
from convertkit.ir.tensor import Tensor


def at_least_1d(x: Tensor) -> Tensor:
    """Legacy operators have no scalars, and give the shape (1,) for one."""
    return x if x.ndim else build.reshape(x, [1])


def measured(name: str, value: Expr, most: Dim) -> Dim:
    """A size that data decides. The caller keeps `value` from 0 to `most`."""
    return Symbol(name, 0, most, build.compute([1], lambda _: expr.cast(value, "int64"))).dim


def merged_last(data: Tensor, axes: Sequence[int]) -> Tensor:
    """The data with `axes` merged into one, after the others."""
    kept = [n for n in range(data.ndim) if n not in axes]
    shape = [*(data.shape[n] for n in kept), dims.product(data.shape[n] for n in axes)]
    return build.reshape(build.transpose(data, [*kept, *axes]), shape)


def window_positions(size: Dim, reach: int, stride: int) -> Dim:
    """How many positions a sliding window of `reach` elements takes along a padded axis."""
    require(size - reach, f"the window of {reach} must fit into the padded size {size}")
    return (size - reach) // stride + 1
