"""Differences of neighbouring elements: `diff` and `ediff1d`."""

from __future__ import annotations

import math

from convertkit.ir import build, dims
from convertkit.ir.build import put
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.registry import converter

_HIGHEST_DIFFERENCE = 33  # beyond it, MXNet's binomial coefficients overflow int32


@converter("_npi_diff")
def diff(data: Tensor, *, n: int = 1, axis: int = -1) -> Tensor:
    if not 0 <= n <= _HIGHEST_DIFFERENCE:
        raise Refusal(f"n={n} must be from 0 to {_HIGHEST_DIFFERENCE}")
    axis = build.axis_of(axis, data.ndim)

    def element(at: Shape) -> Expr:
        total = data[put(at, axis, at[axis] + n)]
        for back in range(1, n + 1):
            term = data[put(at, axis, at[axis] + n - back)] * math.comb(n, back)
            total = total - term if back % 2 else total + term
        return total

    return build.compute(put(data.shape, axis, dims.maximum(data.shape[axis] - n, 0)), element)


@converter("_npi_ediff1d")
def ediff1d(
    data: Tensor,
    *ends: Tensor,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: float | None = None,
    to_end_scalar: float | None = None,
) -> Tensor:
    if len(ends) != to_begin_arr_given + to_end_arr_given:
        raise Refusal("its inputs do not match to_begin_arr_given and to_end_arr_given")
    dtype = dtypes.shared(data, *ends)

    def extension(given: bool, position: int, scalar: float | None) -> list[Tensor]:
        if given:
            return [build.ravel(ends[position])]
        return [] if scalar is None else [build.full([1], scalar, dtype)]

    before = extension(to_begin_arr_given, 0, to_begin_scalar)
    after = extension(to_end_arr_given, -1, to_end_scalar)
    return build.concatenate([*before, diff(build.ravel(data)), *after], 0)
