"""Puts a function's work in order, and decides which tensors share memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from convertkit.codegen.kernel import Kernel
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim, Symbol
from convertkit.ir.program import Check, Function, ordered, varying
from convertkit.ir.tensor import Constant, Input, Loop, Map, Result, Tensor, indices, offset


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    inputs: tuple[Tensor, ...]
    output: Tensor


@dataclass(frozen=True)
class Measure:
    symbol: Symbol
    source: Tensor


@dataclass(frozen=True)
class Repeat:
    loop: Loop
    body: list[Step]
    shared: tuple[Tensor, ...]  # what the body reads or writes of the block around it


Step: TypeAlias = "Launch | Measure | Repeat | tuple[Check, ...]"


def touched(step: Step) -> tuple[Tensor, ...]:
    if isinstance(step, Launch):
        return (*step.inputs, step.output)
    return (step.source,) if isinstance(step, Measure) else getattr(step, "shared", ())


def launches(steps: Iterable[Step]) -> Iterator[Launch]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from launches(step.body)
        elif isinstance(step, Launch):
            yield step


def _copy(source: Tensor, into: Tensor | None = None, row: tuple[Dim, ...] = ()) -> Tensor:
    axes = tuple(map(Axis, source.shape))
    load = expr.node("load", source.dtype, source, *indices(axes))
    op = Map(axes, load, place=(*row, *indices(axes)), into=into) if into else Map(axes, load)
    return Tensor((into or source).shape, source.dtype, op, source.name)


def _reshaped(tensor: Tensor) -> Tensor | None:
    """The tensor that holds the same elements in the same order, if this only copies one."""
    op = tensor.op
    if isinstance(op, Map) and op.place is None and op.body.op == "load":
        source: Tensor = op.body.args[0]
        if source.count == tensor.count and offset(op.body) == dims.flatten(
            indices(op.axes), tensor.shape
        ):
            return source
    return None


class Schedule:
    """`steps` name tensors by their storage, and `outputs` pairs each result with its own."""

    def __init__(self, function: Function) -> None:
        self._function = function
        tensors = function.tensors()
        self._varying = varying(tensors)
        self._measured = {s.source: s for t in tensors for s in t.symbols() if s.source}
        self._measured |= {s.source: s for c in function.checks for s in _symbols(c) if s.source}
        self._storage: dict[Tensor, Tensor] = {x: x for x in function.inputs}
        self._results: dict[Tensor, list[Tensor]] = {}
        self._checks = list(function.checks)
        self._known = {s for tensor in function.inputs for s in tensor.symbols()}
        self.steps: list[Step] = []
        self._check(self.steps)
        self._block(function.roots(), self.steps)
        self.outputs: list[tuple[Tensor, Tensor]] = []
        for output in function.outputs:
            held = self._storage[output]
            taken = [*function.inputs, *(storage for _, storage in self.outputs)]
            if held in taken or isinstance(held.op, Constant):  # a caller may write to its results
                self._add(held := _copy(output), self.steps, alias=False)
            self.outputs.append((output, held))

    def _check(self, steps: list[Step]) -> None:
        if due := tuple(check for check in self._checks if _symbols(check) <= self._known):
            steps.append(due)
            self._checks = [check for check in self._checks if check not in due]

    def _waiting(self, tensor: Tensor) -> list[Tensor]:
        """What to compute before a tensor. For a loop, that is all that does not change in it."""
        if tensor in self._storage:
            return []
        if not isinstance(loop := tensor.op, Loop):
            return tensor.operands()
        if loop.count == 1:  # a conditional: what it alone needs waits until it is chosen
            others = ordered(
                self._function.roots(),
                lambda x: list(loop.initial) if x is tensor else x.operands(),
            )
            shared = set(others)

        def outside(x: Tensor) -> bool:
            return x in shared if loop.count == 1 else loop.step not in self._varying[x]

        body = ordered([*loop.updates, *loop.emits], lambda x: [] if outside(x) else x.operands())
        sources = [symbol.source for symbol in tensor.symbols() if symbol.source]
        return [*sources, *loop.initial, *filter(outside, body)]

    def _block(self, roots: Iterable[Tensor], steps: list[Step]) -> None:
        for tensor in ordered(roots, self._waiting):
            if tensor not in self._storage:
                self._add(tensor, steps)

    def _add(self, tensor: Tensor, steps: list[Step], alias: bool = True) -> None:
        op = tensor.op
        if isinstance(op, Loop):
            self._storage[tensor] = tensor
            self._results[tensor] = self._loop(op, steps)
        elif isinstance(op, Result):
            self._storage[tensor] = self._results[op.loop][op.position]
        elif isinstance(op, Constant | Input):
            self._storage[tensor] = tensor
        elif alias and (source := _reshaped(tensor)):
            self._storage[tensor] = self._storage[source]
        else:
            into = getattr(op, "into", None)
            held = self._storage[tensor] = self._storage.get(into, into) if into else tensor
            kernel = Kernel(tensor)
            steps.append(Launch(kernel, tuple(self._storage[x] for x in kernel.reads), held))
        if symbol := self._measured.get(tensor):
            steps.append(Measure(symbol, self._storage[tensor]))
            self._known.add(symbol)
            self._check(steps)

    def _loop(self, loop: Loop, steps: list[Step]) -> list[Tensor]:
        stacks = []
        for emit in loop.emits:
            axes = tuple(map(Axis, (loop.count, *emit.shape)))
            stacks.append(
                Tensor((loop.count, *emit.shape), emit.dtype, Map(axes, expr.const(0, emit.dtype)))
            )
            self._add(stacks[-1], steps)
        for state, start in zip(loop.states, loop.initial, strict=True):
            self._storage[state] = state
            self._add(_copy(start, state), steps)

        outer, known = dict(self._storage), set(self._known)
        body: list[Step] = []
        self._block([*loop.emits, *loop.updates], body)
        for emit, stack in zip(loop.emits, stacks, strict=True):
            self._add(_copy(emit, stack, (loop.step.dim,)), body)
        changed = {s: x for s, x in zip(loop.states, loop.updates, strict=True) if x is not s}
        for state, update in changed.items():  # states may trade places, so read before writing
            if self._storage[update] in loop.states:
                changed[state] = _copy(update)
                self._add(changed[state], body, alias=False)
        for state, update in changed.items():
            self._add(_copy(update, state), body)
        used = (
            x for step in body for x in touched(step) if x in outer or isinstance(x.op, Constant)
        )
        steps.append(Repeat(loop, body, tuple(dict.fromkeys([*loop.states, *used]))))
        self._storage, self._known = outer, known
        return [*stacks, *loop.states]


def _symbols(check: Check) -> set[Symbol]:
    return {atom for atom in dims.free(check.slack) if isinstance(atom, Symbol)}


@dataclass(eq=False)
class Slot:
    """One allocation, which tensors use in turn."""

    dtype: str
    size: Dim
    symbols: frozenset[object] = field(default_factory=frozenset)


def plan(
    steps: list[Step], given: Iterable[Tensor], results: Iterable[Tensor]
) -> dict[Tensor, Slot]:
    """A slot for each tensor that the steps create. Results get one of their own."""
    outside, results = set(given), set(results)
    last = {tensor: number for number, step in enumerate(steps) for tensor in touched(step)}
    slots: dict[Tensor, Slot] = {}
    idle: list[Slot] = []
    for number, step in enumerate(steps):
        if isinstance(step, Launch) and step.output not in outside and step.output not in slots:
            slots[step.output] = _take([] if step.output in results else idle, step.output)
        for tensor in dict.fromkeys(touched(step)):
            if last[tensor] == number and tensor in slots and tensor not in results:
                idle.append(slots[tensor])
    return slots


def _take(idle: list[Slot], tensor: Tensor) -> Slot:
    """The most recently freed slot of the right size, which is the likeliest to be in cache."""
    need = tensor.count
    alike = [x for x in reversed(idle) if x.dtype == tensor.dtype and x.symbols == dims.free(need)]
    exact = (slot for slot in alike if slot.size == need)
    larger = (slot for slot in alike if dims.nonnegative(slot.size - need))
    smaller = (slot for slot in alike if dims.nonnegative(need - slot.size))
    slot = next(exact, None) or next(larger, None) or next(smaller, None)
    if slot is None:
        return Slot(tensor.dtype, need, dims.free(need))
    idle.remove(slot)
    slot.size = dims.maximum(slot.size, need)
    return slot
