"""Blocks, threads and barriers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx

from convertkit.codegen.builder import Builder, is_long_sum
from convertkit.codegen.kernel import Kernel
from convertkit.ir import dims, expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Reduce
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import extents

THREADS = 128


class GpuBuilder(Builder):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel, on_gpu=True)
        self.thread: Dim = 0
        self.width = THREADS

    @contextmanager
    def blocks(self, count: Dim, threads: int = THREADS) -> Iterator[Dim]:
        """One launch. CUDA refuses an empty grid."""
        with (
            self.when(expr.below(0, count)),
            self.threads("blockIdx.x", count) as block,
            self.threads("threadIdx.x", threads) as thread,
        ):
            self.thread, self.width = thread, threads
            yield block

    @contextmanager
    def each(self, count: Dim, threads: int = THREADS) -> Iterator[Dim]:
        """A launch with one thread for each of `range(count)`."""
        with self.blocks(dims.ceil_div(count, threads), threads) as block:
            number = block * threads + self.thread
            with self.when(expr.below(number, count)):
                yield self.hold_dim(number)

    @contextmanager
    def together(self, count: Dim) -> Iterator[Dim]:
        """Shares `range(count)` among the threads of the block, neighbours taking neighbours."""
        with self.loop(dims.ceil_div(count, self.width)) as turn:
            number = turn * self.width + self.thread
            with self.when(expr.below(number, count)):
                yield number

    def barrier(self) -> None:
        self.do(lambda: tirx.call_extern("void", "__syncthreads"))

    def block_reduce(self, reduction: Reduce) -> Expr:
        """A reduction that all threads of the block compute together, and all get."""
        kind, term, axes = reduction.kind, reduction.term, reduction.axes
        if is_long_sum(reduction, self.width):
            wide = Reduce("float64", "sum", expr.cast(term, "float64"), axes)
            return self.hold(expr.cast(self.block_reduce(wide), "float32"))
        total = self.variable(expr.identity(kind, reduction.dtype))
        with self.together(dims.product(extents(axes))) as number:
            at = dict(zip(axes, dims.unflatten(number, extents(axes)), strict=True))
            self.store(
                total,
                expr.combine(kind, total, self.resolved(substitute(term, at), self.serial_reduce)),
            )
        parts = self.scratch([self.width], reduction.dtype, "shared")
        self.store(parts[self.thread], total)
        half = self.width
        while half := half // 2:
            self.barrier()
            with self.when(expr.below(self.thread, half)):
                self.store(
                    parts[self.thread],
                    expr.combine(kind, parts[self.thread], parts[self.thread + half]),
                )
        self.barrier()
        return self.hold(parts[0])
