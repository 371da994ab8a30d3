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

    def block_fold(self, fold: Expr) -> Expr:
        """A fold that all threads of the block compute together, and all get."""
        kind, term, *axes = fold.args
        if is_long_sum(fold, self.width):
            wide = expr.fold("sum", expr.cast(term, "float64"), *axes)
            return self.hold(expr.cast(self.block_fold(wide), "float32"))
        total = self.variable(expr.identity(kind, fold.dtype))
        with self.together(dims.product(extents(axes))) as number:
            at = dict(zip(axes, dims.unflatten(number, extents(axes)), strict=True))
            self.store(
                total,
                expr.combine(kind, total, self.resolved(substitute(term, at), self.serial_fold)),
            )
        parts = self.scratch([self.width], fold.dtype, "shared")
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
