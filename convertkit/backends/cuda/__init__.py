"""Kernels for NVIDIA GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tvm

from convertkit.backends.cpu.machine import Machine, llvm_target
from convertkit.backends.cuda import attention, dense, maps, rows, sorting, stand_in, toolchain
from convertkit.backends.cuda.card import Architectures
from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.codegen.backend import Backend, Match, first_match
from convertkit.codegen.callbacks import original_errors
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.linking import find_linker, runtime_libraries
from convertkit.config.targets import Profile
from convertkit.errors import BadInput
from convertkit.passes import LAYER_PASSES, Pass, on_each
from convertkit.passes.constants import fold_constants
from convertkit.passes.duplicates import merge_duplicates
from convertkit.passes.epilogues import store_results_directly
from convertkit.passes.gates import fuse_gated_layers
from convertkit.passes.lookups import inline_lookups
from convertkit.passes.merging import merge_dense_layers
from convertkit.passes.narrowing import narrow_activations
from convertkit.passes.norms import fuse_norms
from convertkit.passes.offsets import parameterize_offsets
from convertkit.passes.packing import WeightFormat
from convertkit.passes.paddable import find_paddable_sizes
from convertkit.passes.padding import skip_padded_rows_on_device
from convertkit.runtime.cuda.driver import local_gpu

_OLDEST = 75  # for CUDA 13

# Every kernel costs a launch, so a GPU also merges duplicates and fuses norms.
_FUSING = (
    on_each(fold_constants),
    *LAYER_PASSES,
    on_each(find_paddable_sizes),
    on_each(merge_duplicates),
    on_each(fuse_norms),
)
_FINISHING = (
    on_each(inline_lookups),
    Pass("fuse_gated_layers", fuse_gated_layers),
    on_each(store_results_directly),
    on_each(skip_padded_rows_on_device),
    Pass("merge_dense_layers", merge_dense_layers),  # the passes above do not know `MultiMap`
    on_each(parameterize_offsets),
)
PASSES = (*_FUSING, *_FINISHING)
FP16_PASSES = (*_FUSING, on_each(narrow_activations), *_FINISHING)

# A kernel is written by the first rule that takes it.
_OTHER_RULES = (dense.dense_layer, rows.row_in_registers, maps.any_map, sorting.top_k, sorting.scan)
RULES = (attention.in_float32, *_OTHER_RULES)
FP16_RULES = (attention.in_float16, *_OTHER_RULES)


class CudaBackend(Backend):
    pads_past = True
    largest_head = 128  # keeps attention within the 48 KB of shared memory that every card has
    winograd = False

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
        if precision == "fp16":
            self.cache_dtype = "float16"
        dtype = "float16" if precision == "fp16" else "float32"
        self.weights = WeightFormat(32, dtype, dtype, depth_multiple=8)
        self.passes = FP16_PASSES if precision == "fp16" else PASSES
        self.rules = FP16_RULES if precision == "fp16" else RULES
        self.requirements = {
            "cpu_features": Machine.of(host).linux_flags,
            "gpus": list(self.gpus),
            "ptx": self.ptx,
        }

    def match(self, kernel: Kernel) -> Match:
        return first_match(self.rules, GpuBuilder(kernel, Architectures(self.gpus, self.ptx)))

    def _compile(self, source: str) -> bytearray:
        source = toolchain.with_headers(source)
        return bytearray(toolchain.compile_source(source, self.gpus, self.ptx))

    @contextmanager
    def compiling(self) -> Iterator[None]:
        stand_in.load_runtime(find_linker(self.profile), self.libraries()[-2])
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
