"""Spends a budget of trials on the kernels that take the time, and keeps what is really faster."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convertkit.codegen.backend import Backend, Choices, completed
from convertkit.codegen.compilation import compile_kernel
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.config.scratch import scratch_folder
from convertkit.ir import dims
from convertkit.ir.rewrite import substitute
from convertkit.tuning import space
from convertkit.tuning.measuring import Bench, arguments
from convertkit.tuning.records import Records

_FINALISTS, _ROUNDS = 3, 5
_WORTH_KEEPING = 0.95  # of the built-in kernel's time; smaller gains are within the noise
_TOLERATED = 1.03  # the most that a kept kernel may take at other sizes, on the same scale
_DECODING = {"beams": 4, "rows": 4, "new": 1, "past": 64, "entries": 512}  # the sizes of a step


def _sizes(kernel: Kernel, named: Mapping[str, int]) -> list[int]:
    """The value at which to tune each of a kernel's symbols. One not `named` gets its largest.

    A decoder's sizes default to those of a typical step instead.
    """

    def value(symbol: Any) -> int:
        if isinstance(symbol.hi, int):
            return max(
                min(named.get(symbol.name, _DECODING.get(symbol.name, symbol.hi)), symbol.hi),
                symbol.lo,
            )
        return int(substitute(symbol.hi, {x: value(x) for x in dims.free(symbol.hi)}))

    return [value(symbol) for symbol in kernel.symbols]


@dataclass
class _Task:
    """The tuning of one kernel. `seconds` is its time with the built-in choices."""

    kernel: Kernel
    backend: Backend
    bench: Bench
    records: Records
    folder: Path
    sizes: list[int]
    other_sizes: list[int]

    def __post_init__(self) -> None:
        self.knobs = self.backend.knobs(self.kernel)
        self.built_in = completed(self.knobs, {})
        self.infos = arguments(self.kernel, self.sizes)
        if self.built_in not in [choices for choices, _ in self.trials()]:
            self.record(self.built_in, self.bench.seconds(self.build(self.built_in), self.infos))
        self.seconds = next(
            seconds for choices, seconds in self.trials() if choices == self.built_in
        )

    def build(self, choices: Choices) -> Path:
        path = (
            self.folder
            / f"{self.kernel.name}-{'-'.join(map(str, completed(self.knobs, choices).values()))}.so"
        )
        if not path.exists():
            compile_kernel(self.kernel, self.backend, choices, path)
        return path

    def trials(self) -> list[tuple[Choices, float]]:
        return self.records.trials(self.kernel, self.sizes)

    def record(self, choices: Choices, seconds: float) -> None:
        self.records.add("trial", self.kernel, self.sizes, choices, seconds)

    def trials_spent(self) -> int:
        return len(self.trials()) - 1

    def most_trials(self) -> int:
        return math.prod(map(len, self.knobs.values())) - 1

    def _retime(self, entrants: list[Choices], sizes: list[int]) -> list[float]:
        """Times the entrants again, interleaved, because the search's best time is partly luck."""
        infos = arguments(self.kernel, sizes)
        rounds = [
            [self.bench.seconds(self.build(x), infos) for x in entrants] for _ in range(_ROUNDS)
        ]
        return list(map(statistics.median, zip(*rounds, strict=True)))

    def decide(self) -> tuple[float, float]:
        """Records the verdict. Gives the seconds of the built-in kernel and of the one kept."""
        finalists = [
            choices for choices, seconds in self.trials()[:_FINALISTS] if seconds < self.seconds
        ]
        before, *times = (
            self._retime([self.built_in, *finalists], self.sizes) if finalists else [self.seconds]
        )
        for seconds, choices in sorted(
            zip(times, finalists, strict=True), key=lambda entry: entry[0]
        ):
            if seconds > _WORTH_KEEPING * before:
                break
            libraries = [self.build(self.built_in), self.build(choices)]
            first = len(self.kernel.reads)
            outputs = range(first, first + len(self.kernel.writes))
            right = all(
                self.bench.agree(libraries, arguments(self.kernel, x), outputs)
                for x in (self.sizes, self.other_sizes)
            )
            usual, tuned = self._retime([self.built_in, choices], self.other_sizes)
            if right and tuned <= _TOLERATED * usual:
                self.records.add("verdict", self.kernel, self.sizes, choices, seconds)
                return before, seconds
        self.records.add("verdict", self.kernel, self.sizes, {}, before)
        return before, before


def _allotted_trials(tasks: list[_Task], weights: list[float], budget: int) -> list[int]:
    """How many trials each task gets in all, with those of earlier runs.

    Each further trial goes to the task whose weight, divided by its trials, is largest.
    """
    counts = [task.trials_spent() for task in tasks]
    for _ in range(budget - sum(counts)):
        open_tasks = [n for n, task in enumerate(tasks) if counts[n] < task.most_trials()]
        if not open_tasks:
            break
        counts[max(open_tasks, key=lambda n: weights[n] / (counts[n] + 1))] += 1
    return counts


def tune(
    module: ModuleWriter,
    backend: Backend,
    records: Records,
    sizes: Mapping[str, int],
    budget: int,
    rpc: str | None,
    advance: Callable[[int, int], None],
) -> list[dict[str, Any]]:
    """Tunes a module, and gives a row for each tunable kernel. Times cover all its launches."""
    bench, uses = Bench(backend, rpc), Counter(launch.kernel.name for launch in module.launches)
    # Shorter sequences in a larger batch, since a symbolic kernel serves those too.
    others = {name: 3 if size == 1 else size // 3 + 1 for name, size in sizes.items()}
    with scratch_folder() as folder:
        tasks = [
            _Task(
                kernel,
                backend,
                bench,
                records,
                folder,
                _sizes(kernel, sizes),
                _sizes(kernel, others),
            )
            for kernel in module.kernels.values()
            if backend.knobs(kernel)
        ]
        counts = _allotted_trials(
            tasks, [task.seconds * uses[task.kernel.name] for task in tasks], budget
        )
        rows = []
        for task, count in zip(tasks, counts, strict=True):

            def record(choices: Choices, seconds: float, task: _Task = task) -> None:
                task.record(choices, seconds)
                advance(sum(x.trials_spent() for x in tasks), sum(counts))

            if count > task.trials_spent():
                space.search(
                    task.knobs,
                    task.infos,
                    backend.tvm_target,
                    count - task.trials_spent(),
                    bench.runner,
                    task.build,
                    task.trials,
                    record,
                )
            before, after = (seconds * uses[task.kernel.name] * 1e3 for seconds in task.decide())
            rows.append(
                {
                    "kernel": task.kernel.name,
                    "node": task.kernel.tensor.name,
                    "trials": task.trials_spent(),
                    "before_ms": before,
                    "after_ms": after,
                    **({"level": backend.level} if backend.level else {}),
                }
            )
    return sorted(rows, key=lambda row: -row["before_ms"])
