"""Top-k and running sums on a GPU.

Top-k gives a block to each row. It selects k positions in a few passes over the row (select.cuh),
and then sorts only those, in place in the output. So it needs no memory that grows with k.
The first few of a long row, as in decoding, take two passes (shortlist.cuh).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convertkit.backends.cuda.calls import run
from convertkit.backends.cuda.grid import GpuBuilder, promoted
from convertkit.codegen.backend import Match
from convertkit.codegen.builder import assigned
from convertkit.codegen.ordering import precedes, scan_row
from convertkit.ir import dims, expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Load
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Scan, TopK, extents

_SHORT_ROW = 64  # up to here, comparing all pairs is less work than one pass over 256 bins
_LONG_ROW = 8192  # from here on, a row keeps the largest block busy
_MOST_SHORTLISTED = 32  # one for each warp
_IN_FLIGHT = 8  # keys that a thread loads before it uses any, to overlap their latencies


def top_k(b: GpuBuilder) -> Match | None:
    op = b.kernel.op
    if not isinstance(op, TopK):
        return None
    short = dims.interval(op.over.extent)[1] <= _SHORT_ROW
    return Match(b, lambda _: (_write_by_counting if short else _write_by_selection)(b, op))


def scan(b: GpuBuilder) -> Match | None:
    op = b.kernel.op
    return Match(b, lambda _: _write_scan(b, op)) if isinstance(op, Scan) else None


def _write_scan(b: GpuBuilder, op: Scan) -> None:
    with b.each(dims.product(extents(op.rows))) as row:
        scan_row(b, op, row)


def _write_by_counting(b: GpuBuilder, op: TopK) -> None:
    """Each element counts those before it, and stops once it is out of the wanted few."""
    axes, count = (*op.rows, op.over), b.output.shape[-1]
    with b.each(dims.product(extents(axes))) as number:
        at = assigned(axes, number)
        own, position = b.hold(substitute(op.key, at)), b.hold_dim(at[op.over])
        place, other = (b.variable(expr.const(0, "int32")) for _ in range(2))
        before, j = expr.to_dim(place), expr.to_dim(other)
        with b.repeating(expr.below(j, op.over.extent) & expr.below(before, count)):
            key = b.hold(substitute(op.key, {**at, op.over: j}))
            ahead = precedes(op, key, own) | (expr.below(j, position) & ~precedes(op, own, key))
            b.store(place, place + expr.cast(ahead, "int32"))
            b.store(other, other + 1)
        with b.when(expr.below(before, count)):
            b.store(
                b.result([*(at[axis] for axis in op.rows), before]), expr.number(position, "int32")
            )


def _write_by_selection(b: GpuBuilder, op: TopK) -> None:
    length = op.over.extent
    count = dims.minimum(b.output.shape[-1], length)
    threads = 1024 if dims.interval(length)[0] >= _LONG_ROW else 256
    with b.when(expr.below(0, count)), b.blocks(dims.product(extents(op.rows)), threads) as row:
        at = assigned(op.rows, row)
        chosen = b.result([*at.values(), 0])
        dtype = promoted(op.key.dtype)

        def key(position: Dim) -> Expr:
            within = b.hold_dim(dims.clamp(position, 0, length - 1))
            return b.hold(expr.cast(substitute(op.key, {**at, op.over: within}), dtype))

        is_done = b.variable(expr.const(0, "int32"))
        if threads == 1024:
            with b.when(expr.below(count, _MOST_SHORTLISTED + 1)):
                b.store(is_done, _from_shortlist(b, op, key, chosen, count))
        with b.when(is_done < 1):
            run(b, "convertkit::start_selection", count, length, 8 * np.dtype(dtype).itemsize)
            _select(b, op, key, chosen)
            _sort(b, op, key, chosen, count)


def _visit_row(
    b: GpuBuilder, op: TopK, key: Callable[[Dim], Expr], visit: Callable[[Dim, Expr], None]
) -> None:
    """One pass, in which some thread visits each position and its key."""
    length = op.over.extent
    with b.loop(dims.ceil_div(length, _IN_FLIGHT * b.width)) as batch:
        positions = [(batch * _IN_FLIGHT + n) * b.width + b.thread for n in range(_IN_FLIGHT)]
        for position, value in [(position, key(position)) for position in positions]:
            with b.when(expr.below(position, length)):
                visit(position, value)


def _from_shortlist(
    b: GpuBuilder, op: TopK, key: Callable[[Dim], Expr], chosen: Load, count: Dim
) -> Expr:
    """Gives 1 if it has written the result."""
    order, best = int(op.descending), b.variable(expr.const(2**64 - 1, "uint64"))

    def improve(_: Dim, value: Expr) -> None:
        better = b.device_call("uint64", "convertkit::better_key", value, order, b.hold(best))
        b.store(best, better)

    _visit_row(b, op, key, improve)
    bound = b.device_call("uint64", "convertkit::shortlist_bound", b.hold(best), count)
    _visit_row(
        b, op, key, lambda at, value: run(b, "convertkit::list_if_within", value, order, at, bound)
    )
    return b.device_call("int32", "convertkit::choose_from_shortlist", count, chosen)


def _select(b: GpuBuilder, op: TopK, key: Callable[[Dim], Expr], chosen: Load) -> None:
    """All passes run the same code, so that they round an element's key in the same way."""
    order, more = int(op.descending), b.variable(expr.const(1, "int32"))
    with b.repeating(more > 0):
        _visit_row(
            b, op, key, lambda at, value: run(b, "convertkit::offer", value, order, at, chosen)
        )
        b.store(more, b.device_call("int32", "convertkit::next_pass"))


def _sort(b: GpuBuilder, op: TopK, key: Callable[[Dim], Expr], chosen: Load, count: Dim) -> None:
    """A bitonic network, which merges sorted runs of 1, 2, 4... elements.

    A merge first compares mirrored slots, so every exchange puts the earlier element in the lower
    slot. Slots from `count` on then act as if they held the last elements, and can be left out.
    """
    span, slots = b.variable(expr.const(1, "int64")), expr.number(count)
    with b.repeating(span < slots):
        stride = b.variable(span)
        with b.repeating(stride > 0):
            with b.together(count) as number:
                pair = expr.number(number)
                low = b.hold(pair * 2 - expr.binary("and", pair, stride - 1))
                flipped = expr.select(expr.equal(stride, span), span * 2 - 1, stride)
                high = b.hold(expr.binary("xor", low, flipped))
                with b.when(high < slots):
                    _order_pair(b, op, key, chosen, low, high)
            b.barrier()
            b.store(stride, expr.binary("div", stride, 2))
        b.store(span, span * 2)


def _order_pair(
    b: GpuBuilder, op: TopK, key: Callable[[Dim], Expr], chosen: Load, low: Expr, high: Expr
) -> None:
    i, j = (b.device_call("int32", "convertkit::chosen_at", chosen, slot) for slot in (low, high))
    first, second = key(expr.to_dim(i)), key(expr.to_dim(j))
    with b.when(precedes(op, second, first) | ((j < i) & ~precedes(op, first, second))):
        run(b, "convertkit::choose", chosen, low, j)
        run(b, "convertkit::choose", chosen, high, i)
