"""Decides which tensors share memory. A slot is free again after its tensor's last use."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass

from convertkit.codegen.schedule import Step, touched, written
from convertkit.ir import dims
from convertkit.ir.dims import Atom, Dim
from convertkit.ir.tensor import Tensor


@dataclass(eq=False)
class Slot:
    """One allocation, which tensors use in turn."""

    dtype: str
    size: Dim
    symbols: frozenset[Atom]


class _IdleSlots:
    """Free slots, grouped by size so that a search does not grow with their number."""

    def __init__(self) -> None:
        self._groups: defaultdict[tuple[str, frozenset[Atom]], dict[Dim, list[Slot]]]
        self._groups = defaultdict(dict)
        self._freed_at: dict[Slot, int] = {}
        self._clock = 0

    def add(self, slot: Slot) -> None:
        self._groups[slot.dtype, slot.symbols].setdefault(slot.size, []).append(slot)
        self._freed_at[slot], self._clock = self._clock, self._clock + 1

    def take(self, dtype: str, need: Dim) -> Slot | None:
        """One of the right size, else a larger one, else a smaller one that is made to grow.

        Of several, the one freed last is the likeliest to be in cache.
        """
        group = self._groups[dtype, dims.free(need)]
        size = need if need in group else None
        if size is None:
            sizes = sorted(group, key=lambda size: -self._freed_at[group[size][-1]])
            larger = (size for size in sizes if dims.nonnegative(size - need))
            smaller = (size for size in sizes if dims.nonnegative(need - size))
            size = next(itertools.chain(larger, smaller), None)
        if size is None:
            return None
        slot = group[size].pop()
        if not group[size]:
            del group[size]
        slot.size = dims.maximum(slot.size, need)
        return slot


def plan(
    steps: list[Step], given: Container[Tensor], results: Container[Tensor]
) -> dict[Tensor, Slot]:
    """A slot for each tensor that the steps create. Results get one of their own."""
    last = {tensor: number for number, step in enumerate(steps) for tensor in touched(step)}
    slots: dict[Tensor, Slot] = {}
    idle = _IdleSlots()
    for number, step in enumerate(steps):
        for tensor in written(step):
            if tensor not in given and tensor not in slots:
                reused = None if tensor in results else idle.take(tensor.dtype, tensor.count)
                slots[tensor] = reused or Slot(tensor.dtype, tensor.count, dims.free(tensor.count))
        for tensor in dict.fromkeys(touched(step)):
            if last[tensor] == number and tensor in slots and tensor not in results:
                idle.add(slots[tensor])
    return slots
