"""A kernel's knobs as a MetaSchedule search space.

MetaSchedule's own rules need fixed shapes, and what they find does not carry to another. So its
schedule here only samples our knobs, and notes them on a stand-in function. The builder reads the
notes and compiles the real, symbolic kernel. Its search ranks samples by a cost model.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import te
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

from convertkit.codegen.backend import Choices, Knobs
from convertkit.codegen.callbacks import original_errors

Trials = Callable[[], list[tuple[Choices, float]]]


def _stand_in(infos: Sequence[Any]) -> Any:
    """A trivial function with the kernel's arguments, from which the runner learns them."""
    *inputs, last = (te.placeholder(list(info.shape), str(info.dtype)) for info in infos)
    return tvm.IRModule(
        {
            "main": te.create_prim_func(
                [
                    *inputs,
                    te.compute(
                        last.shape, lambda _: tvm.tirx.const(0, str(infos[-1].dtype)), "kernel"
                    ),
                ]
            )
        }
    )


def _choices(module: Any) -> dict[str, int]:
    return {
        str(name): int(value)
        for name, value in module["main"].body.block.annotations.items()
        if "." not in name
    }


def _features(knobs: Knobs, choices: Choices) -> np.ndarray:
    """One-hot features of each knob, and of each pair, since a tile's sides matter together."""
    alone = [np.array([x == choices.get(name) for x in options]) for name, options in knobs.items()]
    return np.concatenate(
        [*alone, *(0.7 * np.outer(a, b).ravel() for a, b in itertools.combinations(alone, 2))]
    )


def search(
    knobs: Knobs,
    infos: Sequence[Any],
    target: dict[str, Any],
    count: int,
    runner: Any,
    build: Callable[[Choices], Path],
    trials: Trials,
    record: Callable[[Choices, float], None],
) -> None:
    """Measures up to `count` choices that are not among `trials()`, and records each."""

    def sample(schedule: Any) -> None:
        for name, options in knobs.items():
            choice = schedule.sample_categorical(options, [1 / len(options)] * len(options))
            schedule.annotate(schedule.get_sblock("root"), name, choice)

    @derived_object
    class Untried(ms.postproc.PyPostproc):
        def _initialize_with_tune_context(self, context: Any) -> None:
            pass

        def clone(self) -> Any:
            return Untried()

        def apply(self, schedule: Any) -> bool:
            return _choices(schedule.mod) not in [choices for choices, _ in trials()]

    @derived_object
    class CostModel(ms.cost_model.PyCostModel):
        """Ridge regression on log time. A few dozen trials are too few for a larger model."""

        def update(self, *_: Any) -> None:
            pass

        def predict(self, _: Any, candidates: Sequence[Any]) -> np.ndarray:
            known = np.array([_features(knobs, choices) for choices, _ in trials()])
            speeds = -np.log([seconds for _, seconds in trials()])
            weights = np.linalg.solve(known @ known.T + np.eye(len(known)), speeds - speeds.mean())
            asked = np.array([_features(knobs, _choices(x.sch.mod)) for x in candidates])
            return np.exp(asked @ known.T @ weights)

    @derived_object
    class Builder(ms.builder.PyBuilder):
        def build(self, inputs: Sequence[Any]) -> list[Any]:
            return [ms.builder.BuilderResult(str(build(_choices(x.mod))), None) for x in inputs]

    @derived_object
    class Recorder(ms.measure_callback.PyMeasureCallback):
        def apply(self, _: Any, __: int, candidates: Any, ___: Any, results: Any) -> None:
            for candidate, result in zip(candidates, results, strict=True):
                if result.run_secs:
                    record(_choices(candidate.sch.mod), float(result.run_secs[0]))

    strategy = ms.search_strategy.EvolutionarySearch(
        population_size=64, init_min_unmeasured=16, genetic_num_iters=0, eps_greedy=0.25
    )
    space = ms.space_generator.ScheduleFn(
        sample, sch_rules=[], postprocs=[Untried()], mutator_probs={}
    )
    # `ms.TuneContext` would first spend a minute parsing tensor intrinsics, which we do not use.
    context = tvm.get_global_func("s_tir.meta_schedule.TuneContext")(
        _stand_in(infos), tvm.target.Target(target), space, strategy, "main", 1, -1, lambda *_: None
    )
    tvm.get_global_func("s_tir.meta_schedule.TuneContextInitialize")(context)
    with original_errors():
        ms.task_scheduler.RoundRobin().tune(
            [context],
            [1.0],
            count,
            count,
            4,
            Builder(),
            runner,
            [Recorder()],
            ms.database.MemoryDatabase(),
            CostModel(),
        )
