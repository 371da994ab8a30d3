"""Fused attention on tensor cores. A block takes 64 or 128 queries of one head, 16 for each warp.

Queries, scores and results stay in registers, in the layout that tensor_attention.cuh gives. Keys
and values pass through shared memory in tiles: the values arrive while the keys are multiplied, and
the next keys while the values are. Heads of over 64 features take half as many keys at a time,
which leaves registers for their results.

In fp16, only the operands of the two products are float16, and they saturate as a dense layer's
inputs do. Scores, the online softmax and all sums are float32. In fp32, the products are those of
split_floats.cuh.
"""

from __future__ import annotations

import numpy as np
from tvm import tirx

from convertkit.backends.cuda.calls import filled, returned, run, unrolled
from convertkit.backends.cuda.features import CHUNK, read_chunk
from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.backends.cuda.vectors import Vectors
from convertkit.codegen.attention import normalizer
from convertkit.codegen.tir import Tir
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import Expr, below, branch, const
from convertkit.ir.nodes import Binary, Const
from convertkit.ir.rewrite import replace, substitute
from convertkit.ir.tensor import PRODUCT, Attention, Tensor
from convertkit.passes.operands import rounded
from convertkit.passes.softmax import split_scale

_LEAST_UNIT = 1e-30  # of gated weights; its inverse is finite


def _unscaled(query: Expr) -> tuple[Expr, Expr]:
    """A query without its constant factors, and the product with them.

    The query can then be copied as it is stored, and is not rounded a second time.
    """
    match query:
        case Binary(dtype="float32", kind="mul" | "div", right=Const(value=factor)):
            if 0 < abs(factor) < np.inf:
                rest, product = _unscaled(query.left)
                return rest, expr.binary(query.kind, product, query.right)
    return query, PRODUCT


