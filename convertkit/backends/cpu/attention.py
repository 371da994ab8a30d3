"""Fused attention. One task is one head of one sequence, for up to 256 queries.

Keys are packed into panels `[key / panel][d][panel]` and values into `[e / panel][key][panel]`, so
that both products use the dense layers' register tile. Scores exist for six queries at a time,
which keeps memory linear in the length. Keys past a tile's limit are never touched. With only a few
queries, as in decoding, packing would cost more than it saves, and keys and values are read where
they are. They then come from memory, so each key's values are prefetched while it is scored.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from convertkit.backends.cpu import tile
from convertkit.backends.cpu.machine import CACHE_LINE
from convertkit.backends.cpu.microkernels import fp32
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.backends.cpu.work_stealing import claimed_chunks
from convertkit.codegen.attention import normalizer
from convertkit.codegen.backend import Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import Expr, const, select
from convertkit.ir.nodes import Branch, Cast, Load, Reduce
from convertkit.ir.rewrite import Rewriter, replace, substitute
from convertkit.ir.tensor import PRODUCT, Attention, Tensor, extents, offset
from convertkit.passes.softmax import split_scale

_BLOCK = 256  # the queries of one task
_FEW = 5  # up to this many queries, keys and values are not packed

_ROWS = fp32.MICROKERNEL.rows


def attention(b: CpuBuilder) -> Match | None:
    op = b.kernel.op
    return Match(b, lambda _: _write(b, op)) if isinstance(op, Attention) else None


def _write(b: CpuBuilder, op: Attention) -> None:
    panel = b.panel
    blocks = Axis(dims.ceil_div(op.i.extent, _BLOCK))
    tasks = dims.product(extents([*op.outer, blocks]))
    with claimed_chunks(b, tasks, lambda _: 1) as (task, _):
        at = assigned([*op.outer, blocks], task)
        head = _Head(b, op.rewritten(Rewriter(at)), panel)
        first = b.hold_dim(at[blocks] * _BLOCK)
        count = b.hold_dim(dims.clamp(head.op.queries - first, 0, _BLOCK))

        def few() -> None:
            one_at_a_time = expr.below(count, 2) | (op.e.extent % panel != 0)
            b.either(
                one_at_a_time,
                lambda: head.singly(first, count),
                lambda: head.in_fours(first, count),
            )

        b.either(expr.below(count, _FEW + 1), few, lambda: head.tiled(first, count))


class _Head:
    """One head of one sequence. `singly`, `in_fours` and `tiled` compute a range of queries."""

    def __init__(self, b: CpuBuilder, op: Attention, panel: int) -> None:
        self.b, self.op, self.panel = b, op, panel
        self.key_panels = dims.ceil_div(op.j.extent, panel)
        self.scores = b.scratch([_ROWS, self.key_panels * panel])

    def _limit(self, i: Dim) -> Dim:
        """How many leading keys query `i` may see."""
        return self.b.hold_dim(substitute(self.op.limit, {self.op.i: i}))

    def _widest(self, first: Dim, count: Dim) -> Dim:
        """The largest limit among `count` queries from `first`."""
        n = Axis(count)
        limit = expr.number(substitute(self.op.limit, {self.op.i: first + n.index}))
        widest = self.b.resolved(expr.reduce("max", limit, n), self.b.serial_reduce)
        return self.b.hold_dim(dims.clamp(expr.to_dim(widest), 0, self.op.j.extent))

    def _softmax(self, row: Dim, i: Dim, limit: Dim, width: Dim) -> Expr:
        """Turns a row of scores into unnormalised weights, and gives the normalising factor.

        The weights from `limit` to `width` are 0.
        """
        b, op = self.b, self.op
        weight = self.scores[row, op.j.dim]
        score, scale = split_scale(op.score)
        score = select(op.mask, replace(score, {PRODUCT: weight}), -np.inf)
        if score is not weight:
            b.assign(op.j, weight, substitute(score, {op.i: i}), 0, limit)
        vectors = b.hold_dim(dims.ceil_div(width, b.lanes))
        with b.loop(vectors * b.lanes - limit) as n:
            b.store(self.scores[row, limit + n], const(-np.inf, "float32"))

        def each_vector(
            kind: Literal["sum", "max"], start: float, change: Callable[[Expr], Expr]
        ) -> Expr:
            total = b.variable(const(start, "float32"), b.lane)
            with b.loop(vectors) as n:
                x = change(self.scores[row, n * b.lanes + b.lane.dim])
                b.store(total, expr.binary("add" if kind == "sum" else kind, total, x), b.lane)
            return b.hold(b.across(kind, total))

        def exponential(x: Expr) -> Expr:
            b.store(x, expr.call("exp", (x - top) * scale), b.lane)
            return x

        # A finite start keeps a row with no key at exp(-inf) = 0, where -inf would give NaN.
        top = each_vector("max", expr.lowest("float32"), lambda x: x)
        total = each_vector("sum", 0, exponential)
        if op.gate is not const(1, "float32"):
            b.assign(op.j, weight, weight * substitute(op.gate, {op.i: i}), 0, limit)
        return normalizer(b, op, i, total)

    def _store(self, i: Dim, output: Expr) -> None:
        self.b.assign(self.op.e, substitute(self.b.result(self.op.place), {self.op.i: i}), output)

    def _query(self, into: Tensor, row: Dim, i: Dim) -> None:
        self.b.assign(
            self.op.d, into[row, self.op.d.index], substitute(self.op.query, {self.op.i: i})
        )

    def _prefetch(self, value: Expr) -> None:
        """Prefetches one position's values, if they are contiguous.

        A decoder's values branch between its cache and the new step. Only the cache is prefetched.
        """
        b, e = self.b, self.op.e
        match value:
            case Cast():
                self._prefetch(value.source)
            case Branch() if e not in value.condition.free:
                with b.when(value.condition):
                    self._prefetch(value.then)
            case Load() if dims.stride(offset(value), e) == 1:
                line = CACHE_LINE // np.dtype(value.dtype).itemsize
                for at in range(0, dims.interval(e.extent)[1], line):
                    b.prefetch(substitute(value, {e: at}))

    def singly(self, first: Dim, count: Dim) -> None:
        """One query at a time, with keys and values read in place."""
        b, op = self.b, self.op
        query, output = b.scratch([1, op.d.extent]), b.scratch([op.e.extent])
        with b.loop(count) as n:
            limit = self._limit(first + n)
            self._query(query, 0, first + n)
            with b.loop(limit) as j:
                self._prefetch(substitute(op.value, {op.j: j}))
                product = expr.reduce(
                    "sum", query[0, op.d.index] * substitute(op.key, {op.j: j}), op.d
                )
                b.store(self.scores[0, j], b.resolved(product, b.reduce))
            factor = self._softmax(0, first + n, limit, limit)
            total = output[op.e.index]
            b.assign(op.e, total, const(0, "float32"))
            with b.loop(limit) as j:
                b.assign(
                    op.e, total, b.hold(self.scores[0, j]) * substitute(op.value, {op.j: j}) + total
                )
            self._store(first + n, total * factor)

    def in_fours(self, first: Dim, count: Dim) -> None:
        """Four queries at a time, such as a text's beams, so that each key is loaded once for all.

        If fewer than four are left, the last query is repeated.
        """
        b, op, panel = self.b, self.op, self.panel
        queries, output = b.scratch([4, op.d.extent]), b.scratch([4, op.e.extent])
        factors, width = b.scratch([4]), self._widest(first, count)
        with b.loop(dims.ceil_div(count, 4)) as group:

            def query(row: Dim) -> Dim:
                return first + dims.minimum(group * 4 + row, count - 1)

            with b.loop(4) as row:
                self._query(queries, row, query(row))
            with b.loop(width) as j:
                self._prefetch(substitute(op.value, {op.j: j}))
                key = substitute(op.key, {op.j: j})
                products = [
                    Reduce("float32", "sum", queries[n, op.d.index] * key, (op.d,))
                    for n in range(4)
                ]
                for line, product in enumerate(b.reduce_together(products)):
                    b.store(self.scores[line, j], product)
            with b.loop(4) as row:
                b.store(
                    factors[row], self._softmax(row, query(row), self._limit(query(row)), width)
                )
            with b.outlined(), b.loop(op.e.extent // panel) as n:
                self._product(
                    width,
                    self.scores,
                    lambda j, c: substitute(op.value, {op.j: j, op.e: n * panel + c}),
                    output,
                    n * panel,
                )
            with b.loop(4) as row:
                self._store(query(row), output[row, op.e.index] * factors[row])

    def _product(
        self, depth: Dim, left: Tensor, right: Callable[[Dim, Dim], Expr], into: Tensor, column: Dim
    ) -> None:
        """One register tile of `left @ right`, stored in `into` from `column` on."""
        b, columns = self.b, range(0, self.panel, self.b.lanes)
        rows = dims.interval(into.shape[0])[0]
        accumulators = [
            [b.variable(const(0, "float32"), b.lane) for _ in columns] for _ in range(rows)
        ]
        with b.loop(depth) as k:
            tile.multiply(
                b,
                fp32.MICROKERNEL,
                accumulators,
                lambda r, at: left.load([r, at]),
                right,
                k,
            )
        for row, line in enumerate(accumulators):
            for at, total in zip(columns, line, strict=True):
                b.store(into[row, column + at + b.lane.dim], total, b.lane)

    def _packed(self, count: Dim) -> tuple[Tensor, Tensor]:
        """Copies the first `count` keys and values into panels."""
        b, op, panel = self.b, self.op, self.panel
        keys = b.scratch([self.key_panels, op.d.extent, panel])
        values = b.scratch([dims.ceil_div(op.e.extent, panel), op.j.extent, panel])
        with b.loop(dims.ceil_div(count, panel) * panel) as j, b.loop(op.d.extent) as d:
            # The last panel is filled up with copies, whose scores are never read.
            key = substitute(op.key, {op.j: dims.minimum(j, count - 1), op.d: d})
            b.store(keys[j // panel, d, j % panel], key)
        with b.loop(count) as j:
            b.assign(
                op.e,
                values[op.e.index // panel, j, op.e.index % panel],
                substitute(op.value, {op.j: j}),
            )
            with b.loop(-op.e.extent % panel) as spare:
                b.store(
                    values[values.shape[0] - 1, j, op.e.extent % panel + spare], const(0, "float32")
                )
        return keys, values

    def tiled(self, first: Dim, count: Dim) -> None:
        """A register tile's rows of queries at a time, on packed keys and values."""
        b, op, panel = self.b, self.op, self.panel
        keys, values = self._packed(self._widest(first, count))
        queries, factors = b.scratch([_ROWS, op.d.extent]), b.scratch([_ROWS])
        output = b.scratch([_ROWS, values.shape[0] * panel])
        with b.loop(dims.ceil_div(count, _ROWS)) as number:
            top = b.hold_dim(first + dims.minimum(number * _ROWS, count - _ROWS))
            width = self._widest(top, _ROWS)
            with b.loop(_ROWS) as row:
                self._query(queries, row, top + row)
            with b.outlined(), b.loop(dims.ceil_div(width, panel)) as n:
                self._product(
                    op.d.extent, queries, lambda d, c: keys[n, d, c], self.scores, n * panel
                )
            with b.loop(_ROWS) as row:
                b.store(factors[row], self._softmax(row, top + row, self._limit(top + row), width))
            with b.outlined(), b.loop(values.shape[0]) as n:
                self._product(width, self.scores, lambda j, c: values[n, j, c], output, n * panel)
            with b.loop(_ROWS) as row:
                self._store(top + row, output[row, op.e.index] * factors[row])
