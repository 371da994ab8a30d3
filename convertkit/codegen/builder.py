"""Loops, scratch memory and stores: the statements that kernels are written in."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import tvm
from tvm import tirx

from convertkit.codegen.emit import Emitter
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.tir import Tir, int64, sequence
from convertkit.ir import dims, expr
from convertkit.ir.dims import Atom, Axis, Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Const, Held, Load, Reduce
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Input, Map, Tensor, extents, indices, offset

FINISHED = "convertkit.finished"  # marks a kernel that needs none of TVM's simplification
_LONG_SUM, _SUM_BLOCK = 8192, 1024  # terms


class Builder:
    """Collects the statements of one kernel, and makes its TIR function."""

    def __init__(self, kernel: Kernel, on_gpu: bool = False) -> None:
        self.kernel, self.output = kernel, kernel.tensor
        self.emit, self.threaded = Emitter(on_gpu), False
        self.prepare: Callable[[Expr], Expr] = lambda x: x  # last rewrite before emitting
        for tensor in (*kernel.reads, *kernel.writes):
            length = tirx.Var("length", "int64")
            self.emit.buffers[tensor] = tirx.decl_buffer(
                (length,), tensor.dtype, "array", layout=None
            )
        for symbol in kernel.symbols:
            self.emit.variables[symbol] = tirx.Var("size", "int64")

    def finish(self, sizes_as_arrays: bool = False) -> Tir:
        """The TIR function. MetaSchedule passes only arrays, so `sizes_as_arrays` gives each size
        as the length of a dummy array.
        """
        arrays = [self.emit.buffers[x] for x in (*self.kernel.reads, *self.kernel.writes)]
        sizes = [self.emit.variables[symbol] for symbol in self.kernel.symbols]
        if sizes_as_arrays:
            sizes = [tirx.decl_buffer((size,), "int8", "dummy", layout=None) for size in sizes]
        function = tirx.PrimFunc([*arrays, *sizes], sequence(self.emit.statements))
        return function.with_attr("tirx.noalias", True).with_attr(FINISHED, True)

    @contextmanager
    def _wrapped(self, wrap: Callable[[Tir], Tir]) -> Iterator[None]:
        with self.emit.block() as body:
            yield
        self.emit.statements.append(wrap(sequence(body)))

    def _tir(self, value: Dim | Expr, lane: Axis | None = None) -> Tir:
        with self.emit.statement(lane):
            if isinstance(value, Expr):
                return self.emit.value(self.prepare(value))
            return self.emit.named(self.emit.dim(value))

    @contextmanager
    def loop(self, extent: Dim, parallel: bool = False) -> Iterator[Dim]:
        if extent == 1:
            with self._wrapped(lambda body: body):
                yield 0
            return
        axis, count = Axis(extent), self._tir(extent)
        variable = self.emit.variables[axis] = tirx.Var("i", "int64")
        self.threaded |= parallel
        kind = tirx.ForKind.PARALLEL if parallel else tirx.ForKind.SERIAL
        with self._wrapped(lambda body: tirx.For(variable, int64(0), count, kind, body)):
            yield axis.dim

    @contextmanager
    def loops(self, shape: Sequence[Dim]) -> Iterator[Shape]:
        with ExitStack() as stack:
            yield tuple(stack.enter_context(self.loop(extent)) for extent in shape)

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        test = self._tir(condition)
        with self._wrapped(lambda body: tirx.IfThenElse(test, body, None)):
            yield

    def either(
        self, condition: Expr, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        if isinstance(condition, Const):
            (then if condition.value else otherwise)()
            return
        for test, side in ((condition := self.hold(condition), then), (~condition, otherwise)):
            with self.when(test):
                side()

    @contextmanager
    def repeating(self, condition: Expr) -> Iterator[None]:
        """A while loop. The condition reads scratch memory that the body changes."""
        going = self.variable(expr.cast(condition, "int32"))
        test = tirx.NE(
            tirx.BufferLoad(self.emit.buffers[going.tensor], [int64(0)]), tirx.IntImm("int32", 0)
        )
        with self._wrapped(lambda body: tirx.While(test, body)):
            yield
            self.store(going, expr.cast(condition, "int32"))

    @contextmanager
    def threads(self, tag: str, extent: Dim) -> Iterator[Dim]:
        """One of CUDA's block or thread indices."""
        axis, variable = Axis(extent), tirx.Var(tag, "int32")
        count = (
            tirx.IntImm("int32", extent)
            if isinstance(extent, int)
            else tirx.Cast("int32", self._tir(extent))
        )
        index = tirx.IterVar(tvm.ir.Range(0, count), variable, tirx.IterVar.ThreadIndex, tag)
        self.emit.variables[axis] = tirx.Cast("int64", variable)
        with self._wrapped(lambda body: tirx.AttrStmt(index, "thread_extent", count, body)):
            yield axis.index

    def scratch(self, shape: Sequence[Dim], dtype: str = "float32", scope: str = "local") -> Tensor:
        """A temporary array. On a CPU, a large or symbolic one is in TVM's per-thread pool."""
        tensor = Tensor(shape, dtype, Input())
        size = dims.maximum(tensor.count, 1)
        if not self.emit.on_gpu and not (isinstance(size, int) and size <= 4096):
            scope = "global"
        self.emit.buffers[tensor] = self.emit.allocate(self._tir(size), dtype, scope)
        return tensor

    def variable(self, value: Expr, lane: Axis | None = None) -> Load:
        """A mutable local variable, initialised to `value`. Assign to it with `store`."""
        cell = self.scratch([lane.extent if lane else 1], value.dtype).load(
            [lane.dim if lane else 0]
        )
        self.store(cell, value, lane)
        return cell

    def hold(self, value: Expr, lane: Axis | None = None) -> Expr:
        """Binds `value` to a local here, so that later uses do not compute it again."""
        if isinstance(value, Const | Held):
            return value
        token = object()
        self.emit.variables[token] = self._tir(value, lane)
        return Held(value.dtype, token, lane.dim if lane and lane in value.free else None)

    def hold_dim(self, value: Dim) -> Dim:
        """Like `hold`, for a dim. Only its bounds stay known, and not its alignment."""
        if isinstance(value, int):
            return value
        lo, hi = dims.interval(value)
        atom = Atom(0 if lo < 0 and dims.nonnegative(value) else lo, hi)
        self.emit.variables[atom] = self._tir(value)
        return atom.dim

    def store(self, target: Expr, value: Expr, lane: Axis | None = None) -> None:
        """Stores `value` at the element that the load `target` names."""
        assert isinstance(target, Load), target
        buffer = self.emit.buffers[target.tensor]
        if lane and dims.stride(offset(target), lane) != 1:
            value = self.hold(value, lane)
            for n in range(dims.interval(lane.extent)[0]):
                self.store(substitute(target, {lane: n}), substitute(value, {lane: n}))
            return
        with self.emit.statement(lane):
            data = self.emit.spread(self.prepare(value), lane is not None)
            where = self.emit.ramp(offset(target)) if lane else self.emit.dim(offset(target))
            self.emit.statements.append(tirx.BufferStore(buffer, data, [where]))

    def result(self, at: Sequence[Dim]) -> Load:
        """The element of the output at these indices, to `store` to."""
        return Load(self.output.dtype, self.output, tuple(at))

    def target(self, op: Map) -> Load:
        """Where a map stores, in terms of its axes."""
        return self.result(indices(op.axes) if op.place is None else op.place)

    def do(self, call: Callable[..., Tir], *args: Expr | Dim) -> None:
        """Emits `call(*args)` for its side effects. A load is passed as its address."""

        def convert(arg: Expr | Dim) -> Tir:
            if not isinstance(arg, Load):
                return self._tir(arg)
            with self.emit.statement():
                return self.emit.address(arg)

        self.emit.statements.append(tirx.Evaluate(call(*map(convert, args))))

    def resolved(self, body: Expr, compute: Callable[[Reduce], Expr]) -> Expr:
        """Emits each reduction in `body` with `compute`, and substitutes the results.

        An inner reduction is hoisted out of an outer one if it does not depend on its axes.
        """
        while body.reduces:
            ready = [x for x in find(Reduce, body) if x.free <= self.emit.variables.keys()]
            first = min(ready, key=lambda reduction: reduction.size)
            body = replace(body, {first: compute(first)})
        return body

    def in_blocks(
        self,
        sums: Sequence[Reduce],
        compute: Callable[[list[Reduce]], list[Expr]],
        lane: Axis | None = None,
    ) -> list[Expr]:
        """Blocked summation of long sums over the same axes.

        `compute` sums one block in float32, and the blocks are accumulated in float64.
        """
        first, *others = sums[0].axes
        step = max(_SUM_BLOCK // max(_most_terms(others), 1), 1)
        totals = [self.variable(expr.const(0, "float64"), lane) for _ in sums]
        with self.loop(dims.ceil_div(first.extent, step)) as block:
            left = dims.clamp(first.extent - block * step, 0, step)
            within = Axis(self.hold_dim(left) if step > 1 else 1)
            axes = tuple(axis for axis in (within, *others) if axis.extent != 1)
            terms = (substitute(x.term, {first: block * step + within.index}) for x in sums)
            parts = compute([Reduce("float32", "sum", term, axes) for term in terms])
            for total, part in zip(totals, parts, strict=True):
                self.store(total, total + expr.cast(part, "float64"), lane)
        return [self.hold(expr.cast(total, "float32"), lane) for total in totals]

    def serial_reduce(self, reduction: Reduce) -> Expr:
        if is_long_sum(reduction):
            (total,) = self.in_blocks([reduction], lambda parts: [*map(self.serial_reduce, parts)])
            return total
        kind, axes = reduction.kind, reduction.axes
        total = self.variable(expr.identity(kind, reduction.dtype))
        with self.loops(extents(axes)) as at:
            term = substitute(reduction.term, dict(zip(axes, at, strict=True)))
            self.store(total, expr.combine(kind, total, self.resolved(term, self.serial_reduce)))
        return self.hold(total)


def _most_terms(axes: Sequence[Axis]) -> int:
    return math.prod(dims.interval(axis.extent)[1] for axis in axes)


def is_long_sum(reduction: Reduce, accumulators: int = 1) -> bool:
    """Whether float32 accumulators could drift from MXNet's sums, which are compensated."""
    long = _most_terms(reduction.axes) > _LONG_SUM * accumulators
    return reduction.kind == "sum" and reduction.dtype == "float32" and long


def split_axes(op: Map) -> tuple[list[Axis], list[Axis]]:
    """A map's axes in two lists: those that some reduction depends on, and the others."""
    used = {atom for reduction in find(Reduce, op.body) for atom in reduction.free}
    moving = [axis for axis in op.axes if axis.extent != 1]
    return [axis for axis in moving if axis in used], [axis for axis in moving if axis not in used]


def assigned(axes: Sequence[Axis], flat: Dim) -> dict[Axis, Dim]:
    """The index on each axis, for the row-major position `flat`."""
    return dict(zip(axes, dims.unflatten(flat, tuple(axis.extent for axis in axes)), strict=True))
