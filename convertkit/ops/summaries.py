"""Averages, percentiles, histograms, differences and polynomials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.build import put
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, call, cast, is_float, select
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.arithmetic import quotient
from convertkit.ops.ranges import table
from convertkit.ops.registry import at_least, converter
from convertkit.ops.searching import halvings, measured, occurrences, run_starts, sorted_with_order
from convertkit.ops.tensor.ordering import picked

_HIGHEST_DIFFERENCE = 33  # beyond it, MXNet's binomial coefficients overflow int32
_LONGEST_UNROLLED_POLYNOMIAL = 16


def _axes(data: Tensor, axis: Ints | None) -> list[int]:
    return sorted(build.axes_of(range(data.ndim) if axis is None else axis, data.ndim))


def _rows(data: Tensor, axes: Sequence[int]) -> Tensor:
    """The data with `axes` merged into one, after the others."""
    kept = [n for n in range(data.ndim) if n not in axes]
    shape = [*(data.shape[n] for n in kept), dims.product(data.shape[n] for n in axes)]
    return build.reshape(build.transpose(data, [*kept, *axes]), shape)


def _total(data: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum, in 64 bits."""
    rows, wide = _rows(data, axes), "float64" if is_float(data.dtype) else "int64"
    *kept, count = rows.shape
    return build.compute(
        kept, lambda at: build.over("sum", [count], lambda n: cast(rows[*at, *n], wide))
    )


@converter("_npi_average", ignore=["returned"])
def average(
    data: Tensor, weights: Tensor | None = None, *, axis: Ints | None = None, weighted: bool = True
) -> list[Tensor]:
    """The average, and the sum of the weights."""
    if weighted != (weights is not None):
        raise Refusal("it takes a second input exactly when weighted is true")
    axes = _axes(data, axis)
    if weights is None:
        count = dims.product(data.shape[n] for n in axes)
        mean = build.elementwise(
            lambda x: quotient(x, expr.number(count, x.dtype)), _total(data, axes)
        )
        return [
            build.cast(mean, data.dtype),
            build.view((), lambda _: expr.number(count, data.dtype)),
        ]
    dtype = dtypes.shared(data, weights)
    if weights.ndim == data.ndim:
        build.expect_shape(weights, data.shape)
        scale = _total(weights, axes)
    elif axis is not None and len(axes) == 1:
        build.expect_shape(weights, [data.shape[axes[0]]])
        scale = _total(weights, [0])
        weights = build.reshape(weights, put([1] * data.ndim, axes[0], weights.count))
    else:
        raise Refusal("weights whose shape is not the data's need exactly one axis")
    total = _total(build.elementwise(lambda x, w: x * w, data, weights), axes)
    scale = build.cast(scale, dtype)
    return [build.elementwise(quotient, build.cast(total, dtype), scale), scale]


@converter("_npi_percentile")
def percentile(
    data: Tensor,
    q: Tensor | None = None,
    *,
    axis: Ints | None = None,
    interpolation: Literal["linear", "lower", "higher", "midpoint", "nearest"] = "linear",
    keepdims: bool = False,
    q_scalar: float | None = None,
) -> Tensor:
    """Where a percentage outside 0 to 100 in `q` would stop MXNet, the nearest end is read."""
    if q is None and q_scalar is not None and 0 <= q_scalar <= 100:
        q = build.full((), q_scalar, "float64")
    elif q is None or q_scalar is not None:
        raise Refusal("it needs either a second input, or a q_scalar from 0 to 100")
    build.expect_ndim(q, 0, 1)
    axes = _axes(data, axis)
    rows, _ = sorted_with_order(_rows(data, axes))
    *kept, size = rows.shape
    require(size - 1, "no elements have no percentile")
    dtype = expr.widened(data.dtype)

    def element(at: Shape) -> Expr:
        def item(rank: Expr) -> Expr:
            return cast(rows[*at[q.ndim :], build.position(rank, size)], dtype)

        def weighted(rank: Expr, weight: Expr) -> Expr:
            product = item(rank) * cast(weight, dtype)
            return cast(cast(product, data.dtype), dtype) if is_float(data.dtype) else product

        percent = cast(q[at[: q.ndim]], q.dtype if is_float(q.dtype) else "int64")
        scaled = cast(percent * expr.number(size - 1, percent.dtype), "float64")
        rank = cast(scaled / 100, "float32")
        rounding = {"lower": "floor", "higher": "ceil", "nearest": "round"}.get(interpolation)
        if rounding:
            return item(call(rounding, rank))
        below = call("floor", rank)
        share = (call("ceil", rank) - below) / 2 if interpolation == "midpoint" else rank - below
        return weighted(below, 1 - share) + weighted(below + 1, share)

    result = build.compute([*q.shape, *kept], element)
    ones = [1 if n in axes else extent for n, extent in enumerate(data.shape)]
    return build.reshape(result, [*q.shape, *ones]) if keepdims else result


