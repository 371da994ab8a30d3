"""Puts a function's work in order, as steps: launches, loops, choices and checks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from convertkit.codegen.kernel import Kernel, LoopKernel
from convertkit.ir import expr
from convertkit.ir.dims import Axis, Dim, Symbol
from convertkit.ir.nodes import Load
from convertkit.ir.program import Check, Function
from convertkit.ir.regions import Regions
from convertkit.ir.tensor import (
    Constant,
    If,
    Input,
    Loop,
    Map,
    MultiMap,
    Result,
    Tensor,
    indices,
    reshape_source,
)


@dataclass(frozen=True)
class Launch:
    """One call of a kernel."""

    kernel: Kernel
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True)
class Measure:
    """Reads a data-dependent size back to the host."""

    symbol: Symbol
    source: Tensor


@dataclass(frozen=True)
class Repeat:
    """Runs the steps of a loop's body once for each iteration."""

    loop: Loop
    body: list[Step]
    shared: tuple[Tensor, ...]  # what the body reads or writes of the block around it


@dataclass(frozen=True)
class Choose:
    """Runs one side. Each ends by writing the same `results`."""

    condition: Tensor
    then: list[Step]
    otherwise: list[Step]
    results: tuple[Tensor, ...]
    shared: tuple[Tensor, ...]  # what the sides read of the block around them


@dataclass(frozen=True)
class Require:
    """Raises unless the sizes pass these checks."""

    checks: tuple[Check, ...]


Step: TypeAlias = Launch | Measure | Repeat | Choose | Require


def touched(step: Step) -> tuple[Tensor, ...]:
    """The tensors that the step reads or writes."""
    match step:
        case Launch():
            return (*step.inputs, *step.outputs)
        case Measure():
            return (step.source,)
        case Repeat():
            return step.shared
        case Choose():
            return (step.condition, *step.shared, *step.results)
    return ()


def written(step: Step) -> tuple[Tensor, ...]:
    """The tensors that the step writes, which must be allocated before it runs."""
    if isinstance(step, Launch):
        return step.outputs
    return step.results if isinstance(step, Choose) else ()


def launches(steps: Iterable[Step]) -> Iterator[Launch]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from launches(step.body)
        elif isinstance(step, Choose):
            yield from launches([*step.then, *step.otherwise])
        elif isinstance(step, Launch):
            yield step


def _copy(source: Tensor, into: Tensor | None = None, row: tuple[Dim, ...] = ()) -> Tensor:
    axes = tuple(map(Axis, source.shape))
    load = Load(source.dtype, source, indices(axes))
    op = Map(axes, load, place=(*row, *indices(axes)), into=into) if into else Map(axes, load)
    return Tensor((into or source).shape, source.dtype, op, source.name)


