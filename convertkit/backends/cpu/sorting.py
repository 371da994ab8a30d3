"""Top-k and running sums, a row to a task.

A small k is found by insertion into a short list, and a larger one by a stable merge sort. Once
the list is full few elements enter it, so a long row is searched with vectors for those that do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Choices, Match
from convertkit.codegen.builder import assigned
from convertkit.codegen.ordering import precedes, scan_row
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import Expr, branch, const, number, to_dim
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Scan, Tensor, TopK, extents

_SHORT = 64  # the largest k that is found by insertion
_VECTORS = 8  # tested at once, since one test across the lanes costs as much as several comparisons


def top_k(b: CpuBuilder) -> Match | None:
    op = b.kernel.op
    return (
        _by_rows(b, op.rows, lambda row: _top_k_row(b, op, row)) if isinstance(op, TopK) else None
    )


def scan(b: CpuBuilder) -> Match | None:
    op = b.kernel.op
    return _by_rows(b, op.rows, lambda row: scan_row(b, op, row)) if isinstance(op, Scan) else None


def _by_rows(b: CpuBuilder, rows: Sequence[Axis], write_row: Callable[[Dim], None]) -> Match:
    def write(_: Choices) -> None:
        with b.tasks(dims.product(extents(rows))) as row:
            write_row(row)

    return Match(b, write)


def _top_k_row(b: CpuBuilder, op: TopK, row: Dim) -> None:
    at = assigned(op.rows, row)
    size, count = op.over.extent, b.output.shape[-1]
    key = substitute(op.key, at)

    def store(position: Callable[[Dim], Expr]) -> None:
        with b.loop(count) as n:
            b.store(b.result([*at.values(), n]), position(n))

    def by_insertion() -> None:
        order = _ShortList(b, op, key, count).filled()
        store(lambda n: order[n])

    def by_merging() -> None:
        keys, order = b.scratch([size], op.key.dtype), b.scratch([2, size], "int32")
        b.assign(op.over, keys[op.over.index], key)
        side = b.variable(const(0, "int32"))
        _merge(b, op, keys, order, side)
        store(lambda n: order[to_dim(side), n])

    with b.when(expr.below(0, count)):
        b.either(expr.below(count, _SHORT + 1), by_insertion, by_merging)


class _ShortList:
    """The first `count` keys of a row in sorted order, among those seen so far."""

    def __init__(self, b: CpuBuilder, op: TopK, key: Expr, count: Dim) -> None:
        self.b, self.op, self.key, self.count = b, op, key, count
        # One spare slot takes the key that an insertion pushes out.
        self.keys, self.order = b.scratch([_SHORT + 1], key.dtype), b.scratch([_SHORT + 1], "int32")

    def _key(self, position: Dim) -> Expr:
        return substitute(self.key, {self.op.over: position})

    def _insert(self, start: Dim, length: Dim) -> None:
        b, keys, order = self.b, self.keys, self.order
        with b.loop(length) as n:
            key = b.hold(self._key(start + n))
            free = b.variable(number(dims.minimum(start + n, self.count), "int32"))
            slot = to_dim(free)
            with b.repeating(branch(free > 0, precedes(self.op, key, keys[slot - 1]), False)):
                b.store(keys[slot], keys[slot - 1])
                b.store(order[slot], order[slot - 1])
                b.store(free, free - 1)
            b.store(keys[slot], key)
            b.store(order[slot], number(start + n, "int32"))

    def _may_enter(self, start: Dim, vectors: int) -> Expr:
        """Whether any key in these vectors may belong in the list. A NaN always may."""
        b = self.b
        last, behind = b.hold(self.keys[self.count - 1]), const(True, "bool")
        for n in range(vectors):
            key = self._key(start + n * b.lanes + b.lane.dim)
            behind &= (key <= last) if self.op.descending else (last <= key)
        return b.across("max", b.variable(expr.cast(~behind, "int32"), b.lane)) > 0

    def filled(self) -> Tensor:
        """Scans the row, and gives the positions of the list's keys."""
        b, over, block = self.b, self.op.over, _VECTORS * self.b.lanes
        long = dims.interval(over.extent)[1] >= _SHORT + block
        if not (long and self.key.dtype == "float32" and b.is_contiguous(over, self.key)):
            self._insert(0, over.extent)
            return self.order
        head = b.hold_dim(dims.minimum(dims.ceil_div(self.count, b.lanes) * b.lanes, over.extent))
        blocks = b.hold_dim((over.extent - head) // block)
        self._insert(0, head)
        with (
            b.loop(blocks) as n,
            b.when(self._may_enter(head + n * block, _VECTORS)),
            b.loop(_VECTORS) as vector,
            b.when(self._may_enter(start := head + n * block + vector * b.lanes, 1)),
        ):
            self._insert(start, b.lanes)
        self._insert(head + blocks * block, over.extent - head - blocks * block)
        return self.order


def _merge(b: CpuBuilder, op: TopK, keys: Tensor, order: Tensor, side: Expr) -> None:
    """A bottom-up merge sort between the two rows of `order`. `side` is the sorted row."""
    size, source = keys.count, to_dim(side)
    with b.loop(size) as j:
        b.store(order[0, j], number(j, "int32"))
    run = b.variable(const(1, "int64"))
    with b.repeating(run < number(size)):
        length = b.hold_dim(dims.maximum(to_dim(run), 1))
        with b.loop(dims.ceil_div(size, 2 * length)) as pair:
            start, middle, stop = (
                b.hold_dim(dims.minimum((2 * pair + n) * length, size)) for n in range(3)
            )
            left, right = b.variable(number(start, "int32")), b.variable(number(middle, "int32"))
            first, second = order[source, to_dim(left)], order[source, to_dim(right)]
            with b.loop(stop - start) as n:
                compared = precedes(op, keys[to_dim(second)], keys[to_dim(first)])
                from_right = b.hold(
                    branch(
                        expr.below(to_dim(right), stop),
                        branch(expr.below(to_dim(left), middle), compared, True),
                        False,
                    )
                )
                b.store(order[1 - source, start + n], branch(from_right, second, first))
                b.store(right, right + expr.cast(from_right, "int32"))
                b.store(left, left + expr.cast(~from_right, "int32"))
        b.store(side, 1 - side)
        b.store(run, run * 2)
