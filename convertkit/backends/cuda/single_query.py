"""Attention of one query over many keys, as in decoding. A block takes one query of one head.

The time goes into reading the keys and values once, so they go straight to registers, and all
arithmetic is float32. A team of up to 16 neighbouring lanes takes one key, eight features each.
Each team runs an online softmax over its own keys, with no barrier, and the block merges the teams'
results at the end.
"""

from __future__ import annotations

import numpy as np

from convertkit.backends.cuda.calls import filled, returned, run, unrolled
from convertkit.backends.cuda.features import CHUNK, is_float16, read_chunk, store_result
from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.codegen.attention import normalizer
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import Expr, below, branch, call, const
from convertkit.ir.rewrite import replace, substitute
from convertkit.ir.tensor import PRODUCT, Attention, Tensor
from convertkit.passes.softmax import split_scale

_KEYS = 4  # that a team reads before it uses any, so that their latencies overlap


class _Chunks:
    """A lane's features of several positions, in registers and as they are stored."""

    def __init__(self, b: GpuBuilder, source: Expr, axis: Axis, first: Dim, count: int) -> None:
        self.b, self.source, self.axis, self.first = b, source, axis, first
        self.is_packed = is_float16(source)
        self.words = CHUNK // 2 if self.is_packed else CHUNK
        self.array = filled(b, count * self.words, 0, "uint32" if self.is_packed else "float32")

    def read(self, n: Dim, at: dict[Axis, Dim], wanted: Expr) -> None:
        def copy(function: str, first: Expr) -> None:
            run(self.b, f"convertkit::{function}", self.array[n * self.words], first)

        with self.b.when(wanted & below(self.first, self.axis.extent)):
            read_chunk(self.b, substitute(self.source, at), self.axis, self.first, copy)

    def feature(self, n: Dim, number: Dim) -> Expr:
        if not self.is_packed:
            return self.array[n * self.words + number]
        word, which = dims.divide(number, 2)
        return returned("float32", "convertkit::unpack", self.array[n * self.words + word], which)


class SingleQuery:
    def __init__(self, b: GpuBuilder, op: Attention, i: Dim) -> None:
        self.b, self.op, self.i = b, op, i
        self.score, self.scale = split_scale(op.score)
        features = max(dims.fixed([op.d.extent, op.e.extent]))
        self.lanes = next(n for n in (1, 2, 4, 8, 16) if n * CHUNK >= features)
        self.teams = b.width // self.lanes
        self.team, lane = dims.divide(b.thread, self.lanes)
        self.feature = lane * CHUNK  # a lane's first
        self.limit = b.hold_dim(substitute(op.limit, {op.i: i}))

    def _at(self, value: Expr, j: Dim) -> Expr:
        return substitute(value, {self.op.i: self.i, self.op.j: j})

    def _faded(self, score: Expr, top: Expr) -> Expr:
        return self.b.hold(call("exp", (score - top) * self.scale))

    def write(self) -> None:
        b, op = self.b, self.op
        query, mixed = _Chunks(b, op.query, op.d, self.feature, 1), filled(b, CHUNK, 0)
        query.read(0, {op.i: self.i}, const(True, "bool"))
        top = b.variable(const(expr.lowest("float32"), "float32"))
        total = b.variable(const(0, "float32"))
        with b.loop(dims.ceil_div(self.limit, self.teams * _KEYS)) as batch:

            def position(n: Dim) -> tuple[Dim, Expr]:
                j = b.hold_dim((batch * _KEYS + n) * self.teams + self.team)
                return j, below(j, self.limit)

            keys = _Chunks(b, op.key, op.d, self.feature, _KEYS)
            values = _Chunks(b, op.value, op.e, self.feature, _KEYS)
            with unrolled(b, _KEYS) as n:
                j, seen = position(n)
                keys.read(n, {op.j: j}, seen)
                values.read(n, {op.j: j}, seen)
            scores, before = b.scratch([_KEYS]), b.hold(top)
            with unrolled(b, _KEYS) as n:
                j, seen = position(n)
                part = b.variable(const(0, "float32"))
                with unrolled(b, CHUNK) as d:
                    b.store(part, query.feature(0, d) * keys.feature(n, d) + part)
                product = b.hold(
                    returned("float32", f"convertkit::sum_of_lanes<{self.lanes}>", part)
                )
                score = expr.select(op.mask, replace(self.score, {PRODUCT: product}), -np.inf)
                b.store(scores[n], branch(seen, self._at(score, j), -np.inf))
                b.store(top, expr.binary("max", top, scores[n]))
            fade = self._faded(before, top)
            b.store(total, total * fade)
            with unrolled(b, CHUNK) as e:
                b.store(mixed[e], mixed[e] * fade)
            with unrolled(b, _KEYS) as n:
                j, seen = position(n)
                weight = self._faded(scores[n], top)
                b.store(total, total + weight)
                gated = b.hold(weight * branch(seen, self._at(op.gate, j), 1))
                with unrolled(b, CHUNK) as e:
                    b.store(mixed[e], gated * values.feature(n, e) + mixed[e])
        self._merge(top, total, mixed)

    def _merge(self, top: Expr, total: Expr, mixed: Tensor) -> None:
        b, op = self.b, self.op
        tops, totals = (b.scratch([self.teams], scope="shared") for _ in range(2))
        parts = b.scratch([self.teams, self.lanes * CHUNK + 1], scope="shared")
        is_first = below(self.feature, 1)
        with b.when(is_first):
            b.store(tops[self.team], top)
        b.barrier()
        every = Axis(self.teams)
        highest = b.resolved(expr.reduce("max", tops[every.index], every), b.serial_reduce)
        fade = self._faded(top, highest)
        with b.when(is_first):
            b.store(totals[self.team], total * fade)
        with unrolled(b, CHUNK) as e:
            b.store(parts[self.team, self.feature + e], mixed[e] * fade)
        b.barrier()
        with b.together(op.e.extent) as e:
            total, result = (
                b.resolved(expr.reduce("sum", term, every), b.serial_reduce)
                for term in (totals[every.index], parts[every.index, e])
            )
            store_result(b, op, self.i, e, result * normalizer(b, op, self.i, total))
