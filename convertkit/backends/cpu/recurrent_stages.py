"""Decides which thread computes what in a step of a fused loop, and where threads must wait.

Threads split a tensor by columns, and the split repeats every `period` columns. The gates of an
LSTM with 256 units have 1024 columns and the period 256. A thread thus computes all four gates of
its own units, and goes on to their states without waiting for any other.

Cheap work that all threads need in full, such as quantizing the state, is private: each thread
repeats it in memory of its own, which costs less than a barrier.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from convertkit.codegen.builder import split_axes
from convertkit.codegen.kernel import LoopKernel
from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim, Shape
from convertkit.ir.nodes import Call, Dot, Load
from convertkit.ir.rewrite import find
from convertkit.ir.tensor import Map, Tensor, indices, offset


@dataclass(eq=False)
class Stage:
    """One tensor of a step."""

    tensor: Tensor
    op: Map
    period: Dim | None = None  # None if it is private
    waits: bool = False  # whether a barrier comes before it

    def __post_init__(self) -> None:
        self.columns = self.op.axes[-1] if self.op.axes else Axis(1)
        self.dot = next(iter(find(Dot, self.op.body)), None)
        self.loads = find(Load, self.op.body)

    def reads_own_columns(self, load: Load) -> bool:
        """Whether `load` reads only the thread's own columns, if its tensor has this period."""
        if self.period is None:
            return False
        whole_periods = offset(load) - self.columns.index, *load.tensor.shape[-1:]
        return all(size % self.period == 0 for size in whole_periods)


def _copy(source: Tensor, shape: Shape) -> Tensor:
    axes = tuple(map(Axis, shape))
    return Tensor(shape, source.dtype, Map(axes, source.load(indices(axes))))


def _stage(tensor: Tensor) -> Stage:
    assert isinstance(tensor.op, Map)
    return Stage(tensor, tensor.op)


class Step:
    """The stages of a step, in order. A barrier must follow the last.

    Each state has a stage of its own in `updates`, which is stored as the state's next value. Each
    output of the loop has one in `emits`, which is stored as this step's row of it.
    """

    def __init__(self, kernel: LoopKernel) -> None:
        loop = kernel.loop
        self.updates: list[Tensor] = []
        for state, update in zip(loop.states, loop.updates, strict=True):
            in_place = update in kernel.body and update not in self.updates
            self.updates.append(update if in_place else _copy(update, state.shape))
        self.emits = [_copy(emit, emit.shape) for emit in loop.emits]
        tensors = dict.fromkeys([*kernel.body, *self.updates, *self.emits])
        self.stages = list(map(_stage, tensors))
        for stage in reversed(self.stages):
            stage.period = None if self._is_private(stage) else self._period(stage)
        self._place_barriers()

    def _reads_of(self, stage: Stage) -> Iterator[tuple[Stage, Load]]:
        for reader in self.stages:
            yield from ((reader, load) for load in reader.loads if load.tensor is stage.tensor)

    def _is_private(self, stage: Stage) -> bool:
        if stage.dot is not None or stage.tensor in (*self.updates, *self.emits):
            return False
        if stage.columns in split_axes(stage.op)[0]:  # statistics, one for each row of a batch
            return True
        needed_in_full = any(
            reader.period is None or (reader.dot is not None and reader.dot.row is load)
            for reader, load in self._reads_of(stage)
        )
        return needed_in_full and not find(Call, stage.op.body)

    def _period(self, stage: Stage) -> Dim:
        """The period with which threads split a stage.

        It is a reader's period, if each thread then reads only columns that it wrote itself, which
        saves a barrier. Otherwise it is the whole row.
        """
        for reader, load in self._reads_of(stage):
            if isinstance(reader.period, int) and reader.period > 1:
                fixed = isinstance(stage.columns.extent, int) and stage.tensor.ndim > 0
                if fixed and reader.reads_own_columns(load):
                    return reader.period
        return stage.columns.extent

    def _place_barriers(self) -> None:
        """Puts a barrier before each stage that reads what another thread may still be writing.

        A step writes each element once, and never one that it has read, so writes need none.
        """
        unseen: dict[Tensor, Dim] = {}  # what other threads may still be writing, and its period
        for stage in self.stages:
            stage.waits = any(
                unseen[load.tensor] != stage.period or not stage.reads_own_columns(load)
                for load in stage.loads
                if load.tensor in unseen
            )
            if stage.waits:
                unseen.clear()
            if stage.period is not None:
                unseen[stage.tensor] = stage.period

    def products(self) -> list[tuple[Stage, Dot]]:
        return [(stage, stage.dot) for stage in self.stages if stage.dot is not None]

    def work(self) -> Dim:
        """The words of weights that a step multiplies, counted once for each row."""
        return sum(
            dims.product([stage.tensor.count, dot.weights.shape[1]])
            for stage, dot in self.products()
        )
