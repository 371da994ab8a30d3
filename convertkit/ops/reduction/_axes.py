"""Which axes a reduction runs over, and the shape of its result."""

from __future__ import annotations

from collections.abc import Sequence

from convertkit.graph.attributes import Ints
from convertkit.ir import build
from convertkit.ir.tensor import Tensor


def reduced(data: Tensor, axes: Sequence[int], keepdims: bool, element: build.Element) -> Tensor:
    """A reduction. `element` gets indices into `data`, with 0 for the reduced axes."""
    kept = [n for n in range(data.ndim) if n not in axes]
    result = build.compute(
        [data.shape[n] for n in kept],
        lambda at: element(tuple(at[kept.index(n)] if n in kept else 0 for n in range(data.ndim))),
    )
    ones = [size if n in kept else 1 for n, size in enumerate(data.shape)]
    return build.reshape(result, ones) if keepdims else result


def chosen_axes(data: Tensor, axis: Ints | None) -> list[int]:
    """The axes in ascending order, and all of them for None."""
    return sorted(build.axes_of(range(data.ndim) if axis is None else axis, data.ndim))


def numpy_axes(data: Tensor, axis: Ints | None) -> list[int]:
    """Like `chosen_axes`, but a scalar may be reduced over axis 0 or -1."""
    return [] if data.ndim == 0 and axis in ((0,), (-1,)) else chosen_axes(data, axis)
