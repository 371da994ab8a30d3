"""Vector loops with scalar tails, vector reductions, and parallel loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from tvm import tirx

from convertkit.backends.cpu import byte_products
from convertkit.backends.cpu.approximations import approximated, is_approximated
from convertkit.backends.cpu.machine import VNNI, Machine
from convertkit.backends.cpu.microkernels.base import Microkernel
from convertkit.codegen.builder import Builder, is_long_sum
from convertkit.codegen.emit import INSTRUCTIONS
from convertkit.codegen.kernel import Kernel
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Branch, Call, Intrinsic, Load, Reduce, ReduceKind
from convertkit.ir.rewrite import Rewriter, substitute, walk
from convertkit.ir.tensor import offset

# Waking the other threads costs about as much as computing this many elements.
_WORTH_THREADS = 8192


class CpuBuilder(Builder):
    """Writes a CPU kernel. An expression is a vector if it depends on the axis `lane`."""

    def __init__(self, kernel: Kernel, machine: Machine, microkernel: Microkernel) -> None:
        super().__init__(kernel)
        self.lanes, self.lane, self.panel = machine.lanes, Axis(machine.lanes), machine.panel
        self.machine = machine
        self.microkernel = microkernel  # the one that dense layers use
        if machine.features & VNNI:
            self.prepare = Rewriter(rule=lambda x: byte_products.fenced(approximated(x)))
        else:
            self.prepare = Rewriter(rule=approximated)

    @contextmanager
    def tasks(self, count: Dim) -> Iterator[Dim]:
        parallel = dims.interval(self.kernel.work())[1] >= _WORTH_THREADS
        with self.when(expr.below(0, count)), self.loop(count, parallel) as task:
            yield task

    def pool_size(self) -> Dim:
        """How many threads a parallel loop of this call has."""
        count = Intrinsic("int32", lambda _: tirx.call_packed("runtime.NumThreads"), ())
        return self.hold_dim(dims.clamp(expr.to_dim(count), 1, 4096))

    def linking(self, llvm_text: str | None) -> AbstractContextManager[None]:
        """Lets the statements inside call functions that are written in LLVM's text form."""
        if llvm_text is None:
            return nullcontext()
        return self._wrapped(lambda body: tirx.AttrStmt(0, "pragma_import_llvm", llvm_text, body))

    def prefetch(self, load: Load) -> None:
        """Prefetches a line into the L2 cache. An address out of range is harmless."""
        self.do(lambda at: tirx.call_llvm_intrin("void", "llvm.prefetch", at, 0, 2, 1), load)

    def outlined(self) -> AbstractContextManager[None]:
        """Makes the statements inside a function of their own, which has all the registers."""
        if not self.threaded:
            # Outside a parallel loop, TVM gives such a function broken debug data.
            return nullcontext()
        return self._wrapped(lambda body: tirx.AttrStmt(0, "compute_scope", "tile", body))

    def is_contiguous(self, axis: Axis, *bodies: Expr) -> bool:
        """Whether steps along `axis` need no gathering, no branching and no library call."""
        position = Axis(dims.ceil_div(axis.extent, self.lanes)).index * self.lanes + self.lane.dim
        for part in walk(*(substitute(body, {axis: position}) for body in bodies)):
            if not isinstance(part, Expr) or self.lane not in part.free:
                continue
            if isinstance(part, Load) and dims.stride(offset(part), self.lane) not in (0, 1):
                return False
            if isinstance(part, Branch) and self.lane in part.condition.free:
                return False
            if isinstance(part, Call) and not (
                part.function in INSTRUCTIONS or is_approximated(part)
            ):
                return False
        return True

    def sweep(
        self, extent: Dim, body: Callable[[Dim, Axis | None], None], vector: bool = True
    ) -> None:
        """Calls `step(position, lane)` to cover `range(extent)`: whole vectors, then one by one."""
        whole = extent // self.lanes if vector else 0
        if whole != 0:
            with self.loop(whole) as at:
                body(at * self.lanes + self.lane.dim, self.lane)
        if (rest := extent - whole * self.lanes) != 0:
            with self.loop(rest) as at:
                body(whole * self.lanes + at, None)

    def assign(
        self, axis: Axis, target: Expr, value: Expr, start: Dim = 0, count: Dim | None = None
    ) -> None:
        """Stores `value` to `target` for a range of `axis`, which both depend on."""

        def body(at: Dim, lane: Axis | None) -> None:
            self.store(
                substitute(target, {axis: start + at}), substitute(value, {axis: start + at}), lane
            )

        self.sweep(
            axis.extent if count is None else count, body, self.is_contiguous(axis, target, value)
        )

    def assign_fixed(self, axis: Axis, target: Expr, value: Expr) -> None:
        """`assign` for a whole axis of constant extent, whose tail then gets narrower vectors."""
        (extent,), done = dims.fixed([axis.extent]), 0
        widths = [self.lanes, 8, 4, 1] if self.is_contiguous(axis, target, value) else [1]
        for width in widths:
            count = (extent - done) // width if width <= self.lanes else 0
            lane = Axis(width) if width > 1 else None
            if count:
                with self.loop(count) as n:
                    at = {axis: done + n * width + (lane.dim if lane else 0)}
                    self.store(substitute(target, at), substitute(value, at), lane)
            done += count * width

    def reduce(self, reduction: Reduce) -> Expr:
        (total,) = self.reduce_together([reduction])
        return total

    def reduce_together(self, reductions: Sequence[Reduce], lane: Axis | None = None) -> list[Expr]:
        """Reductions of one kind over the same axes, in one loop so that they share their loads.

        With `lane` each is a vector of results. Otherwise vectors run along the last reduced axis.
        """
        kind, axes = reductions[0].kind, reductions[0].axes
        terms = [reduction.term for reduction in reductions]
        if any(term.reduces for term in terms):
            return [self.serial_reduce(reduction) for reduction in reductions]
        if is_long_sum(reductions[0]):
            return self.in_blocks(reductions, lambda parts: self.reduce_together(parts, lane), lane)
        start, last = expr.identity(kind, reductions[0].dtype), axes[-1]
        totals = [self.variable(start, lane) for _ in reductions]
        along = (
            lane is None
            and dims.interval(last.extent)[1] >= self.lanes
            and self.is_contiguous(last, *terms)
        )
        # Four independent accumulators hide the latency of an addition.
        chains = max(4 // len(reductions), 1) if along else 0
        partial = [[self.variable(start, self.lane) for _ in range(chains)] for _ in reductions]

        def add(cells: list[Load], at: dict[Axis, Dim], width: Axis | None) -> None:
            for cell, term in zip(cells, terms, strict=True):
                self.store(cell, expr.combine(kind, cell, substitute(term, at)), width)

        with self.loops([axis.extent for axis in axes[:-1]]) as outer:
            at = dict(zip(axes, outer, strict=False))
            done: Dim = 0
            if chains > 1 and (iterations := last.extent // (chains * self.lanes)) != 0:
                with self.loop(iterations) as n:
                    for chain in range(chains):
                        position = (n * chains + chain) * self.lanes + self.lane.dim
                        add([cells[chain] for cells in partial], {**at, last: position}, self.lane)
                done = iterations * chains * self.lanes

            def body(position: Dim, width: Axis | None) -> None:
                cells = [cells[0] for cells in partial] if width else totals
                add(cells, {**at, last: done + position}, width or lane)

            self.sweep(last.extent - done, body, along)
        for total, cells in zip(totals, partial, strict=True):
            for cell in cells[1:]:
                self.store(cells[0], expr.combine(kind, cells[0], cell), self.lane)
            if cells:
                self.store(total, expr.combine(kind, total, self.across(kind, cells[0])))
        return [self.hold(total, lane) for total in totals]

    def across(self, kind: ReduceKind, cell: Load) -> Expr:
        """A horizontal reduction of the lanes of a vector variable, which it overwrites."""
        vector, width = cell.tensor, self.lanes
        while width := width // 2:
            half = Axis(width)
            merged = expr.combine(kind, vector[half.index], vector[half.index + width])
            self.store(vector[half.index], merged, half if width > 1 else None)
        return vector[0]
