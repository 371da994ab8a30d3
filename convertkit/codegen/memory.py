"""Decides which tensors share memory.

The largest tensors are placed first, and smaller ones fill the gaps between their lifetimes. In
the order of the steps, a small tensor could take a large slot just before a large one needs it:

              in order      largest first
    step      0 1 2 3       0 1 2 3
    slot 0    A A c c       A A . D       A and D are large, b and c small
    slot 1    . b b D       . b b .
    slot 2                  . . c c

Sizes are symbolic, so they are ranked at a typical value. That only steers the choice: a slot is
always as large as each of its tensors.
"""

from __future__ import annotations

import bisect
import functools
import heapq
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from convertkit.codegen.schedule import Measure, Step, touched, written
from convertkit.ir import dims
from convertkit.ir.dims import Atom, Dim
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Tensor

_TYPICAL_SIZE = 128
# These two keep a slot's size a short expression, and the time of planning linear.
_MOST_SIZES = 4
_GAPS_TRIED = 8


@dataclass(eq=False)
class Slot:
    """One allocation, which tensors use in turn."""

    dtype: str
    sizes: list[Dim]  # any of which may be the largest
    grows: bool  # false for the slot of a result, which the caller keeps

    @property
    def size(self) -> Dim:
        return functools.reduce(dims.maximum, self.sizes)

    def holds(self, need: Dim) -> bool:
        return any(size == need or dims.nonnegative(size - need) for size in self.sizes)

    def grow(self, need: Dim) -> bool:
        """Makes it hold `need`, and says whether it could."""
        others = [size for size in self.sizes if not dims.nonnegative(need - size)]
        if not self.grows or len(others) >= _MOST_SIZES:
            return False
        self.sizes = [*others, need]
        return True


class _Lifetime(NamedTuple):
    """A tensor's live range: from its write, at `start`, to its last use, before `stop`."""

    start: int
    stop: int
    tensor: Tensor


@dataclass(frozen=True, order=True)
class _Gap:
    """Steps from `start` up to `stop` in which a slot is free."""

    start: int
    stop: int
    slot: Slot = field(compare=False)


def _tightest_first(gap: _Gap) -> tuple[int, int]:
    """Sorts gaps by their end. Ties go to the one freed last, the likeliest to be in cache."""
    return gap.stop, -gap.start


class _Slots:
    """The slots of tensors that may share memory, and the gaps that are left in them."""

    def __init__(self, steps: int, results: Container[Tensor]) -> None:
        self._steps, self._results = steps, results
        self._gaps: list[_Gap] = []

    def place(self, lifetimes: list[_Lifetime]) -> Iterator[tuple[Tensor, Slot]]:
        """Linear-scan allocation, for tensors of about one size, sorted by their starts."""
        coming, self._gaps = sorted(self._gaps), []
        begun: list[_Gap] = []
        for life in lifetimes:
            while coming and coming[0].start <= life.start:
                bisect.insort(begun, heapq.heappop(coming), key=_tightest_first)
            gap = self._take(begun, life)
            if gap.start < life.start:
                self._gaps.append(_Gap(gap.start, life.start, gap.slot))
            if life.stop < gap.stop:
                heapq.heappush(coming, _Gap(life.stop, gap.stop, gap.slot))
            yield life.tensor, gap.slot
        self._gaps += coming + begun

    def _take(self, begun: list[_Gap], life: _Lifetime) -> _Gap:
        """A gap in a slot that is large enough, else in one that can grow, else in a new one."""
        need, is_result = life.tensor.count, life.tensor in self._results
        first = bisect.bisect_left(begun, life.stop, key=lambda gap: gap.stop)
        long_enough = range(0) if is_result else range(first, len(begun))
        # The tightest gaps may all lie before results, whose slots do not grow.
        tried = [*long_enough[:_GAPS_TRIED], *long_enough[-_GAPS_TRIED:]]
        for suits in (Slot.holds, Slot.grow):
            for number in tried:
                if suits(begun[number].slot, need):
                    return begun.pop(number)
        return _Gap(0, self._steps, Slot(life.tensor.dtype, [need], grows=not is_result))


def _magnitude(size: Dim) -> int:
    """The base-2 logarithm of a size's typical value, which ranks it."""
    typical = {x: min(x.interval[1], _TYPICAL_SIZE) for x in dims.free(size)}
    return dims.interval(substitute(size, typical))[1].bit_length()


def _lifetimes(
    steps: list[Step], given: Container[Tensor], results: Container[Tensor]
) -> Iterator[_Lifetime]:
    last = {tensor: number for number, step in enumerate(steps) for tensor in touched(step)}
    seen: set[Tensor] = set()
    for number, step in enumerate(steps):
        for tensor in written(step):
            if tensor not in given and tensor not in seen:
                seen.add(tensor)
                stop = len(steps) if tensor in results else last[tensor] + 1
                yield _Lifetime(number, stop, tensor)


def plan(
    steps: list[Step], given: Container[Tensor], results: Container[Tensor]
) -> dict[Tensor, Slot]:
    """A slot for each tensor that the steps create. A result's is no larger than the result."""
    # A slot is allocated at its first use, when a data-dependent size may not be known yet.
    measured = {step.symbol for step in steps if isinstance(step, Measure)}
    magnitude = functools.cache(_magnitude)
    groups: dict[tuple[str, frozenset[Atom]], dict[tuple[int, bool], list[_Lifetime]]]
    groups = defaultdict(lambda: defaultdict(list))
    for life in _lifetimes(steps, given, results):
        size = life.tensor.count
        rank = magnitude(size), life.tensor in results  # results need new slots, so they go first
        groups[life.tensor.dtype, dims.free(size) & measured][rank].append(life)
    placed: dict[Tensor, Slot] = {}
    for by_rank in groups.values():
        slots = _Slots(len(steps), results)
        for rank in sorted(by_rank, reverse=True):
            placed.update(slots.place(by_rank[rank]))
    return placed
