"""`slice`, `slice_axis` and `slice_like`."""

from __future__ import annotations

from itertools import zip_longest

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims
from convertkit.ir.build import axis_of
from convertkit.ir.dims import Dim
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import converter

Bounds = tuple[int | None, ...]


def _sliced(data: Tensor, axis: int, begin: int | None, end: int | None, step: int) -> Tensor:
    size = data.shape[axis]
    if not isinstance(size, int) and step == 1:
        # x[:, 0], x[:, -1] and x[:, 1:] need the plain sizes 1 and size - 1 to be of use to later
        # operators. Those hold once the element in question exists.
        first = begin or 0
        if end == (first + 1 or None):
            require(size - max(first + 1, -first), f"the index {first} must lie within {size}")
            return build.window(data, axis, first if first >= 0 else size + first, 1)
        if (first, end) in ((1, None), (0, -1)):
            return build.window(data, axis, first, size - 1)
    lo, hi = (0, size) if step > 0 else (-1, size - 1)

    def position(bound: int | None, default: Dim) -> Dim:
        return default if bound is None else dims.clamp(bound + size * (bound < 0), lo, hi)

    start, stop = position(begin, lo if step > 0 else hi), position(end, hi if step > 0 else lo)
    span = dims.maximum(stop - start if step > 0 else start - stop, 0)
    return build.window(data, axis, start, dims.ceil_div(span, abs(step)), step)


@converter("slice", "crop", "_npi_slice", "_npx_slice")
def slice_(data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    if not len(step) <= len(begin) == len(end) <= data.ndim or 0 in step:
        raise Refusal(f"begin={begin}, end={end} and step={step} do not describe a slice of {data}")
    for axis, (start, stop, stride) in enumerate(zip_longest(begin, end, step)):
        data = _sliced(data, axis, start, stop, stride or 1)
    return data


@converter("slice_axis")
def slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None) -> Tensor:
    axis = axis_of(axis, data.ndim)
    size = data.shape[axis]
    start, stop = (size if n is None else n if n >= 0 else size + n for n in (begin, end))
    for slack in (start, size - stop):
        require(slack, f"the slice {begin}:{end} must lie within {size}")
    return build.window(data, axis, start, stop - start)


@converter("slice_like", "_npx_slice_like")
def slice_like(data: Tensor, like: Tensor, *, axes: Ints = ()) -> Tensor:
    if not axes:
        build.expect_ndim(like, data.ndim)
    for axis in build.axes_of(axes or range(data.ndim), data.ndim):
        size = like.shape[axis_of(axis, like.ndim)]
        require(data.shape[axis] - size, f"{size} must be at most {data.shape[axis]}")
        data = build.window(data, axis, 0, size)
    return data
