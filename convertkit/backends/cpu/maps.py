"""The general kernels for maps, which take what no special rule does.

Elementwise maps, and those whose reductions hold for a whole row (norms, softmax), go row by row
with vectors along the row. Maps with a reduction per element (batched products, convolutions,
pooling) go tile by tile, with the accumulators in registers. A tile at an edge is moved back inside
and repeats a few elements, which needs no extra code for tails. Short rows get narrower tiles.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import assigned, split_axes
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Branch, Expr, Load, Positive, Reduce
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Map, extents

_CHUNK = 4096  # elements of one task, when a row is longer


def tiled_reduction(b: CpuBuilder) -> Match | None:
    """A map with one reduction, which differs from element to element."""
    op = b.kernel.op
    if not isinstance(op, Map):
        return None
    reductions, (outer, inner) = find(Reduce, op.body), split_axes(op)
    if len(reductions) != 1 or not outer or inner:
        return None
    tiling = _Tiling(op, reductions[0], outer)
    return Match(b, lambda choices: tiling.write(b, choices), tiling.knobs(b))


def row_by_row(b: CpuBuilder) -> Match | None:
    """Any map. This is the last resort."""
    op = b.kernel.op
    return Match(b, lambda _: _write_rows(b, op)) if isinstance(op, Map) else None


def _write_rows(b: CpuBuilder, op: Map) -> None:
    outer, inner = split_axes(op)
    if not op.body.reduces:
        outer, inner = inner[:-1], inner[-1:]
    last = inner[-1] if inner else Axis(1)
    long = not op.body.reduces and dims.interval(last.extent)[1] > _CHUNK
    chunks = Axis(dims.ceil_div(last.extent, _CHUNK) if long else 1)
    with b.tasks(dims.product(extents([*outer, chunks]))) as task:
        at = assigned([*outer, chunks], task)
        body = b.resolved(substitute(op.body, at), b.reduce)
        start = at[chunks] * _CHUNK
        count = dims.minimum(last.extent - start, _CHUNK) if long else last.extent
        with b.loops(extents(inner[:-1])) as middle:
            at.update(zip(inner, middle, strict=False))
            target, value = substitute(b.target(op), at), substitute(body, at)
            if not long and (edges := _segments(last, value, b.lanes)):
                for begin, end in itertools.pairwise(edges):
                    part = Axis(end - begin)
                    moved = {last: begin + part.index}
                    b.assign_fixed(part, substitute(target, moved), substitute(value, moved))
            else:
                b.assign(last, target, value, start, b.hold_dim(count))


def _segments(axis: Axis, body: Expr, lanes: int) -> list[int]:
    """Cuts a row where a branch's condition changes, as in a concatenation or padding.

    Gives the edges, with the row's two ends. Between them no element needs a test, so vectors can
    be used. It gives none if the segments would be shorter than a vector on average.
    """
    if not isinstance(axis.extent, int):
        return []
    edges = set()
    for test in find(Positive, *(x.condition for x in find(Branch, body))):
        match dims.linear(test.dim, axis):
            case (1, int(rest)):
                edges.add(1 - rest)
            case (-1, int(rest)):
                edges.add(rest)
    inner = sorted(edge for edge in edges if 0 < edge < axis.extent)
    return [0, *inner, axis.extent] if 0 < len(inner) <= axis.extent // lanes else []


@dataclass(frozen=True)
class _Tiling:
    op: Map
    reduction: Reduce
    axes: list[Axis]

    def _reuse(self, axis: Axis) -> int:
        """How many of the reduction's loads do not depend on an axis."""
        return sum(axis not in load.free for load in find(Load, self.reduction))

    def knobs(self, b: CpuBuilder) -> Knobs:
        """`direction` 0 puts vectors along the result's last axis, and 1 along the reduction."""
        last, term = self.axes[-1], self.reduction.term
        directions = [0, 1]
        if not b.is_contiguous(last, term) and b.is_contiguous(self.reduction.axes[-1], term):
            directions.reverse()
        others = sorted(
            range(len(self.axes) - 1), key=lambda n: (self._reuse(self.axes[n]), n), reverse=True
        )
        reuses = any(map(self._reuse, self.axes))
        return {
            "direction": directions,
            "row_axis": others or [-1],
            "rows": [4, 1, 2, 3, 5, 6, 8, 10, 12] if reuses else [1, 2, 4],
            "columns": [2, 1, 3, 4] if reuses or not directions[0] else [1, 2, 4],
        }

    def write(self, b: CpuBuilder, choices: Choices) -> None:
        last = self.axes[-1]
        row_axis = self.axes[choices["row_axis"]] if choices["row_axis"] >= 0 else Axis(1)
        rows = min(choices["rows"], max(dims.interval(row_axis.extent)[1], 1))
        strips = Axis(dims.ceil_div(row_axis.extent, rows))
        outer = [axis for axis in self.axes[:-1] if axis is not row_axis]
        shapes = [(choices["columns"], 1), (1, 1)]
        if choices["direction"] == 0:
            widths = [n for n in (16, 8, 4, 1) if n <= b.lanes]
            shapes = [(choices["columns"], b.lanes), *((1, n) for n in widths)]

        def cover(candidates: list[tuple[int, int]]) -> None:
            (columns, lanes), *narrower = candidates
            width = columns * lanes

            def tiles() -> None:
                across = Axis(dims.ceil_div(last.extent, width))
                with b.tasks(dims.product(extents([*outer, strips, across]))) as task:
                    at = assigned([*outer, strips, across], task)
                    start = b.hold_dim(dims.minimum(at[across] * width, last.extent - width))
                    lines = [
                        b.hold_dim(dims.minimum(at[strips] * rows + n, row_axis.extent - 1))
                        for n in range(rows)
                    ]
                    lane = Axis(lanes) if lanes > 1 else None
                    places = [start + n * lanes + (lane.dim if lane else 0) for n in range(columns)]
                    self._tile(
                        b, [{**at, row_axis: i, last: j} for i in lines for j in places], lane
                    )

            if narrower:
                b.either(expr.below(width - 1, last.extent), tiles, lambda: cover(narrower))
            else:
                tiles()

        cover(list(dict.fromkeys(shapes)))

    def _tile(self, b: CpuBuilder, elements: list[dict[Axis, Dim]], lane: Axis | None) -> None:
        totals = b.reduce_together([substitute(self.reduction, at) for at in elements], lane)
        for at, total in zip(elements, totals, strict=True):
            body = substitute(replace(self.op.body, {self.reduction: total}), at)
            b.store(substitute(b.target(self.op), at), body, lane)
