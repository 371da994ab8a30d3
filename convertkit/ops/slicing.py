"""Operators that cut an array or extend it: slices, splits and padding."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import Literal

from convertkit.graph import limits
from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.build import axis_of, put
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, require, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import at_least, converter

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


def _parts(data: Tensor, axis: int, edges: Sequence[Dim], squeeze: bool) -> list[Tensor]:
    parts = [build.window(data, axis, a, b - a) for a, b in pairwise(edges)]
    if squeeze:
        for part in parts:
            same_size(part.shape[axis], 1)
        return [build.reshape(part, put(part.shape, axis)) for part in parts]
    return parts


def _check_count(parts: int) -> None:
    if parts > limits.PARTS:
        raise Refusal(f"{parts:,} parts is over the limit of {limits.PARTS:,}")


@converter("SliceChannel", "split", "_npx_slice_channel", check=at_least(1, "num_outputs"))
def split(
    data: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> list[Tensor]:
    _check_count(num_outputs)
    axis = axis_of(axis, data.ndim)
    size = 1 if squeeze_axis else data.shape[axis] // num_outputs
    same_size(size * num_outputs, data.shape[axis])
    edges = [n * size for n in range(num_outputs + 1)]
    return _parts(data, axis, edges, squeeze_axis and data.ndim > 1)


@converter("_split_v2", "_npi_split", "_npi_array_split", check=at_least(0, "sections", "indices"))
def split_v2(
    data: Tensor, *, indices: Ints, axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> list[Tensor]:
    _check_count(sections or len(indices))
    axis = axis_of(axis, data.ndim)
    size = data.shape[axis]
    if sections:  # the first `size % sections` parts are one longer
        edges = [n * (size // sections) + dims.minimum(n, size % sections) for n in range(sections)]
    else:
        edges = list(indices)
    return _parts(data, axis, [*edges, size], squeeze_axis)


def padded(data: Tensor, widths: Sequence[Ints], mode: str, value: float) -> Tensor:
    if len(widths) != data.ndim or any(len(pair) != 2 or min(pair) < 0 for pair in widths):
        raise Refusal(f"pad_width={tuple(widths)} must hold two widths for each axis of {data}")
    for axis, (before, after) in enumerate(widths):
        if before or after:
            data = _pad_axis(data, axis, before, after, mode, value)
    return data


def _pad_axis(data: Tensor, axis: int, before: int, after: int, mode: str, value: float) -> Tensor:
    size = data.shape[axis]
    if mode != "constant":
        require(size - 1, f"an empty axis cannot be padded with mode '{mode}'")

    def element(at: Shape) -> Expr:
        index = at[axis] - before
        if mode == "edge":
            return data[put(at, axis, dims.clamp(index, 0, size - 1))]
        if mode in ("reflect", "symmetric"):
            period = 2 * size - 2 if mode == "reflect" else 2 * size
            turn = index % period
            back = period - turn - (mode == "symmetric")
            return data[put(at, axis, dims.clamp(dims.minimum(turn, back), 0, size - 1))]
        outside = expr.const(value, data.dtype)
        if mode != "constant":
            outside = build.along(
                "max" if mode == "maximum" else "min", data, at, [axis], lambda x: x
            )
        inside = expr.below(-1, index) & expr.below(index, size)
        return expr.branch(inside, data[put(at, axis, index)], outside)

    return build.compute(put(data.shape, axis, before + size + after), element)


@converter("Pad", "pad", "_npx_pad")
def pad(
    data: Tensor,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: Ints,
    constant_value: float = 0.0,
) -> Tensor:
    pairs = [pad_width[n : n + 2] for n in range(0, len(pad_width), 2)]
    return padded(data, pairs, mode, constant_value)


@converter("_npi_pad")
def numpy_pad(
    data: Tensor,
    *,
    pad_width: tuple[Ints, ...],
    mode: Literal["constant", "edge", "reflect", "symmetric", "maximum", "minimum"] = "constant",
    constant_values: float = 0.0,
    constant_value: float = 0.0,
    reflect_type: Literal["even"] = "even",
) -> Tensor:
    if data.ndim == 1 and len(pad_width) == 2:
        pad_width = (pad_width[0] + pad_width[1],)
    return padded(data, pad_width, mode, constant_values or constant_value)
