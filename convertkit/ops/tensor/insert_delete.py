"""NumPy's `insert` and `delete`, each written as a gather."""

from __future__ import annotations

from convertkit.ir import build, dims, expr
from convertkit.ir.build import axis_of, put
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, require, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.searching import count_up_to, occurrences, sorted_with_order
from convertkit.ops.registry import converter
from convertkit.ops.tensor.indexing import take


def _along(data: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """With no axis, NumPy edits the flattened array."""
    return (build.ravel(data), 0) if axis is None else (data, axis_of(axis, data.ndim))


def _slice(size: Dim, start: int | None, stop: int | None, step: int) -> tuple[Dim, Dim]:
    """The first index of a Python slice, and its length."""
    if step == 0:
        raise Refusal("step must not be 0")
    lo, hi = (0, size) if step > 0 else (-1, size - 1)
    first, end = (
        default if bound is None else dims.clamp(bound + size * (bound < 0), lo, hi)
        for bound, default in zip((start, stop), (lo, hi) if step > 0 else (hi, lo), strict=True)
    )
    span = dims.maximum(end - first if step > 0 else first - end, 0)
    return first, dims.ceil_div(span, abs(step))


def _without(data: Tensor, axis: int, first: Dim, count: Dim, stride: int) -> Tensor:
    """The data without `count` items, which lie `stride` apart from `first` upward."""

    def element(at: Shape) -> Expr:
        index = at[axis]
        passed = count
        if stride > 1:
            passed = dims.minimum(dims.maximum(index - first, 0) // (stride - 1) + 1, count)
        return expr.branch(expr.below(index, first), data[at], data[put(at, axis, index + passed)])

    return build.compute(put(data.shape, axis, data.shape[axis] - count), element)


@converter("_npi_delete")
def delete(
    data: Tensor,
    indices: Tensor | None = None,
    *,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Tensor:
    """As in MXNet, an array's indices are ignored if they are negative or too large."""
    if (indices is None) == (step is None and int_ind is None):
        raise Refusal("it needs either a second input, or step or int_ind")
    data, axis = _along(data, axis)
    size = data.shape[axis]
    if step is not None:
        first, count = _slice(size, start, stop, step)
        lowest = first if step > 0 else first + (count - 1) * step
        return _without(data, axis, lowest, count, abs(step))
    if int_ind is not None:
        require(size - max(int_ind + 1, -int_ind), f"the index {int_ind} must lie within {size}")
        return _without(data, axis, int_ind + size * (int_ind < 0), 1, 1)
    assert indices is not None
    ids = build.elementwise(
        lambda x: expr.select(x >= 0, expr.number(expr.to_dim(x)), -1), build.ravel(indices)
    )
    kept = build.elementwise(lambda n: expr.equal(n, 0), occurrences(ids, size))
    return take(data, build.true_positions(kept), axis=axis)


def _new_values(data: Tensor, values: Tensor | None, val: float | None) -> Tensor:
    """What is inserted, with the dtype and the number of axes of the data."""
    if values is None and val is not None:
        return build.full([1] * data.ndim, val, data.dtype)
    if values is None or val is not None:
        raise Refusal("it needs the values either as an input or as val")
    aligned = ((1,) * data.ndim + values.shape)[values.ndim :]
    return build.cast(build.reshape(values, aligned), data.dtype)


def _insert_block(data: Tensor, axis: int, index: Dim, values: Tensor) -> Tensor:
    """All of `values` before one index, which lies from 0 to the size of the axis."""
    count = values.shape[axis]
    values = build.broadcast_to(values, put(data.shape, axis, count))

    def element(at: Shape) -> Expr:
        n = at[axis]
        new, moved = values[put(at, axis, n - index)], data[put(at, axis, n - count)]
        later = expr.branch(expr.below(n, index + count), new, moved)
        return expr.branch(expr.below(n, index), data[at], later)

    return build.compute(put(data.shape, axis, data.shape[axis] + count), element)


def _insert_each(data: Tensor, axis: int, indices: Tensor, values: Tensor) -> Tensor:
    """One item of `values` before each index. Those with equal indices keep their order."""
    size, count = data.shape[axis], indices.count
    if count == 1:
        return _insert_block(data, axis, build.position(indices[0], size + 1), values)
    values = build.broadcast_to(values, put(data.shape, axis, count))
    ascending, order = sorted_with_order(indices)
    slots = build.compute([count], lambda at: ascending[at] + expr.number(at[0]))
    inserted = count_up_to(slots, build.view([size + count], lambda at: expr.number(at[0])))

    def element(at: Shape) -> Expr:
        here, so_far = expr.number(at[axis]), inserted[at[axis]]
        latest = build.position(so_far - 1, count)
        is_new = expr.branch(so_far > 0, expr.equal(slots[latest], here), False)
        new = values[put(at, axis, build.position(order[latest], count))]
        return expr.branch(is_new, new, data[put(at, axis, build.position(here - so_far, size))])

    return build.compute(put(data.shape, axis, size + count), element)


# The three forms of insert share their attributes, and each reads only its own.
@converter("_npi_insert_scalar", ignore=["start", "stop", "step"])
def insert_at_index(
    data: Tensor,
    values: Tensor | None = None,
    *,
    int_ind: int,
    val: float | None = None,
    axis: int | None = None,
) -> Tensor:
    """As in NumPy, it is the first axis of the values that counts the new items."""
    data, axis = _along(data, axis)
    size = data.shape[axis]
    require(size - abs(int_ind), f"the index {int_ind} must lie within {size}")
    block = build.move_axis(_new_values(data, values, val), 0, axis)
    return _insert_block(data, axis, int_ind + size * (int_ind < 0), block)


@converter("_npi_insert_slice", ignore=["int_ind"])
def insert_at_slice(
    data: Tensor,
    values: Tensor | None = None,
    *,
    step: int,
    start: int | None = None,
    stop: int | None = None,
    val: float | None = None,
    axis: int | None = None,
) -> Tensor:
    data, axis = _along(data, axis)
    first, count = _slice(data.shape[axis], start, stop, step)
    indices = build.view([count], lambda at: expr.number(first + at[0] * step))
    return _insert_each(data, axis, indices, _new_values(data, values, val))


@converter("_npi_insert_tensor", ignore=["start", "stop", "step", "int_ind"])
def insert_at_indices(
    data: Tensor,
    second: Tensor,
    third: Tensor | None = None,
    *,
    val: float | None = None,
    axis: int | None = None,
) -> Tensor:
    """The indices are the last input. One that is out of range inserts at the nearest end."""
    given, indices = (None, second) if third is None else (second, third)
    data, axis = _along(data, axis)
    size, values = data.shape[axis], _new_values(data, given, val)
    build.expect_ndim(indices, 0, 1)
    if indices.dtype != "int64":
        raise Refusal(f"the indices must be int64, not {indices.dtype}")
    if indices.ndim == 0:
        # MXNet sizes its result by one of these axes, and fills it by the other.
        same_size(values.shape[0], values.shape[axis])
        values = build.move_axis(values, 0, axis)

    def from_start(index: Expr) -> Expr:
        counted = expr.select(index < 0, index + expr.number(size), index)
        return expr.number(build.position(counted, size + 1))

    return _insert_each(data, axis, build.elementwise(from_start, build.ravel(indices)), values)