class TensorStrip:
    """The queries of one block, from `first` on."""

    def __init__(
        self, b: GpuBuilder, op: Attention, first: Dim, queries: int, keys: int, is_half: bool
    ) -> None:
        self.b, self.op, self.first, self.queries = b, op, first, queries
        self.d, self.e = (max(-(-n // 16), 1) * 16 for n in dims.fixed([op.d.extent, op.e.extent]))
        self.keys = keys if max(self.d, self.e) <= 64 else 32
        self.is_half = is_half
        arguments = "half" if is_half else "float", queries, self.keys, self.d, self.e
        self.name = f"convertkit::TensorAttention<{', '.join(map(str, arguments))}>"
        self.query, product = _unscaled(op.query)
        score, self.scale = split_scale(op.score)
        self.score = expr.select(op.mask, replace(score, {PRODUCT: product}), -np.inf)
        warp, lane = dims.divide(b.thread, 32)
        self.rows = [b.hold_dim(first + warp * 16 + lane // 4 + n) for n in (0, 8)]
        self.column = b.hold_dim(lane % 4) * 2
        # Rows past the last query repeat it.
        self.at = [b.hold_dim(dims.minimum(row, op.queries - 1)) for row in self.rows]
        self.limits = [b.hold_dim(substitute(op.limit, {op.i: i})) for i in self.at]

    def _run(self, function: str, *args: Tensor | Expr | Dim) -> None:
        run(self.b, f"{self.name}::{function}", *args)

    def _fetch(self, role: str, start: Dim, end: Dim) -> None:
        """Starts to copy a tile to shared memory. Lines from `end` on are zeros."""
        b, op = self.b, self.op
        source, position, feature, lines, padded = {
            "query": (self.query, op.i, op.d, self.queries, self.d),
            "key": (op.key, op.j, op.d, self.keys, self.d),
            "value": (op.value, op.j, op.e, self.keys, self.e),
        }[role]

        def into_tile(function: str, *args: Expr) -> None:
            def call(line: Tir, column: Tir, *rest: Tir) -> Tir:
                place = tirx.call_extern("handle", f"{self.name}::{role}", line, column)
                return tirx.call_extern("void", f"{self.name}::{function}", place, *rest)

            b.do(call, line, chunk * CHUNK, *args)

        def copy() -> None:
            element = substitute(source, {position: b.hold_dim(start + line)})
            read_chunk(b, element, feature, chunk * CHUNK, into_tile)

        with b.together(lines * padded // CHUNK) as number:
            line, chunk = map(b.hold_dim, dims.divide(number, padded // CHUNK))
            inside = below(start + line, end) & below(chunk * CHUNK, feature.extent)
            b.either(inside, copy, lambda: into_tile("clear_chunk"))

    def _element(self, row: int, n: Dim) -> tuple[Dim, Dim]:
        """The place in a thread's array of element `n` of one of its rows, and its column."""
        fragment, odd = dims.divide(n, 2)
        return fragment * 4 + row * 2 + odd, fragment * 8 + self.column + odd

    def _update(self, scores: Tensor, start: Dim, value: Expr, unseen: float) -> None:
        """Replaces each element by `value`, in which `PRODUCT` stands for the old one."""
        b, op = self.b, self.op
        for row, (i, limit) in enumerate(zip(self.at, self.limits, strict=True)):
            # Counted from this thread's first column, so that each test is against a constant.
            seen = dims.clamp(limit - start - self.column, 0, self.keys)
            count = b.hold(expr.number(seen, "int32"))
            with unrolled(b, self.keys // 4) as n:
                place, column = self._element(row, n)
                at: dict[Axis, Dim] = {op.i: i, op.j: start + column}
                new = replace(substitute(value, at), {PRODUCT: b.hold(scores[place])})
                is_seen = b.hold(expr.number(column - self.column, "int32")) < count
                b.store(scores[place], branch(is_seen, new, unseen))

    def write(self) -> None:
        b, op = self.b, self.op
        queries = b.scratch([self.d // (4 if self.is_half else 2)], "uint32")
        width = b.scratch([1], "int32")
        self._fetch("query", self.first, op.queries)
        self._run("begin", queries, width, dims.maximum(*self.limits))
        end = b.hold_dim(dims.clamp(expr.to_dim(width[0]), 0, op.j.extent))
        scores, results = b.scratch([self.keys // 2]), filled(b, self.e // 2, 0)
        tops, totals = filled(b, 2, expr.lowest("float32")), filled(b, 2, 0)
        is_gated = op.gate is not const(1, "float32")
        units = filled(b, 2, _LEAST_UNIT) if is_gated and self.is_half else None

        self._fetch("key", 0, end)
        with b.loop(dims.ceil_div(end, self.keys)) as tile:
            start = tile * self.keys
            self._run("arrive")
            self._fetch("value", start, end)
            self._run("score", scores, queries)
            self._update(scores, start, self.score, -np.inf)
            self._run("soften", scores, tops, totals, results, const(self.scale, "float32"))
            if is_gated:
                self._update(scores, start, PRODUCT * op.gate, 0)
            if units:
                self._run("rescale", scores, units, results)
            self._run("arrive")
            with b.when(below(start + self.keys, end)):
                self._fetch("key", start + self.keys, end)
            self._run("mix", results, scores)

        sums = [
            b.hold(returned("float32", "convertkit::sum_of_lanes<4>", totals[n])) for n in (0, 1)
        ]
        for row, total in enumerate(sums):
            with b.when(below(self.rows[row], op.queries)):
                factor = normalizer(b, op, self.at[row], total)
                self._store(row, results, b.hold(factor * units[row]) if units else factor)

    def _store(self, row: int, results: Tensor, factor: Expr) -> None:
        """A thread has pairs of neighbouring features."""
        b, op = self.b, self.op
        lane = Axis(1 if op.e.extent % 2 else 2)
        vectors = Vectors(b, lane)
        with unrolled(b, self.e // 4 // vectors.count) as n:
            place, e = self._element(row, n * vectors.count + lane.index)
            with b.when(below(substitute(e, {lane: 0}), op.e.extent)):
                cells = b.scratch([vectors.count], b.output.dtype).load([lane.index])
                vectors.compute(cells, rounded(results[place] * factor, b.output.dtype))
                vectors.store(substitute(b.result(op.place), {op.i: self.at[row], op.e: e}), cells)
