"""Norms and softmaxes over rows of a fixed length. A block keeps one row in its registers.

Each thread reads a few consecutive elements once, in one instruction, and they serve every
reduction and the result. The general kernel reads the row again for each.
"""

from __future__ import annotations

from convertkit.backends.cuda.calls import unrolled
from convertkit.backends.cuda.grid import WARP, GpuBuilder
from convertkit.backends.cuda.vectors import Vectors
from convertkit.codegen.backend import Choices, Match
from convertkit.codegen.builder import assigned, split_axes
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Reduce
from convertkit.ir.rewrite import find, substitute
from convertkit.ir.tensor import Map, extents

_MOST_THREADS = 512  # which leaves each 128 registers


def row_in_registers(b: GpuBuilder) -> Match | None:
    """A map whose reductions all run over as many elements as its last axis, and no other, has."""
    op = b.kernel.op
    if not isinstance(op, Map) or not op.body.reduces or split_axes(op)[1] != [*op.axes[-1:]]:
        return None
    if not op.axes or not isinstance(length := op.axes[-1].extent, int):
        return None
    reductions = find(Reduce, op.body)
    own_axes = {axis for reduction in reductions for axis in reduction.axes}
    if any(extents(x.axes) != (length,) or x.free & own_axes for x in reductions):
        return None
    options = [n for n in (4, 8) if length % n == 0 and 0 < length <= n * _MOST_THREADS]
    if not options:
        return None
    return Match(b, lambda choices: _write(b, op, length, choices), {"elements": options})


def _write(b: GpuBuilder, op: Map, length: int, choices: Choices) -> None:
    lane = Axis(choices["elements"])
    vectors, *rows, last = Vectors(b, lane), *op.axes
    needed = length // vectors.count
    with b.blocks(dims.product(extents(rows)), -(-needed // WARP) * WARP) as row:
        # Spare threads repeat the last one's elements, and add nothing to a reduction.
        takes_part = expr.below(b.thread, needed)
        position = b.hold_dim(dims.minimum(b.thread, needed - 1)) * vectors.count + lane.dim
        at = assigned(rows, row) | {last: position}

        def over_row(reduction: Reduce) -> Expr:
            kind, nothing = reduction.kind, expr.identity(reduction.kind, reduction.dtype)
            term = vectors.loaded(substitute(reduction.term, {reduction.axes[0]: position}))
            own = b.variable(nothing)
            with unrolled(b, vectors.count) as n:
                b.store(own, expr.combine(kind, own, substitute(term, {lane: n})))
            return b.across_threads(kind, expr.select(takes_part, own, nothing))

        body = substitute(op.body, at)
        vectors.loaded(body)  # so that a norm's scale and shift arrive together with its row
        results = b.scratch([vectors.count], b.output.dtype).load([lane.dim])
        vectors.compute(results, b.resolved(body, over_row))
        with b.when(takes_part):
            vectors.store(substitute(b.target(op), at), results)
