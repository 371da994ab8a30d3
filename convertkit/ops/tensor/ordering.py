"""Sorting, top-k and unique elements. Equal elements keep their order, and NaN sorts as largest."""

from __future__ import annotations

from typing import Literal

from convertkit.graph.attributes import DType
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.searching import picked
from convertkit.ops.registry import converter
from convertkit.ops.tensor.indexing import take


def _rows(data: Tensor, axis: int | None) -> Tensor:
    """The data with the axis to be sorted last."""
    if axis is None:
        return build.ravel(data)
    return build.move_axis(data, build.axis_of(axis, data.ndim), data.ndim - 1)


def _restored(rows: Tensor, axis: int | None) -> Tensor:
    return rows if axis is None else build.move_axis(rows, rows.ndim - 1, axis % rows.ndim)


def _as_indices(order: Tensor, size: Dim, dtype: str) -> Tensor:
    most = expr.exact_range(dtype)[1]
    require(most - size, f"the index dtype {dtype} is exact up to {most}, and the axis has {size}")
    return build.cast(order, dtype)


@converter("sort", "_npi_sort")
def sort(
    data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, is_ascend_s: bool = True
) -> Tensor:
    """Exports spell the attribute `is_ascend_s`."""
    rows = _rows(data, axis)
    order = build.top_k(rows, rows.shape[-1], descending=not (is_ascend and is_ascend_s))
    return _restored(picked(rows, order), axis)


@converter("argsort", "_npi_argsort")
def argsort(
    data: Tensor,
    *,
    axis: int | None = -1,
    is_ascend: bool = True,
    is_ascend_s: bool = True,
    dtype: DType = DType("float32"),
) -> Tensor:
    """Exports spell the attribute `is_ascend_s`."""
    rows = _rows(data, axis)
    order = build.top_k(rows, rows.shape[-1], descending=not (is_ascend and is_ascend_s))
    return _restored(_as_indices(order, rows.shape[-1], dtype), axis)


@converter("topk", "_npx_topk")
def topk(
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["value", "indices", "both", "mask"] = "indices",
    is_ascend: bool = False,
    dtype: DType = DType("float32"),
) -> list[Tensor]:
    rows = _rows(data, axis)
    size = rows.shape[-1]
    count = k if k > 0 else size
    require(size - count, f"k={k} must be at most the size of the axis, {size}")
    order = build.top_k(rows, count, descending=not is_ascend)
    if ret_typ == "mask":

        def chosen(at: Shape) -> Expr:
            here = expr.number(at[-1], "int32")
            found = build.over("max", [count], lambda n: expr.equal(order[*at[:-1], *n], here))
            return expr.cast(found, data.dtype)

        return [build.reshape(_restored(build.compute(rows.shape, chosen), axis), data.shape)]
    values = [picked(rows, order)] if ret_typ != "indices" else []
    positions = [_as_indices(order, size, dtype)] if ret_typ != "value" else []
    return [_restored(x, axis) for x in values + positions]


@converter("_npi_unique")
def unique(
    data: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> list[Tensor]:
    whole = build.ravel(data) if axis is None else data
    axis = build.axis_of(axis or 0, whole.ndim)
    size = whole.shape[axis]
    width = dims.product(build.put(whole.shape, axis))
    items = build.reshape(build.move_axis(whole, axis, 0), [size, width])
    order = _lexicographic_order(items)
    ranked = take(items, order)

    def starts_group(at: Shape) -> Expr:
        before = dims.maximum(at[0] - 1, 0)
        differs = build.over(
            "max", [width], lambda n: ~expr.equal(ranked[*at, *n], ranked[before, *n])
        )
        return differs | expr.below(at[0], 1)

    fresh = build.compute([size], starts_group)
    starts = build.true_positions(fresh)
    first = picked(order, starts)
    results = [take(whole, first, axis=axis)]
    if return_index:
        results.append(build.cast(first, "int64"))
    if return_inverse:
        groups = build.elementwise(lambda n: n - 1, build.running_sum(build.cast(fresh, "int64")))
        results.append(picked(groups, build.top_k(order, size)))
    if return_counts:
        end = build.view([1], lambda _: expr.number(size, "int32"))
        edges = build.cast(build.concatenate([starts, end], 0), "int64")
        results.append(build.compute(starts.shape, lambda at: edges[at[0] + 1] - edges[at]))
    return results


def _lexicographic_order(items: Tensor) -> Tensor:
    """Stable sorts by each column, from the last to the first."""
    size, width = items.shape
    if width == 1:
        return build.top_k(build.ravel(items), size)

    def by_column(step: Dim, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        column = build.view([size], lambda at: items[at[0], width - 1 - step])
        return [], [picked(states[0], build.top_k(picked(column, states[0]), size))]

    start = build.view([size], lambda at: expr.number(at[0], "int32"))
    _, (order,) = build.loop(width, [start], by_column)
    return order
