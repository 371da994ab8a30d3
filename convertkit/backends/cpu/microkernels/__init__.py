"""The innermost products of dense layers. Every other file here defines one, as `MICROKERNEL`."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from convertkit.backends.cpu.microkernels.base import Microkernel


@functools.cache
def available() -> dict[str, Microkernel]:
    names = (module.name for module in pkgutil.iter_modules(__path__) if module.name != "base")
    return {name: importlib.import_module(f"{__name__}.{name}").MICROKERNEL for name in names}


def choose(
    precision: str, features: frozenset[str], lanes: int, shared_weights: bool = False
) -> Microkernel:
    """The preferred microkernel for a precision, among those that a CPU can run.

    With `shared_weights`, other CPUs read the same weights, so none that narrows them is chosen.
    """
    serving = (x for x in available().values() if precision in x.precisions)
    fitting = (x for x in serving if not (shared_weights and x.narrow))
    return max((x for x in fitting if x.runs_on(features, lanes)), key=lambda x: x.preference)
