"""Watches a call of a bundle, and pairs each launch of a kernel with the kernel's IR."""

from __future__ import annotations

import argparse
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.engines import Request, ours
from benchmarks.harness.workloads import Workload
from convertkit import pipeline
from convertkit.codegen.kernel import Kernel
from convertkit.config.recipe import Recipe


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    sizes: tuple[int, ...]  # the values of the kernel's symbols
    seconds: float


def kernels_of(options: argparse.Namespace, row: Workload) -> dict[str, Kernel]:
    """A bundle holds no IR, so this converts the model again, as far as its kernels."""
    recipe = Recipe(**row.recipe(options), precision=row.precision, verify=False)
    with tempfile.TemporaryDirectory() as scratch:
        (build,) = pipeline.optimize(pipeline.load(recipe, Path(scratch)), recipe).builds
    return build.module.kernels


def watch(
    options: argparse.Namespace, row: Workload, model: Any, request: Request, calls: int = 1
) -> list[Launch]:
    """The launches of so many calls, in order."""
    kernels, setup = kernels_of(options, row), argparse.Namespace(**row.setup(options))
    if model.manifest["kernels"].keys() != kernels.keys():
        raise SystemExit(f"{model.folder} was built by other code; delete it")
    seen, started = [], 0.0

    def observe(_: Any, name: str, before: bool, __: Any, *arguments: Any) -> int:
        nonlocal started
        if not before and name in kernels:
            seconds, kernel = time.perf_counter() - started, kernels[name]
            arrays = len(kernel.reads) + len(kernel.writes)
            seen.append(Launch(kernel, arguments[arrays:], seconds))
        started = time.perf_counter()
        return 0

    with model.library.observed(observe):
        for _ in range(calls):
            ours.run(setup, model, request)
    return seen
