"""A fused loop: one parallel region, with the loop over time inside it.

Each thread owns the same hidden units in every step, so its share of the weights stays in its own
cache. `recurrent_stages.py` decides the shares and the barriers, and `recurrent_products.py` has
the tiles.

All memory is allocated once, before the threads start. A state has two buffers: a step reads one
and writes the other, so one barrier at its end is enough. A private tensor has a buffer for each
thread, and any other has one that all threads share.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from convertkit.backends.cpu.barrier import Barrier
from convertkit.backends.cpu.recurrent_products import UNIT, Product, Share
from convertkit.backends.cpu.recurrent_stages import Stage, Step
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import split_axes
from convertkit.codegen.kernel import LoopKernel
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Branch, Dot, Expr, Load, Positive
from convertkit.ir.rewrite import Rewriter, find, substitute
from convertkit.ir.tensor import Tensor, extents, flat, indices, offset

_CACHED_WEIGHTS = 2**21  # bytes that the L2 caches of two cores hold
_ALIGNMENT = 64  # elements; a whole number of cache lines in any dtype
_MOST_CUTS = 4


def fused_loop(b: CpuBuilder) -> Match | None:
    """A loop that `passes/loop_fusion.py` has marked."""
    kernel = b.kernel
    if not isinstance(kernel, LoopKernel):
        return None
    step = Step(kernel)
    matrices = {dot.weights for _, dot in step.products()}
    size = sum(x.count * np.dtype(x.dtype).itemsize for x in matrices)
    rows = b.microkernel.rows
    knobs: Knobs = {
        # The least work of a step that is worth a thread, in words times rows. The default is
        # about the cost of a barrier.
        "thread_work": [2**14, 2**12, 2**16, 2**18],
        "prefetch": [0, 8, 24] if dims.nonnegative(_CACHED_WEIGHTS - size) else [8, 0, 24],  # words
        "rows": list(dict.fromkeys([rows, min(rows, 4), 2])),
        "unroll": [2, 1],
    }
    return Match(b, lambda choices: _Writer(b, kernel, step, choices).write(), knobs)


@dataclass(frozen=True)
class _Buffers:
    """Several copies of one tensor, `stride` elements apart."""

    memory: Tensor
    stride: Dim

    def at(self, copy: Dim, load: Load) -> Load:
        return flat(self.memory, copy * self.stride + offset(load))


def _cuts(columns: Axis, body: Expr) -> list[Dim]:
    """Cuts a row where a branch's condition changes. Gives the edges, with the row's two ends.

    Concatenated and padded rows can then be vectorised between the edges.
    """
    found = set()
    for test in (x.condition for x in find(Branch, body)):
        if isinstance(test, Positive) and isinstance(edge := test.dim + columns.dim, int):
            found.add(edge)
    inside = sorted(x for x in found if x > 0 and dims.nonnegative(columns.extent - x))
    return [0, *(inside if len(inside) <= _MOST_CUTS else ()), columns.extent]


class _Writer:
    def __init__(self, b: CpuBuilder, kernel: LoopKernel, step: Step, choices: Choices) -> None:
        self.b, self.kernel, self.loop = b, kernel, kernel.loop
        self.step, self.choices = step, choices
        self.threads = self._thread_count()
        self.states = [self._allocate(state, 2) for state in self.loop.states]
        self.temporaries = {
            stage: self._allocate(stage.tensor, self.threads if stage.period is None else 1)
            for stage in step.stages
            if stage.tensor not in (*step.updates, *step.emits)
        }
        self.products = {
            stage: Product(b, stage.op, dot, stage.period, self.threads)
            for stage, dot in step.products()
            if stage.period is not None
        }
        self.barrier = Barrier(b, self.threads)

    def _thread_count(self) -> Dim:
        periods = [dims.interval(stage.period or 0)[1] for stage, _ in self.step.products()]
        shares = -(-max(periods) // UNIT)
        useful = dims.clamp(self.step.work() // self.choices["thread_work"], 1, shares)
        return 1 if useful == 1 else self.b.hold_dim(dims.minimum(useful, self.b.pool_size()))

    def _allocate(self, tensor: Tensor, copies: Dim) -> _Buffers:
        stride = self.b.hold_dim(dims.ceil_div(tensor.count, _ALIGNMENT) * _ALIGNMENT)
        return _Buffers(self.b.scratch([copies * stride], tensor.dtype), stride)

    def write(self) -> None:
        b, loop = self.b, self.loop
        for buffers, start in zip(self.states, loop.initial, strict=True):
            element = Axis(start.count)
            b.assign(element, flat(buffers.memory, element.dim), flat(start, element.dim))
        with (
            b.loop(self.threads, parallel=True) as thread,
            self.barrier.linked(),
            b.linking(b.microkernel.llvm_functions),
        ):
            periods = dict.fromkeys(x.period for x in self.step.stages if x.period is not None)
            shares = {period: self._share(period, thread) for period in periods}
            with b.loop(loop.count) as time:
                self._one_step(time, thread, shares)
        last = b.hold_dim(loop.count % 2)
        for buffers, final in zip(self.states, self.kernel.finals, strict=True):
            element = Axis(final.count)
            source = flat(buffers.memory, last * buffers.stride + element.dim)
            b.assign(element, flat(final, element.dim), source)

    def _share(self, period: Dim, thread: Dim) -> Share:
        units = dims.ceil_div(period, UNIT)
        start, stop = (self.b.hold_dim(units * n // self.threads) for n in (thread, thread + 1))
        count = dims.maximum(dims.minimum(stop * UNIT, period) - start * UNIT, 0)
        return Share(thread, start * UNIT, self.b.hold_dim(count))

    def _placement(self, time: Dim, odd: Dim, thread: Dim) -> Rewriter:
        """Turns loads of the loop's own tensors into loads of the memory that holds them now."""
        places: dict[Tensor, tuple[_Buffers, Dim]] = {}
        for state, update, pair in zip(
            self.loop.states, self.step.updates, self.states, strict=True
        ):
            places[state], places[update] = (pair, odd), (pair, 1 - odd)
        for emit, stack in zip(self.step.emits, self.kernel.stacks, strict=True):
            places[emit] = _Buffers(stack, emit.count), time
        for stage, buffers in self.temporaries.items():
            places[stage.tensor] = buffers, thread if stage.period is None else 0

        def rule(x: Expr) -> Expr:
            if isinstance(x, Load) and x.tensor in places:
                buffers, copy = places[x.tensor]
                return buffers.at(copy, x)
            return x

        return Rewriter({self.loop.step: time}, rule)

    def _one_step(self, time: Dim, thread: Dim, shares: dict[Dim, Share]) -> None:
        b = self.b
        odd = b.hold_dim(time % 2)
        placed = self._placement(time, odd, thread)
        for stage in self.step.stages:
            if stage.waits:
                self.barrier.wait(thread)
            body = placed(stage.op.body)
            target = placed(stage.tensor.load(indices(stage.op.axes)))
            whole = Share(thread, 0, stage.columns.extent)
            share = whole if stage.period is None else shares[stage.period]
            with b.when(expr.below(0, share.count)):
                if stage.dot is None:
                    self._map(stage, body, target, share)
                else:
                    (dot,) = find(Dot, body)
                    self.products[stage].write(dot, body, target, share, odd, self.choices)
        self.barrier.wait(thread)

    def _map(self, stage: Stage, body: Expr, target: Expr, share: Share) -> None:
        b, rows, columns = self.b, stage.op.axes[:-1], stage.columns
        period = columns.extent if stage.period is None else stage.period
        gates = 1 if period == columns.extent else columns.extent // period
        with b.loops(extents(rows)) as row:
            at = dict(zip(rows, row, strict=True))
            body, target = substitute(body, at), substitute(target, at)
            if columns in split_axes(stage.op)[0]:
                write = functools.partial(self._one_by_one, columns, body, target)
            else:
                body = b.resolved(body, b.reduce)
                write = functools.partial(self._in_vectors, columns, body, target)
            with b.loop(gates) as gate:
                write(gate * period + share.start, share.count)

    def _one_by_one(self, columns: Axis, body: Expr, target: Expr, start: Dim, count: Dim) -> None:
        b = self.b
        with b.loop(count) as n:
            at = {columns: start + n}
            b.store(substitute(target, at), b.resolved(substitute(body, at), b.reduce))

    def _in_vectors(self, columns: Axis, body: Expr, target: Expr, start: Dim, count: Dim) -> None:
        b, cuts = self.b, _cuts(columns, body)
        if len(cuts) == 2:
            b.assign(columns, target, body, start, count)
            return
        for left, right in pairwise(cuts):
            part = Axis(right - left)
            at = {columns: left + part.dim}
            first, stop = (dims.clamp(x - left, 0, part.extent) for x in (start, start + count))
            length = b.hold_dim(dims.maximum(stop - first, 0))
            b.assign(part, substitute(target, at), substitute(body, at), b.hold_dim(first), length)