class Schedule:
    """The `steps` of one function, and its `outputs`, each paired with its storage.

    A tensor's storage is the tensor whose memory it shares: itself, the source of a reshape, or
    what it updates in place. Steps name only storage.
    """

    def __init__(self, function: Function) -> None:
        self._regions, self._measured = Regions(function), function.measured()
        self._storage: dict[Tensor, Tensor] = {x: x for x in function.inputs}
        self._results: dict[Tensor, list[Tensor]] = {}
        self._checks = list(function.checks)
        self._known = {s for tensor in function.inputs for s in tensor.symbols()}
        self.steps: list[Step] = []
        self._check(self.steps)
        self._block(function.roots(), self.steps)
        self.outputs: list[tuple[Tensor, Tensor]] = []
        taken = set(function.inputs)
        for output in function.outputs:
            held = self._storage[output]
            if held in taken or isinstance(held.op, Constant):  # a caller may write to its results
                self._add(held := _copy(output), self.steps, alias=False)
            taken.add(held)
            self.outputs.append((output, held))

    def _check(self, steps: list[Step]) -> None:
        """Adds the checks whose sizes are now known."""
        if due := tuple(check for check in self._checks if check.symbols() <= self._known):
            steps.append(Require(due))
            self._checks = [check for check in self._checks if not check.symbols() <= self._known]

    def _block(self, results: Iterable[Tensor], steps: list[Step]) -> None:
        for tensor in self._regions.block(results, self._storage):
            self._add(tensor, steps)

    @contextmanager
    def _scope(self) -> Iterator[list[Step]]:
        """Gives the steps of a nested block. What they compute is forgotten at its end."""
        count, known = len(self._storage), set(self._known)
        yield []
        while len(self._storage) > count:
            self._storage.popitem()
        self._known = known

    def _from_outside(self, steps: Iterable[Step]) -> list[Tensor]:
        """The enclosing block's tensors that a nested one uses. Call it after `_scope` ends."""
        used = dict.fromkeys(x for step in steps for x in touched(step))
        return [x for x in used if x in self._storage or isinstance(x.op, Constant)]

    def _add(self, tensor: Tensor, steps: list[Step], alias: bool = True) -> None:
        op = tensor.op
        if isinstance(op, Loop):
            self._storage[tensor] = tensor
            self._results[tensor] = (
                self._fused_loop(op, tensor.name, steps) if op.fused else self._loop(op, steps)
            )
        elif isinstance(op, If):
            self._storage[tensor] = tensor
            self._results[tensor] = self._conditional(op, steps)
        elif isinstance(op, MultiMap):
            self._storage[tensor] = tensor
            self._results[tensor] = [self._destination(result) for result in op.results]
            steps.append(self._launch(Kernel(tensor), *self._results[tensor]))
        elif isinstance(op, Result):
            self._storage[tensor] = self._results[op.owner][op.position]
        elif isinstance(op, Constant | Input):
            self._storage[tensor] = tensor
        elif alias and (source := reshape_source(tensor)):
            self._storage[tensor] = self._storage[source]
        else:
            held, kernel = self._destination(tensor), Kernel(tensor)
            _, *self._results[tensor] = kernel.writes
            steps.append(self._launch(kernel, held, *self._results[tensor]))
        if symbol := self._measured.get(tensor):
            steps.append(Measure(symbol, self._storage[tensor]))
            self._known.add(symbol)
            self._check(steps)

    def _destination(self, tensor: Tensor) -> Tensor:
        """Records and returns the storage that `tensor` is computed into."""
        into = tensor.op.into if isinstance(tensor.op, Map) else None
        self._storage[tensor] = self._storage.get(into, into) if into else tensor
        return self._storage[tensor]

    def _launch(self, kernel: Kernel, *outputs: Tensor) -> Launch:
        return Launch(kernel, tuple(self._storage[x] for x in kernel.reads), outputs)

    def _fused_loop(self, loop: Loop, name: str, steps: list[Step]) -> list[Tensor]:
        kernel = LoopKernel(loop, self._regions.body(loop), name)
        steps.append(self._launch(kernel, *kernel.writes))
        self._storage.update(zip(kernel.writes, kernel.writes, strict=True))
        return kernel.writes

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

        with self._scope() as body:
            self._block([*loop.emits, *loop.updates], body)
            for emit, stack in zip(loop.emits, stacks, strict=True):
                self._add(_copy(emit, stack, (loop.step.dim,)), body)
            self._advance(loop, body)
        shared = dict.fromkeys([*loop.states, *self._from_outside(body)])
        steps.append(Repeat(loop, body, tuple(shared)))
        return [*stacks, *loop.states]

    def _advance(self, loop: Loop, body: list[Step]) -> None:
        """Copies each update to its state."""
        changed = {s: x for s, x in zip(loop.states, loop.updates, strict=True) if x is not s}
        for state, update in changed.items():  # states may trade places, so read before writing
            if self._storage[update] in loop.states:
                changed[state] = _copy(update)
                self._add(changed[state], body, alias=False)
        for state, update in changed.items():
            self._add(_copy(update, state), body)

    def _conditional(self, op: If, steps: list[Step]) -> list[Tensor]:
        results = [Tensor(x.shape, x.dtype, Input(), x.name) for x in op.then]

        def side(values: tuple[Tensor, ...]) -> list[Step]:
            with self._scope() as body:
                self._block(values, body)
                for value, result in zip(values, results, strict=True):
                    self._add(_copy(value, result), body)
            return body

        then, otherwise = side(op.then), side(op.otherwise)
        shared = tuple(self._from_outside([*then, *otherwise]))
        steps.append(Choose(self._storage[op.condition], then, otherwise, tuple(results), shared))
        self._storage.update(zip(results, results, strict=True))
        return results
