"""Blocks, warps, threads and barriers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
from tvm import tirx

from convertkit.backends.cuda.card import Architectures
from convertkit.backends.cuda.functions import with_saturating_casts
from convertkit.codegen.builder import Builder, is_long_sum
from convertkit.codegen.emit import Emitter
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.tir import Tir, sequence
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, DataIndex, Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Intrinsic, Load, Reduce, ReduceKind
from convertkit.ir.rewrite import find, replace, substitute, walk
from convertkit.ir.tensor import extents

THREADS = 128
WARP = 32
_ALL_LANES = 0xFFFFFFFF
_MOST_PREFETCHED = 2**15  # bytes of one vector
_TERMS_AT_ONCE = 8  # of a long reduction, that a thread loads before it uses any


def promoted(dtype: str) -> str:
    """The type, of 32 bits or more, in which a device function takes a value."""
    if dtype == "float16":
        return "float32"
    return dtype if dtype.endswith(("32", "64")) else "int32"


def upper_bound(count: Dim) -> Dim:
    """The most that a count can be, for host code, which cannot read the device's memory.

    With skipped padding, a kernel's number of rows is data. `count` must not fall as that grows.
    """
    largest: dict[Expr, Expr] = {
        x.value: expr.const(x.interval[1], x.value.dtype)
        for x in walk(count)
        if isinstance(x, DataIndex) and isinstance(x.value, Load)
    }
    return replace(count, largest) if largest else count


class GpuBuilder(Builder):
    def __init__(self, kernel: Kernel, architectures: Architectures) -> None:
        super().__init__(kernel, on_gpu=True)
        self.architectures, self.prepare = architectures, with_saturating_casts
        self.thread: Dim = 0
        self.width = THREADS
        self._on_device = False

    @contextmanager
    def threads(self, tag: str, extent: Dim) -> Iterator[Dim]:
        outer = self._on_device
        with super().threads(tag, extent) as index:
            self._on_device = True
            yield index
        self._on_device = outer

    def _tir(self, value: Dim | Expr, lane: Axis | None = None) -> Tir:
        if not self._on_device:
            loads = [x for x in find(Load, value) if x.tensor in self.kernel.reads]
            assert not loads, f"host code reads {loads[0]} from the device; use upper_bound"
        return super()._tir(value, lane)

    def first_of(self, sides: Iterable[tuple[Expr, Callable[[], None]]]) -> None:
        """Writes the first side whose condition holds, or else the last."""
        (condition, write), *others = sides
        if others:
            self.either(condition, write, lambda: self.first_of(others))
        else:
            write()

    @contextmanager
    def early_blocks(
        self, grid: Dim, threads: int, resident: int = 0, dynamic_bytes: int = 0
    ) -> Iterator[Dim]:
        """One launch, which may start while the previous kernel runs. CUDA refuses an empty grid.

        Every thread must call `wait_for_previous` before it touches anything but weights. With
        `resident`, ptxas may take all the registers that let so many blocks share a multiprocessor.
        Otherwise it spills to fit in more.
        """
        attributes = {
            "tirx.launch_bounds_min_blocks_per_sm": resident,
            "tirx.dyn_smem_bytes": dynamic_bytes,
        }
        with (
            self.when(expr.below(0, grid)),
            self.threads("blockIdx.x", grid) as block,
            self.threads("threadIdx.x", threads) as thread,
        ):
            self.thread, self.width = thread, threads
            with self.emit.block() as statements:
                self._call("convertkit::let_next_start")
                self._prefetch_vectors(block)
                yield block
            body = sequence(statements)
            for key, value in attributes.items():
                body = tirx.AttrStmt(0, key, tirx.IntImm("int32", value), body) if value else body
            self.emit.statements.append(body)

    def _prefetch_vectors(self, block: Dim) -> None:
        """Biases and scales would otherwise come from main memory just when they are needed."""
        for tensor in self.kernel.reads:
            if tensor.ndim == 1 and isinstance(tensor.count, int):
                size = tensor.count * np.dtype(tensor.dtype).itemsize // 16 * 16
                if 0 < size <= _MOST_PREFETCHED:
                    with self.when(expr.below(block + self.thread, 1)):
                        self._call("convertkit::prefetch_to_l2", tensor.load([0]), size)

    def _call(self, function: str, *args: Expr | Dim) -> None:
        self.do(partial(tirx.call_extern, "void", function), *args)

    def wait_for_previous(self) -> None:
        self._call("convertkit::wait_for_previous")

    @contextmanager
    def blocks(self, count: Dim, threads: int = THREADS, resident: int = 0) -> Iterator[Dim]:
        """One launch, whose body runs after the previous kernel has ended.

        If only the device knows `count`, the grid is its upper bound, and spare blocks do nothing.
        """
        grid = upper_bound(count)
        with self.early_blocks(grid, threads, resident) as block:
            self.wait_for_previous()
            with nullcontext() if grid == count else self.when(expr.below(block, count)):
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
        self._call("__syncthreads")

    def device_call(self, dtype: str, name: str, *args: Expr | Dim) -> Expr:
        """Calls a device function here, once, for its result. A load is passed as its address."""

        def write(emit: Emitter, *operands: Expr | Dim) -> Tir:
            return tirx.call_extern(dtype, name, *(_argument(emit, x) for x in operands))

        return self.hold(Intrinsic(dtype, write, args))

    def _shuffle(self, name: str, value: Expr, lanes: int) -> Expr:
        sent = self.hold(expr.cast(value, promoted(value.dtype)))
        mask, operand = expr.const(_ALL_LANES, "uint32"), expr.const(lanes, "int32")
        return expr.cast(self.device_call(sent.dtype, name, mask, sent, operand), value.dtype)

    def _warp_reduce(self, kind: ReduceKind, value: Expr) -> Expr:
        """Lane 0 gets the reduction of the warp's values."""
        for distance in (16, 8, 4, 2, 1):
            other = self._shuffle("__shfl_down_sync", value, distance)
            value = self.hold(expr.combine(kind, value, other))
        return value

    def block_reduce(self, reduction: Reduce) -> Expr:
        """A reduction that all threads of the block compute together, and all get.

        The block must be of whole warps. In a loop, a barrier must come before the next turn.
        """
        assert self.width % WARP == 0, self.width
        kind, term, axes = reduction.kind, reduction.term, reduction.axes
        if is_long_sum(reduction, self.width):
            wide = Reduce("float64", "sum", expr.cast(term, "float64"), axes)
            return self.hold(expr.cast(self.block_reduce(wide), "float32"))
        total = self.variable(expr.identity(kind, reduction.dtype))
        count = dims.product(extents(axes))

        def term_at(number: Dim) -> Expr:
            at = dict(zip(axes, dims.unflatten(number, extents(axes)), strict=True))
            return self.resolved(substitute(term, at), self.serial_reduce)

        # Whole batches have no test between their loads, so that those overlap.
        batch = self.width * _TERMS_AT_ONCE
        batches = count // batch if isinstance(count, int) and not term.reduces else 0
        if batches:
            with self.loop(batches) as n:
                numbers = (n * batch + x + self.thread for x in range(0, batch, self.width))
                terms = [self.hold(term_at(number)) for number in numbers]
                self.store(total, expr.combine(kind, total, _pairwise(kind, terms)))
        with self.together(count - batches * batch) as number:
            self.store(total, expr.combine(kind, total, term_at(batches * batch + number)))
        return self.across_threads(kind, total)

    def across_threads(self, kind: ReduceKind, value: Expr) -> Expr:
        """The reduction of one value from each thread of the block, which all get."""
        of_warp = self._warp_reduce(kind, self.hold(value))
        if self.width == WARP:
            return self.hold(self._shuffle("__shfl_sync", of_warp, 0))
        warps = self.width // WARP
        parts = self.scratch([warps], value.dtype, "shared")
        with self.when(expr.below(self.thread % WARP, 1)):
            self.store(parts[self.thread // WARP], of_warp)
        self.barrier()
        return self.hold(_pairwise(kind, [parts[warp] for warp in range(warps)]))


def _argument(emit: Emitter, x: Expr | Dim) -> Tir:
    if isinstance(x, Load):
        return emit.address(x)
    return emit.value(x) if isinstance(x, Expr) else emit.dim(x)


def _pairwise(kind: ReduceKind, values: list[Expr]) -> Expr:
    if not (half := len(values) // 2):
        return values[0]
    return expr.combine(kind, _pairwise(kind, values[:half]), _pairwise(kind, values[half:]))
