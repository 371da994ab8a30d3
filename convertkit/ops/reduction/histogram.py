"""`histogram` and `bincount`. They sort the values, and search for each bin's ends."""

from __future__ import annotations

import math

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, cast, is_float, select
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import table
from convertkit.ops.common.searching import (
    halvings,
    occurrences,
    picked,
    run_starts,
    sorted_with_order,
)
from convertkit.ops.common.shapes import measured
from convertkit.ops.registry import at_least, converter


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
