"""Fused attention. One task is one head of one sequence, for up to 256 queries.

Keys are packed into panels `[key / panel][d][panel]` and values into `[e / panel][key][panel]`, so
that both products use the dense layers' register tile. Scores exist for six queries at a time,
which keeps memory linear in the length. Keys past a tile's limit are never touched. A head's rows
lie far apart, so the hardware does not prefetch them, and each task does so for the next.

With only a few queries, as in decoding, packing would cost more than it saves, and keys and values
are read where they are. Past the first positions, a key's values are prefetched while it is scored.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from convertkit.backends.cpu import tile
from convertkit.backends.cpu.machine import CACHE_LINE
from convertkit.backends.cpu.microkernels import fp32
from convertkit.backends.cpu.shuffles import in_every_lane, transposed
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.backends.cpu.work_stealing import claimed_chunks
from convertkit.codegen.attention import normalizer
from convertkit.codegen.backend import Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, DataIndex, Derived, Dim
from convertkit.ir.expr import Expr, const, select
from convertkit.ir.nodes import Binary, Branch, Cast, Load, Reduce
from convertkit.ir.rewrite import Rewriter, find, replace, substitute, walk
from convertkit.ir.tensor import PRODUCT, Attention, Tensor, extents, flat, offset
from convertkit.passes.softmax import split_scale

_BLOCK = 256  # the queries of one task
_FEW = 5  # up to this many queries, keys and values are not packed
_AHEAD = 128  # the positions that such a task prefetches for the next. More could overflow L2.

_ROWS = fp32.MICROKERNEL.rows

_Operand = Callable[[int, Dim], Load]  # an element of a product's left operand, by row and depth


def _rows_of(matrix: Tensor) -> _Operand:
    return lambda row, k: matrix.load([row, k])


def attention(b: CpuBuilder) -> Match | None:
    op = b.kernel.op
    return Match(b, lambda _: _write(b, op)) if isinstance(op, Attention) else None


def _write(b: CpuBuilder, op: Attention) -> None:
    panel = b.panel
    blocks = Axis(dims.ceil_div(op.i.extent, _BLOCK))
    tasks = dims.product(extents([*op.outer, blocks]))
    with claimed_chunks(b, tasks, lambda _: 1) as (task, _):
        at = assigned([*op.outer, blocks], task)
        head = _Head(b, _of_task(b, op, at), panel)
        first = b.hold_dim(at[blocks] * _BLOCK)
        count = b.hold_dim(dims.clamp(head.op.queries - first, 0, _BLOCK))

        following = _of_task(
            b, op, assigned([*op.outer, blocks], dims.minimum(task + 1, tasks - 1))
        )

        def few() -> None:
            one_at_a_time = expr.below(count, 2) | (op.e.extent % panel != 0)
            b.either(
                one_at_a_time,
                lambda: head.singly(first, count, following),
                lambda: head.in_fours(first, count, following),
            )

        b.either(expr.below(count, _FEW + 1), few, lambda: head.tiled(first, count, following))


def _of_task(b: CpuBuilder, op: Attention, at: dict[Axis, Dim]) -> Attention:
    """`op` for one head. Indices that stay fixed, such as a sequence's start, are computed here.

    LLVM cannot hoist their loads, since it does not know that the stores leave them alone.
    """
    op = op.rewritten(Rewriter(at))
    conditional = set(walk(*find(Branch, *op.parts())))
    held = {
        atom: b.hold_dim(atom.dim)
        for load in (b.result(op.place), *find(Load, *op.parts()))
        for atom in walk(*load.indices)
        if isinstance(atom, Derived | DataIndex)
        and atom not in conditional
        and atom.free <= b.emit.variables.keys()
    }
    return op.rewritten(Rewriter(held, rule=lambda same: same))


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

    def _softmax(self, rows: int, query: Callable[[Dim], Dim], width: Dim) -> Tensor:
        """Turns rows of scores into unnormalised weights, and gives their normalising factors.

        A row's weights from its query's limit to `width` are 0. Each step goes over all the rows,
        so that they hide the latency of each other's horizontal reductions.
        """
        b, op = self.b, self.op
        tops, totals, factors = b.scratch([rows, b.lanes]), b.scratch([rows]), b.scratch([rows])
        vectors = b.hold_dim(dims.ceil_div(width, b.lanes))
        lanes = b.hold(expr.number(b.lane.dim, "int32"), b.lane)
        score, scale = split_scale(op.score)

        def scores(row: Dim, n: Dim) -> Load:
            return self.scores.load([row, n * b.lanes + b.lane.dim])

        def visible(row: Dim, n: Dim, limit: Dim) -> Expr:
            seen = lanes < expr.number(limit - n * b.lanes, "int32")
            return select(seen, scores(row, n), -np.inf)

        with b.loop(rows) as row:
            limit, weight = self._limit(query(row)), self.scores[row, op.j.dim]
            masked = select(op.mask, replace(score, {PRODUCT: weight}), -np.inf)
            if masked is not weight:
                b.assign(op.j, weight, substitute(masked, {op.i: query(row)}), 0, limit)
            # A finite start keeps a row with no key at exp(-inf) = 0, where -inf would give NaN.
            top = b.variable(const(expr.lowest("float32"), "float32"), b.lane)
            with b.loop(vectors) as n:
                b.store(top, expr.binary("max", top, visible(row, n, limit)), b.lane)
            b.store(tops[row, b.lane.dim], in_every_lane(b, "max", top), b.lane)
        with b.loop(rows) as row:
            limit, highest = self._limit(query(row)), b.hold(tops[row, b.lane.dim], b.lane)
            total = b.variable(const(0, "float32"), b.lane)
            with b.loop(vectors) as n:
                exponent = (visible(row, n, limit) - highest) * scale
                b.store(scores(row, n), expr.call("exp", exponent), b.lane)
                b.store(total, total + scores(row, n), b.lane)
            b.store(totals[row], b.across("sum", total))
        with b.loop(rows) as row:
            if op.gate is not const(1, "float32"):
                weight, gate = self.scores[row, op.j.dim], substitute(op.gate, {op.i: query(row)})
                b.assign(op.j, weight, weight * gate, 0, self._limit(query(row)))
            b.store(factors[row], normalizer(b, op, query(row), totals[row]))
        return factors

    def _store(self, i: Dim, output: Expr) -> None:
        self.b.assign(self.op.e, substitute(self.b.result(self.op.place), {self.op.i: i}), output)

    def _query(self, into: Tensor, row: Dim, i: Dim) -> None:
        self.b.assign(
            self.op.d, into[row, self.op.d.index], substitute(self.op.query, {self.op.i: i})
        )

    def _prefetch(self, value: Expr, features: Axis) -> None:
        """Prefetches one position's features, if they are contiguous.

        A decoder's values branch between its cache and the new step. Only the cache is prefetched.
        """
        b = self.b
        match value:
            case Cast(source=inner) | Binary(left=inner):
                self._prefetch(inner, features)
            case Branch() if features not in value.condition.free:
                with b.when(value.condition):
                    self._prefetch(value.then, features)
            case Load() if dims.stride(offset(value), features) == 1:
                line = CACHE_LINE // np.dtype(value.dtype).itemsize
                with b.loop(dims.ceil_div(features.extent, line)) as n:
                    b.prefetch(substitute(value, {features: n * line}))

    def _prefetch_rows(self, value: Expr, position: Axis, features: Axis, top: Dim) -> None:
        """Prefetches a register tile's number of positions, from `top` on."""
        with self.b.loop(dims.clamp(position.extent - top, 0, _ROWS)) as row:
            self._prefetch(substitute(value, {position: top + row}), features)

    def _prefetch_past(self, j: Dim, following: Attention) -> None:
        """Prefetches for a few queries, while key `j` is scored."""

        def for_the_next_task() -> None:
            self._prefetch(substitute(following.key, {following.j: j}), following.d)
            self._prefetch(substitute(following.value, {following.j: j}), following.e)

        self.b.either(
            expr.below(j, _AHEAD),
            for_the_next_task,
            lambda: self._prefetch(substitute(self.op.value, {self.op.j: j}), self.op.e),
        )

    def singly(self, first: Dim, count: Dim, following: Attention) -> None:
        """One query at a time, with keys and values read in place."""
        b, op = self.b, self.op
        query, output = b.scratch([1, op.d.extent]), b.scratch([op.e.extent])
        with b.loop(count) as n:
            limit = self._limit(first + n)
            self._query(query, 0, first + n)
            with b.loop(limit) as j:
                self._prefetch_past(j, following)
                product = expr.reduce(
                    "sum", query[0, op.d.index] * substitute(op.key, {op.j: j}), op.d
                )
                b.store(self.scores[0, j], b.resolved(product, b.reduce))
            factor = b.hold(self._softmax(1, lambda _: first + n, limit)[0])
            total = output[op.e.index]
            b.assign(op.e, total, const(0, "float32"))
            with b.loop(limit) as j:
                b.assign(
                    op.e, total, b.hold(self.scores[0, j]) * substitute(op.value, {op.j: j}) + total
                )
            self._store(first + n, total * factor)

    def in_fours(self, first: Dim, count: Dim, following: Attention) -> None:
        """Four queries at a time, such as a text's beams, so that each key is loaded once for all.

        If fewer than four are left, the last query is repeated.
        """
        b, op, panel = self.b, self.op, self.panel
        queries, output = b.scratch([4, op.d.extent]), b.scratch([4, op.e.extent])
        width = self._widest(first, count)
        with b.loop(dims.ceil_div(count, 4)) as group:

            def query(row: Dim) -> Dim:
                return first + dims.minimum(group * 4 + row, count - 1)

            with b.loop(4) as row:
                self._query(queries, row, query(row))
            with b.loop(width) as j:
                self._prefetch_past(j, following)
                key = substitute(op.key, {op.j: j})
                products = [
                    Reduce("float32", "sum", queries[n, op.d.index] * key, (op.d,))
                    for n in range(4)
                ]
                for line, product in enumerate(b.reduce_together(products)):
                    b.store(self.scores[line, j], product)
            factors = self._softmax(4, query, width)
            with b.outlined(), b.loop(op.e.extent // panel) as n:
                self._product(
                    width,
                    _rows_of(self.scores),
                    lambda j, c: substitute(op.value, {op.j: j, op.e: n * panel + c}),
                    output,
                    n * panel,
                )
            with b.loop(4) as row:
                self._store(query(row), output[row, op.e.index] * factors[row])

    def _product(
        self,
        depth: Dim,
        left: _Operand,
        right: Callable[[Dim, Dim], Expr],
        into: Tensor,
        column: Dim,
        width: int | None = None,
    ) -> None:
        """One register tile of `left @ right`, stored in `into` from `column` on.

        It is `width` columns wide, or else a whole panel.
        """
        b, columns = self.b, range(0, width or self.panel, self.b.lanes)
        rows = dims.interval(into.shape[0])[0]
        accumulators = [
            [b.variable(const(0, "float32"), b.lane) for _ in columns] for _ in range(rows)
        ]
        with b.loop(depth) as k:
            tile.multiply(
                b,
                fp32.MICROKERNEL,
                accumulators,
                left,
                right,
                k,
            )
        for row, line in enumerate(accumulators):
            for at, total in zip(columns, line, strict=True):
                b.store(into[row, column + at + b.lane.dim], total, b.lane)

    def _packed_keys(self, count: Dim) -> Tensor:
        """Transposes the first `count` keys into panels, a square of vectors at a time."""
        b, op, panel = self.b, self.op, self.panel
        keys = b.scratch([self.key_panels, op.d.extent, panel])
        in_vectors = op.d in op.key.free and b.is_contiguous(op.d, op.key)
        squares = op.d.extent // b.lanes if in_vectors else 0
        with b.loop(dims.ceil_div(count, b.lanes)) as group:
            number, vector = dims.divide(group, panel // b.lanes)

            def key(n: Dim, d: Dim) -> Expr:
                # The last vector is filled up with copies, whose scores are never read.
                j = dims.minimum(group * b.lanes + n, count - 1)
                return substitute(op.key, {op.j: j, op.d: d})

            if squares != 0:
                with b.loop(squares) as square:
                    d = square * b.lanes
                    rows = [b.hold(key(n, d + b.lane.dim), b.lane) for n in range(b.lanes)]
                    for at, line in enumerate(transposed(b, rows)):
                        b.store(keys[number, d + at, vector * b.lanes + b.lane.dim], line, b.lane)
            if (rest := op.d.extent - squares * b.lanes) != 0:
                with b.loop(b.lanes) as n, b.loop(rest) as feature:
                    d = squares * b.lanes + feature
                    b.store(keys[number, d, vector * b.lanes + n], key(n, d))
        return keys

    def _packed_values(self, count: Dim) -> Tensor:
        """Copies the first `count` values into panels."""
        b, op, panel = self.b, self.op, self.panel
        values = b.scratch([dims.ceil_div(op.e.extent, panel), op.j.extent, panel])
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
        return values

    def _queries(self, top: Dim) -> _Operand:
        """A register tile's queries from `top` on: in place if they are plain rows, or a copy."""
        b, op, query = self.b, self.op, self.op.query
        if isinstance(query, Load) and dims.stride(offset(query), op.d) == 1:
            firsts = (substitute(query, {op.i: top + row, op.d: 0}) for row in range(_ROWS))
            starts = [b.hold_dim(offset(first)) for first in firsts]
            return lambda row, d: flat(query.tensor, starts[row] + d)
        copy = b.scratch([_ROWS, op.d.extent])
        with b.loop(_ROWS) as row:
            self._query(copy, row, top + row)
        return _rows_of(copy)

    def _score(self, queries: _Operand, keys: Tensor, width: Dim) -> None:
        """The products with the first `width` keys. The last tile is as narrow as they allow."""
        b, depth, panel = self.b, self.op.d.extent, self.panel
        whole, rest = dims.divide(b.hold_dim(dims.ceil_div(width, b.lanes)), panel // b.lanes)

        def product(n: Dim, columns: int) -> None:
            self._product(
                depth, queries, lambda d, c: keys[n, d, c], self.scores, n * panel, columns
            )

        with b.outlined():
            with b.loop(whole) as n:
                product(n, panel)
            for vectors in range(1, panel // b.lanes):
                with b.when(expr.equal(expr.number(rest), vectors)):
                    product(whole, vectors * b.lanes)

    def tiled(self, first: Dim, count: Dim, following: Attention) -> None:
        """A register tile's rows of queries at a time, on packed keys and values.

        Between its steps, each tile prefetches the same positions of the `following` task.
        """
        b, op, panel = self.b, self.op, self.panel
        seen = self._widest(first, count)
        keys, values = self._packed_keys(seen), self._packed_values(seen)
        output = b.scratch([_ROWS, values.shape[0] * panel])
        with b.loop(dims.ceil_div(count, _ROWS)) as number:
            top = b.hold_dim(first + dims.minimum(number * _ROWS, count - _ROWS))
            width = self._widest(top, _ROWS)
            queries = self._queries(top)
            self._prefetch_rows(following.query, op.i, op.d, top)
            self._score(queries, keys, width)
            self._prefetch_rows(following.key, op.j, op.d, top)
            factors = self._softmax(_ROWS, lambda row: top + row, width)
            self._prefetch_rows(following.value, op.j, op.e, top)
            with b.outlined(), b.loop(values.shape[0]) as n:
                weights = _rows_of(self.scores)
                self._product(width, weights, lambda j, c: values[n, j, c], output, n * panel)
            self._prefetch_rows(b.result(following.place), op.i, op.e, top)
            with b.loop(_ROWS) as row:
                self._store(top + row, output[row, op.e.index] * factors[row])
