"""Kernels for x86-64 and Arm."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from convertkit.backends.cpu.attention import write_attention
from convertkit.backends.cpu.dense import DenseKernel, dense_knobs
from convertkit.backends.cpu.machine import Machine, llvm_target
from convertkit.backends.cpu.maps import map_knobs, write_map
from convertkit.backends.cpu.sorting import rank_row
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Choices, Knobs, completed
from convertkit.codegen.builder import Builder
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.linking import runtime_libraries
from convertkit.codegen.ordering import scan_row
from convertkit.config.targets import Profile
from convertkit.ir import dims
from convertkit.ir.tensor import Attention, Map, Rank, Scan, extents


class CpuBackend:
    largest_head = 512

    def __init__(self, profile: Profile, precision: str, decoding: bool) -> None:
        self.profile = profile
        self.tvm_target = llvm_target(profile)
        self.machine = Machine.of(self.tvm_target)
        self.weights = self.machine.weight_format(precision, decoding)
        self.requirements = {"cpu_features": self.machine.linux_flags}

    def knobs(self, kernel: Kernel) -> Knobs:
        if kernel.kind == "dense":
            return dense_knobs(self.weights)
        if isinstance(kernel.op, Map):
            return map_knobs(CpuBuilder(kernel, self.machine.lanes), kernel.op)
        return {}

    def write(self, kernel: Kernel, choices: Choices) -> Builder:
        b, op = CpuBuilder(kernel, self.machine.lanes), kernel.op
        choices = completed(self.knobs(kernel), choices)
        if isinstance(op, Map) and kernel.kind == "dense":
            DenseKernel(b, op, self.weights, choices).write()
        elif isinstance(op, Map):
            write_map(b, op, choices)
        elif isinstance(op, Attention):
            write_attention(b, op, self.weights.panel)
        else:
            assert isinstance(op, Rank | Scan)
            with b.tasks(dims.product(extents(op.rows))) as row:
                rank_row(b, op, row) if isinstance(op, Rank) else scan_row(b, op, row)
        return b

    def compiling(self) -> AbstractContextManager[None]:
        return nullcontext()

    def libraries(self) -> list[Path]:
        return runtime_libraries(self.profile)
