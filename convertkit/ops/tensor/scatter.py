"""Operators that write into an array, as gathers: each element finds what is written to it.

Where data gives the places, the writes are sorted by place and each element searches them. That
takes O((writes + places) log writes), and gives the same result on every run: of several writes to
one place the last one stays. A write outside the array is dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.build import position
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, equal, number, select
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.searching import halvings
from convertkit.ops.registry import at_least, converter
from convertkit.ops.tensor.indexing import take
from convertkit.ops.tensor.slicing import Bounds, slice_

Step = tuple[list[Tensor], list[Tensor]]
_NOWHERE = -1


def _places(indices: Tensor, shape: Shape) -> Tensor:
    """The flat position within `shape` that each column of `indices` names."""

    def place(at: Shape) -> Expr:
        flat, inside = number(0), expr.const(True, "bool")
        for axis, size in enumerate(shape):
            index = expr.to_dim(indices[axis, *at])
            inside &= expr.below(-1, index) & expr.below(index, size)
            flat = flat * number(size) + number(dims.clamp(index, 0, size))
        return select(inside, flat, _NOWHERE)

    return build.compute(indices.shape[1:], place)


def _last_of_each(places: Tensor, size: Dim) -> Tensor:
    """For each place below `size`, its last position in the sorted `places`, or `_NOWHERE`."""
    # An extra first entry gives the search something to read, even if there are no writes.
    padded = build.concatenate([build.full([1], _NOWHERE, "int64"), places], 0)
    (count,) = padded.shape

    def halve(_: Dim, carried: list[Tensor]) -> Step:
        low, span = carried
        half = span[0] / 2

        def narrowed(at: Shape) -> Expr:
            middle = low[at] + half
            return select(padded[position(middle, count)] > number(at[0]), low[at], middle)

        return [], [build.compute([size], narrowed), build.compute([1], lambda _: span[0] - half)]

    def is_open(carried: list[Tensor]) -> Tensor:
        return build.elementwise(lambda span: span > 1, carried[1])

    start = [build.full([size], 0, "int64"), build.view([1], lambda _: number(count))]
    _, (low, _) = build.while_loop(halvings(count), start, is_open, halve)

    def found(at: Shape) -> Expr:
        return select(equal(padded[position(low[at], count)], number(at[0])), low[at] - 1, _NOWHERE)

    return build.compute([size], found)


def _sums_by_place(places: Tensor, rows: Tensor) -> Tensor:
    """Running sums of `rows` that start again wherever the sorted `places` change.

    Differences of one running sum would let a huge value or a NaN spoil the places after its own.
    """
    (count,) = places.shape

    def double(_: Dim, carried: list[Tensor]) -> Step:
        sums, reach = carried

        def extended(at: Shape) -> Expr:
            n, *rest = at
            back = number(n) - reach[0]
            earlier = position(back, count)
            same = ~(back < 0) & equal(places[earlier], places[n])
            return select(same, sums[at] + sums[earlier, *rest], sums[at])

        return [], [build.compute(sums.shape, extended), build.elementwise(lambda x: x * 2, reach)]

    def is_short(carried: list[Tensor]) -> Tensor:
        return build.elementwise(lambda reach: reach < number(count), carried[1])

    start = [rows, build.full([1], 1, "int64")]
    _, (sums, _) = build.while_loop(halvings(count), start, is_short, double)
    return sums


def scattered(data: Tensor, indices: Tensor, values: Tensor, add: bool = False) -> Tensor:
    """`data` after `data[*indices] = values`, or with the values added to it."""
    dtype = dtypes.shared(data, values)
    depth = indices.shape[build.axis_of(0, indices.ndim)]
    if not isinstance(depth, int) or not 0 < depth <= data.ndim:
        raise Refusal(f"the first size of {indices} must be a constant from 1 to {data.ndim}")
    lead, tail = data.shape[:depth], data.shape[depth:]
    build.expect_shape(values, indices.shape[1:] + tail)
    places = build.ravel(_places(indices, lead))
    (count,) = places.shape
    if count == 0:
        return data

    order = build.top_k(places, count)
    places, rows = take(places, order), take(build.reshape(values, (count, *tail)), order)
    if add:
        rows = _sums_by_place(places, build.cast(rows, dtypes.accumulator(dtype)))
    last = build.reshape(_last_of_each(places, dims.product(lead)), lead)

    def element(at: Shape) -> Expr:
        source = last[at[:depth]]
        value = rows[position(source, count), *at[depth:]]
        if add:
            value = expr.cast(expr.cast(data[at], value.dtype) + value, dtype)
        return expr.branch(source > _NOWHERE, value, data[at])

    return build.compute(data.shape, element)


@converter("scatter_nd", check=at_least(0, "shape"))
def scatter_nd(data: Tensor, indices: Tensor, *, shape: Ints) -> Tensor:
    return scattered(build.full(shape, 0, data.dtype), indices, data)


@converter("_scatter_set_nd", "_npi_scatter_set_nd")
def scatter_set_nd(lhs: Tensor, rhs: Tensor, indices: Tensor, *, shape: Ints) -> Tensor:
    build.expect_shape(lhs, shape)
    return scattered(lhs, indices, rhs)


def _indexed_write(name: str, add: bool) -> None:
    @converter(name)
    def convert(data: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        build.expect_ndim(indices, 0, 1, 2)
        if indices.ndim < 2:
            indices = build.reshape(indices, [1, indices.count])
        depth, count = indices.shape
        if not isinstance(depth, int):
            raise Refusal(f"the first size of {indices} must be a constant")
        shape = (count, *data.shape[depth:])
        while values.ndim > len(shape) and values.shape[0] == 1:
            values = build.row(values, 0)
        return scattered(data, indices, build.broadcast_to(values, shape), add)


_indexed_write("_npx_index_add", add=True)
_indexed_write("_npx_index_update", add=False)


@converter("_contrib_index_copy")
def index_copy(old: Tensor, index: Tensor, new: Tensor) -> Tensor:
    build.expect_ndim(index, 1)
    return scattered(old, build.reshape(index, [1, index.count]), new)


def _slice_starts(data: Tensor, begin: Bounds, end: Bounds, step: Bounds) -> list[Dim]:
    """The first index of the slice along each axis, found by slicing the indices themselves."""

    def start(axis: int) -> Dim:
        indices = build.view([data.shape[axis]], lambda at: number(at[0]))
        one = slice(axis, axis + 1)
        return expr.to_dim(slice_(indices, begin=begin[one], end=end[one], step=step[one])[0])

    return [start(axis) for axis in range(data.ndim)]


def _with_slice(
    data: Tensor, values: Tensor, starts: Sequence[Dim], steps: Sequence[int | None]
) -> Tensor:
    if values.count == 0:
        return data

    def element(at: Shape) -> Expr:
        inside, source = expr.const(True, "bool"), []
        for axis, step in zip_longest(range(data.ndim), steps):
            stride = abs(step or 1)
            distance = (at[axis] - starts[axis]) * (-1 if step and step < 0 else 1)
            inside &= expr.below(-1, distance) & expr.below(distance, values.shape[axis] * stride)
            distance = dims.maximum(distance, 0)
            inside &= expr.below(distance % stride, 1)
            source.append(distance // stride)
        return expr.branch(inside, values[source], data[at])

    return build.compute(data.shape, element)


@converter("_slice_assign", "_crop_assign", "_npi_slice_assign")
def slice_assign(
    lhs: Tensor, rhs: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()
) -> Tensor:
    dtypes.shared(lhs, rhs)
    build.expect_shape(rhs, slice_(lhs, begin=begin, end=end, step=step).shape)
    return _with_slice(lhs, rhs, _slice_starts(lhs, begin, end, step), step)


@converter("_slice_assign_scalar", "_crop_assign_scalar", "_npi_slice_assign_scalar")
def slice_assign_scalar(
    data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = (), scalar: float = 0.0
) -> Tensor:
    values = build.full(slice_(data, begin=begin, end=end, step=step).shape, scalar, data.dtype)
    return _with_slice(data, values, _slice_starts(data, begin, end, step), step)


@converter("fill_element_0index")
def fill_element(data: Tensor, values: Tensor, columns: Tensor) -> Tensor:
    """Sets one element of each row."""
    dtypes.shared(data, values)
    build.expect_ndim(data, 2)
    for vector in (values, columns):
        build.expect_shape(vector, data.shape[:1])

    def element(at: Shape) -> Expr:
        row, column = at
        chosen = equal(number(expr.to_dim(columns[row])), number(column))
        return select(chosen, values[row], data[at])

    return build.compute(data.shape, element)


@converter("_onehot_encode")
def onehot_encode(indices: Tensor, like: Tensor) -> Tensor:
    ones = build.full(indices.shape, 1, like.dtype)
    return fill_element(build.full(like.shape, 0, like.dtype), ones, indices)


def _masked_axes(data: Tensor, mask: Tensor, start_axis: int) -> slice:
    if not 0 <= start_axis <= data.ndim - mask.ndim:
        raise Refusal(f"{mask} does not fit {data} from axis {start_axis}")
    axes = slice(start_axis, start_axis + mask.ndim)
    build.expect_shape(mask, data.shape[axes])
    return axes


@converter("_npi_boolean_mask_assign_scalar")
def assign_scalar_through_mask(
    data: Tensor, mask: Tensor, *, value: float, start_axis: int = 0
) -> Tensor:
    return assign_through_mask(data, mask, build.full((), value, data.dtype), start_axis=start_axis)


@converter("_npi_boolean_mask_assign_tensor")
def assign_through_mask(
    data: Tensor, mask: Tensor, values: Tensor, *, start_axis: int = 0
) -> Tensor:
    """`data[:, mask] = values`. There is one value for all chosen places, or one for each.

    Another number of items stops MXNet. Here spare ones are left, and the last is used again.
    """
    dtypes.shared(data, values)
    axes = _masked_axes(data, mask, start_axis)
    before, after = data.shape[: axes.start], data.shape[axes.stop :]
    chosen = build.cast(mask, "bool")
    if values.count == 1:
        values = build.broadcast_to(build.reshape(values, ()), [*before, 1, *after])
    elif values.ndim <= len(before) + len(after):
        build.expect_shape(values, [*before, *after])
        values = build.reshape(values, [*before, 1, *after])
    build.expect_ndim(values, len(before) + 1 + len(after))
    items = values.shape[start_axis]
    build.expect_shape(values, [*before, items, *after])
    ranks = build.reshape(build.running_sum(build.cast(build.ravel(chosen), "int64")), mask.shape)

    def element(at: Shape) -> Expr:
        item = 0 if items == 1 else build.position(ranks[at[axes]] - 1, items)
        new = values[*at[: axes.start], item, *at[axes.stop :]]
        return expr.branch(chosen[at[axes]] & expr.below(0, items), new, data[at])

    return build.compute(data.shape, element)
