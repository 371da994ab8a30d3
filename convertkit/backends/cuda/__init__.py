"""Kernels for NVIDIA GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tvm

from convertkit.backends.cpu.machine import Machine, llvm_target
from convertkit.backends.cuda import maps, toolchain
from convertkit.backends.cuda.attention import write_attention
from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.codegen.backend import Choices, Knobs, completed
from convertkit.codegen.builder import Builder
from convertkit.codegen.callbacks import original_errors
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.linking import find_linker, runtime_libraries
from convertkit.codegen.ordering import scan_row
from convertkit.config.targets import Profile
from convertkit.errors import BadInput
from convertkit.ir import dims
from convertkit.ir.tensor import Attention, Map, Rank, Scan, extents
from convertkit.passes.packing import WeightFormat
from convertkit.runtime.cuda import local_gpu

_OLDEST = 75  # for CUDA 13


class CudaBackend:
    largest_head = 128  # keeps attention within the 48 KB of shared memory that every card has

    def __init__(self, profile: Profile, precision: str) -> None:
        toolchain.home()
        self.profile, self.gpus, self.ptx = profile, profile.gpus, profile.ptx
        if profile.prefer_local_gpu and (local := local_gpu()) and local >= _OLDEST:
            self.gpus, self.ptx = (local,), local
        if min(*self.gpus, self.ptx, _OLDEST) < _OLDEST:
            raise BadInput(f"the target '{profile.name}' names a GPU older than sm_{_OLDEST}")
        host = llvm_target(profile)
        self.tvm_target = {
            "kind": "cuda",
            "arch": f"sm_{self.ptx}",
            "max_threads_per_block": 1024,
            "host": host,
        }
        dtype = "float16" if precision == "fp16" else "float32"
        self.weights = WeightFormat(32, dtype, dtype, depth_multiple=64)
        self.requirements = {
            "cpu_features": Machine.of(host).linux_flags,
            "gpus": list(self.gpus),
            "ptx": self.ptx,
        }

    def knobs(self, kernel: Kernel) -> Knobs:
        op = kernel.op
        if kernel.kind == "dense":
            return {
                "few_height": [32, 64],
                "few_width": [32, 64, 128],
                "height": [64, 32],
                "width": [128, 64],
            }
        if isinstance(op, Map):
            shares = [int(maps.folds_rows(op))]
            by_element = op.body.folds and not maps.split_axes(op)[1]
            return {
                "threads": [128, 32, 64, 256, 512],
                "block_per_row": shares + [1 - shares[0]] * by_element,
            }
        return {"queries": [8, 4, 16]} if isinstance(op, Attention) else {}

    def write(self, kernel: Kernel, choices: Choices) -> Builder:
        b, op = GpuBuilder(kernel), kernel.op
        choices = completed(self.knobs(kernel), choices)
        if isinstance(op, Map):
            (maps.write_dense if kernel.kind == "dense" else maps.write_map)(b, op, choices)
        elif isinstance(op, Attention):
            write_attention(b, op, choices["queries"])
        elif isinstance(op, Rank):
            maps.write_rank(b, op)
        else:
            assert isinstance(op, Scan)
            with b.each(dims.product(extents(op.rows))) as row:
                scan_row(b, op, row)
        return b

    def _compile(self, source: str) -> bytearray:
        header = (
            Path(__file__).with_name("product.cuh").read_text() if "convertkit::" in source else ""
        )
        return bytearray(toolchain.compile_source(header + source, self.gpus, self.ptx))

    @contextmanager
    def compiling(self) -> Iterator[None]:
        toolchain.load_runtime(find_linker(self.profile), self.libraries()[-2])
        name = "tvm_callback_cuda_compile"
        theirs = tvm.get_global_func(name)
        tvm.register_global_func(name, self._compile, override=True)
        try:
            with original_errors():
                yield
        finally:
            tvm.register_global_func(name, theirs, override=True)

    def libraries(self) -> list[Path]:
        common = runtime_libraries(self.profile)
        return [
            *common,
            common[0].with_name("libtvm_runtime_cuda.so"),
            toolchain.home() / "lib" / "libcudart.so.13",
        ]
