"""Work stealing: shares a range of work among threads whose speeds differ, as on a shared host.

Each thread has an equal part, which it claims from the front, a chunk at a time. When that is gone,
it steals from its neighbours' parts in the same way. Reading thus stays sequential until near the
end, which prefetching relies on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tvm import tirx

from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir import dims, expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Intrinsic, Load

_SERIAL_WORK = 2**16  # a kernel with no more work than this runs on one thread
_PARTS_VISITED = 4  # by one thread: its own, and those of its next neighbours
_SPACING = 16  # keeps each cursor in cache lines of its own

# TVM has no atomic operation for CPUs.
_SWAP_HELPER = """
define i64 @compare_and_swap(ptr %cell, i64 %old, i64 %new) alwaysinline {
  %result = cmpxchg ptr %cell, i64 %old, i64 %new monotonic monotonic
  %found = extractvalue { i64, i1 } %result, 0
  ret i64 %found
}
"""


def _swap(emit: Emitter, cell: Load, old: Expr, new: Expr) -> Tir:
    operands = emit.address(cell), emit.value(old), emit.value(new)
    return tirx.call_extern("int64", "compare_and_swap", *operands)


@contextmanager
def claimed_chunks(
    b: CpuBuilder, units: Dim, longest: Callable[[Dim], Dim]
) -> Iterator[tuple[Dim, Dim]]:
    """A parallel loop over chunks that cover `range(units)`. Gives each one's start and length.

    A chunk is at most `longest(start)` units long.
    """
    threads = b.pool_size() if dims.interval(b.kernel.work())[1] > _SERIAL_WORK else 1
    cursors = b.scratch([threads, _SPACING], "int64")
    with b.loop(threads) as part:
        b.store(cursors[part, 0], expr.number(units * part // threads))
    with (
        b.when(expr.below(0, units)),
        b.loop(threads, parallel=True) as thread,
        b.linking(_SWAP_HELPER),
        b.loop(dims.minimum(threads, _PARTS_VISITED)) as visit,
    ):
        part = b.hold_dim((thread + visit) % threads)
        stop = b.hold_dim(units * (part + 1) // threads)
        seen = b.variable(expr.number(units * part // threads))
        with b.repeating(seen < expr.number(stop)):
            start = b.hold_dim(dims.maximum(expr.to_dim(seen), 0))
            # A third is left for others, so that the last chunks are short.
            length = b.hold_dim(dims.clamp((stop - start) * 2 // 3, 1, longest(start)))
            old, new = expr.number(start), expr.number(start + length)
            b.store(seen, Intrinsic("int64", _swap, (cursors[part, 0], old, new)))
            with b.when(expr.equal(seen, old)):
                b.store(seen, new)
                yield start, length
