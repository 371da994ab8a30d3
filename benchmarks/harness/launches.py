"""Watches a call of a bundle, and pairs each launch of a kernel with the kernel's IR."""

from __future__ import annotations

import argparse
import time
from dataclasses import dataclass
from typing import Any
from unittest import mock

import convertkit
from benchmarks.engines import Request, ours
from benchmarks.harness import bundles
from benchmarks.harness.workloads import Workload
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.relax_module import ModuleWriter


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    addresses: tuple[int, ...]  # of what it reads, and then of its results
    sizes: tuple[int, ...]  # the values of the kernel's symbols
    seconds: float


class _Lowered(Exception):
    """Ends a conversion before it writes code, and carries the kernels out."""


def kernels_of(options: argparse.Namespace, row: Workload) -> dict[str, Kernel]:
    """A bundle holds no IR, so this converts the model again, as far as its kernels."""

    def stop(writer: ModuleWriter, *_: Any) -> None:
        raise _Lowered(writer.kernels)

    try:
        with mock.patch.object(ModuleWriter, "module", stop):
            convertkit.convert(**bundles.recipe(options, row, options.work / "unfinished"))
    except _Lowered as lowered:
        return dict(lowered.args[0])
    raise AssertionError("the conversion wrote no module")


def watch(
    options: argparse.Namespace, row: Workload, model: Any, request: Request, calls: int = 1
) -> list[Launch]:
    """The launches of so many calls, in order."""
    kernels, setup = kernels_of(options, row), argparse.Namespace(**row.setup(options))
    if model.manifest["kernels"].keys() != kernels.keys():
        raise SystemExit(f"{model.folder} was built by other code; leave out --reuse")
    seen, started = [], 0.0

    def observe(_: Any, name: str, before: bool, __: Any, *arguments: Any) -> int:
        nonlocal started
        if not before and name in kernels:
            seconds, kernel = time.perf_counter() - started, kernels[name]
            arrays = len(kernel.reads) + len(kernel.writes)
            addresses = tuple(x.data_ptr() for x in arguments[:arrays])
            seen.append(Launch(kernel, addresses, arguments[arrays:], seconds))
        started = time.perf_counter()
        return 0

    with model.library.observed(observe):
        for _ in range(calls):
            ours.run(setup, model, request)
    return seen