def _running_sums_of_runs(keys: Tensor, values: Tensor) -> Tensor:
    """Running sums that start again wherever the sorted keys change.

    Each step doubles the span that an element covers. Differences of one running sum would instead
    let a large or NaN value spoil every later run.
    """
    (size,) = keys.shape

    def double(_: Dim, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        sums, span = states

        def element(at: Shape) -> Expr:
            earlier = expr.number(at[0]) - span[()]
            index = build.position(earlier, size)
            same_run = (earlier >= 0) & expr.equal(keys[index], keys[at])
            return select(same_run, sums[index] + sums[at], sums[at])

        return [], [build.compute([size], element), build.elementwise(lambda n: n * 2, span)]

    _, (sums, _) = build.loop(halvings(size), [values, build.full((), 1, "int64")], double)
    return sums


@converter("_npi_bincount", check=at_least(0, "minlength"))
def bincount(
    data: Tensor, weights: Tensor | None = None, *, minlength: int = 0, has_weights: bool = False
) -> Tensor:
    """Negative numbers, which stop MXNet, are not counted."""
    if has_weights != (weights is not None):
        raise Refusal("it takes a second input exactly when has_weights is true")
    if is_float(data.dtype):
        raise Refusal(f"the data must be integers, not {data.dtype}")
    build.expect_ndim(data, 0, 1)
    ids = build.cast(build.ravel(data), "int64")
    largest = build.compute((), lambda _: build.over("max", ids.shape, ids.__getitem__))
    needed = expr.number(dims.clamp(expr.to_dim(largest[()]), -1, dims.MAX_SIZE) + 1)
    bins = measured("bins", needed, dims.MAX_SIZE + 1)
    require(dims.MAX_SIZE - bins, f"the data must be below {dims.MAX_SIZE:,}")
    count = dims.maximum(bins, minlength)
    if weights is None:
        return build.cast(occurrences(ids, count), data.dtype)
    build.expect_shape(weights, data.shape)
    keys, order = sorted_with_order(ids)
    sums = _running_sums_of_runs(keys, picked(build.ravel(weights), order))
    starts = run_starts(keys, count)

    def element(at: Shape) -> Expr:
        end = starts[at[0] + 1]
        return expr.branch(starts[at] < end, sums[build.position(end - 1, ids.count)], 0)

    return build.compute([count], element)


def _equal_bins(values: Tensor, count: int, low: float, high: float) -> tuple[Tensor, Tensor]:
    """Each value's bin or -1, and the edges."""
    if low == high:
        low, high = low - 0.5, high + 0.5
    edges = table(count + 1, values.dtype, lambda n: (n * high + (count - n) * low) / count)

    def bin_of(x: Expr) -> Expr:
        wide = cast(x, "float64")
        guess = build.position((wide - low) * count / (high - low), count)
        # The edges were rounded to the data's dtype, so the guess can be off by one.
        early = x < edges[guess]
        late = (x >= edges[guess + 1]) & expr.below(guess, count - 1)
        found = expr.number(guess) - cast(early, "int64") + cast(late, "int64")
        return select((wide >= low) & (wide <= high), found, -1)

    return build.elementwise(bin_of, values), edges


def _given_bins(values: Tensor, edges: Tensor) -> Tensor:
    """Each value's bin or -1. The last bin includes its upper edge."""
    count = edges.count - 1

    def bin_of(x: Expr) -> Expr:
        def if_below_its_end(at: Shape) -> Expr:
            return select(x < edges[at[0] + 1], expr.number(at[0]), expr.number(count - 1))

        first = build.over("min", [count], if_below_its_end)
        return select((x >= edges[0]) & (x <= edges[count]), first, -1)

    return build.elementwise(bin_of, values)


@converter("_histogram", "_npi_histogram", check=at_least(1, "bin_cnt"))
def histogram(
    data: Tensor,
    bins: Tensor | None = None,
    *,
    bin_cnt: int | None = None,
    range: tuple[float, ...] | None = None,
) -> list[Tensor]:
    """The counts, and the edges of the bins."""
    if bins is not None and bin_cnt is None and range is None:
        dtypes.shared(data, bins)
        build.expect_ndim(bins, 1)
        require(bins.count - 2, "a histogram needs at least two edges")
        ids, edges = _given_bins(build.ravel(data), bins), bins
    elif bins is None and bin_cnt is not None and range is not None:
        if len(range) != 2 or not -math.inf < range[0] <= range[1] < math.inf:
            raise Refusal(f"range={range} must hold a finite lower and upper end")
        ids, edges = _equal_bins(build.ravel(data), bin_cnt, *range)
    else:
        raise Refusal("it needs either the edges as a second input, or both bin_cnt and range")
    return [occurrences(ids, edges.count - 1), edges]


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


@converter("_npi_polyval")
def polyval(coefficients: Tensor, x: Tensor) -> Tensor:
    """Horner's rule, from the highest power down."""
    dtype = dtypes.shared(coefficients, x)
    build.expect_ndim(coefficients, 1)
    count, result = coefficients.count, build.full(x.shape, 0, dtype)

    def step(n: Dim, total: Tensor) -> Tensor:
        return build.elementwise(lambda so_far, value: so_far * value + coefficients[n], total, x)

    if isinstance(count, int) and count <= _LONGEST_UNROLLED_POLYNOMIAL:
        for n in range(count):
            result = step(n, result)
        return result
    _, (result,) = build.loop(count, [result], lambda n, totals: ([], [step(n, *totals)]))
    return result
