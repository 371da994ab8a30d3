"""Which tensors belong in a loop's body or in one side of a conditional.

A function is a flat graph, so nesting is derived. A body holds what changes from run to run, and
all else is computed once, before the loop. A side holds what nothing but that side needs.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import TypeAlias

from convertkit.ir.dims import Symbol
from convertkit.ir.program import Function, ordered
from convertkit.ir.tensor import If, Loop, Tensor

# The conditionals around a tensor, outermost first, each with the value that its condition has.
Sides: TypeAlias = tuple[tuple[If, bool], ...]


def varying(tensors: list[Tensor]) -> dict[Tensor, frozenset[Symbol]]:
    """For each tensor, the step counters of the loops in which it changes from run to run."""
    loops = [tensor.op for tensor in tensors if isinstance(tensor.op, Loop)]
    if not loops:
        return dict.fromkeys(tensors, frozenset())
    counters = frozenset(loop.step for loop in loops)
    found = {state: frozenset([loop.step]) for loop in loops for state in loop.states}
    for tensor in tensors:
        if tensor not in found:
            steps = counters.intersection(tensor.symbols())
            steps = steps.union(*(found[operand] for operand in tensor.operands()))
            found[tensor] = steps - {tensor.op.step} if isinstance(tensor.op, Loop) else steps
    return found


def _size_sources(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors that hold the data-dependent sizes in these tensors' shapes."""
    return [symbol.source for x in tensors for symbol in x.size_symbols() if symbol.source]


def _sides(tensors: list[Tensor], roots: list[Tensor]) -> dict[Tensor, Sides]:
    """For each tensor, the sides of conditionals that enclose all of its readers."""
    found: dict[Tensor, Sides] = dict.fromkeys(roots, ())

    def needed(operands: Iterable[Tensor], within: Sides) -> None:
        for operand in operands:
            common = found.get(operand, within)
            while within[: len(common)] != common:
                common = common[:-1]
            found[operand] = common

    for tensor in reversed(tensors):
        op, around = tensor.op, found[tensor]
        if isinstance(op, If):
            needed([op.condition, *_size_sources(op.then)], around)
            needed(op.then, (*around, (op, True)))
            needed(op.otherwise, (*around, (op, False)))
        else:
            needed(tensor.operands(), around)
    return found


class Regions:
    def __init__(self, function: Function) -> None:
        tensors = function.tensors()
        self._varying, self._sides = varying(tensors), _sides(tensors, function.roots())

    def same_region(self, a: Tensor, b: Tensor) -> bool:
        """Whether both lie in the same loop bodies, and in the same sides of conditionals."""
        return self._varying[a] == self._varying[b] and self._sides[a] == self._sides[b]

    def _frontier(
        self, results: Iterable[Tensor], inside: Callable[[Tensor], bool]
    ) -> list[Tensor]:
        """The tensors outside a region that its results need directly."""

        def needs(x: Tensor) -> list[Tensor]:
            # The body of a nested loop is inside, even if it reads nothing but that loop's states.
            return self._before(x) if isinstance(x.op, Loop) else x.operands()

        reached = ordered(results, lambda x: needs(x) if inside(x) else [])
        return [x for x in reached if not inside(x)]

    def _before(self, tensor: Tensor) -> list[Tensor]:
        """What must precede `tensor` in its own block. A nested region counts as one step."""
        op = tensor.op
        if isinstance(op, Loop):
            counts = [symbol.source for symbol in tensor.symbols() if symbol.source]
            fixed = self._frontier([*op.updates, *op.emits], lambda x: op.step in self._varying[x])
            return [*counts, *op.initial, *fixed]
        if isinstance(op, If):
            sides = {(op, True), (op, False)}
            shared = self._frontier(
                [*op.then, *op.otherwise], lambda x: not sides.isdisjoint(self._sides[x])
            )
            return [op.condition, *_size_sources(op.then), *shared]
        return tensor.operands()

    def body(self, loop: Loop) -> list[Tensor]:
        """The tensors of a loop's body, in order, without those inside nested regions."""

        def inside(x: Tensor) -> bool:
            return loop.step in self._varying[x] and x not in loop.states

        needed = ordered(
            [*loop.updates, *loop.emits], lambda x: self._before(x) if inside(x) else []
        )
        return list(filter(inside, needed))

    def block(self, results: Iterable[Tensor], done: Container[Tensor]) -> list[Tensor]:
        """The tensors that `results` still need, in order, without those inside nested regions."""
        needed = ordered(results, lambda x: [] if x in done else self._before(x))
        return [x for x in needed if x not in done]
