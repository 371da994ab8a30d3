"""Kernels for x86-64 and Arm."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from convertkit.backends.cpu import (
    attention,
    convolution,
    dense,
    maps,
    recurrent,
    rotation,
    sorting,
    sparse,
    windows,
    winograd,
)
from convertkit.backends.cpu.machine import VNNI, Machine, llvm_target
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Backend, Match, first_match
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.linking import runtime_libraries
from convertkit.config.targets import Profile
from convertkit.passes import LAYER_PASSES, Pass, on_each
from convertkit.passes.constants import fold_constants
from convertkit.passes.hoisting import hoist_input_products
from convertkit.passes.loop_fusion import fuse_loops
from convertkit.passes.offsets import parameterize_offsets
from convertkit.passes.rolling import roll_unrolled_steps
from convertkit.passes.screening import screening_pass
from convertkit.passes.sparsity import skip_relu_zeros
from convertkit.passes.tokens import pack_tokens
from convertkit.runtime.format.schema import LevelName

# Rolling and hoisting prepare for `fuse_loops`: a CPU runs a whole recurrent loop as one kernel.
PASSES = (
    on_each(fold_constants),
    on_each(roll_unrolled_steps),
    on_each(hoist_input_products),
    *LAYER_PASSES,
    on_each(pack_tokens),
    on_each(parameterize_offsets),
    on_each(fuse_loops),
    on_each(skip_relu_zeros),
)

# A kernel is written by the first rule that takes it.
RULES = (
    recurrent.fused_loop,
    sparse.sparse_layer,
    dense.dense_layer,
    rotation.rotated_rows,
    convolution.convolution,
    winograd.tile_transform,
    windows.sliding_window,
    maps.tiled_reduction,
    maps.row_by_row,
    attention.attention,
    sorting.top_k,
    sorting.scan,
)

# The columns of a panel when several levels share the weights. That is one AVX2 tile, and a wider
# tile reads several panels.
_SHARED_PANEL = 16


class CpuBackend(Backend):
    passes: tuple[Pass, ...] = PASSES
    largest_head = 512

    def __init__(
        self, profile: Profile, precision: str, decoding: bool, level: LevelName | None = None
    ) -> None:
        self.profile, self.level = profile, level
        self.tvm_target = llvm_target(profile.at_level(level) if level else profile)
        self.machine = Machine.of(self.tvm_target)
        self.microkernel = self.machine.microkernel(precision, shared_weights=bool(level))
        self.weights = self.microkernel.weight_format(
            _SHARED_PANEL if level else self.machine.panel
        )
        if level and self.weights.activations == "uint8":
            # The levels without VNNI read these weights too.
            self.weights = dataclasses.replace(self.weights, products_in_int16=2)
        self.requirements = {"cpu_features": self.machine.linux_flags}
        if precision != "fp32" and self.machine.features & {"f16c", "neon"}:
            self.cache_dtype = "float16"
        if precision == "fp32" and decoding:
            self.weights = dataclasses.replace(self.weights, lossless_bfloat16=True)
            screen = self.machine.microkernel("int8").weight_format(self.machine.panel)
            # Levels share their weights, but each would pack a screen in a format of its own.
            if screen.quantized and not level:
                self.screens, self.passes = True, (*PASSES, screening_pass(screen))

    def makes_redundant(self, other: CpuBackend) -> bool:
        """Whether this writes the same kernels as `other`, and runs wherever that does."""
        ours, theirs = self.machine, other.machine
        alike = ours.lanes == theirs.lanes and self.microkernel is other.microkernel
        # With VNNI, LLVM itself fuses `pmaddwd` and its addition, in any microkernel.
        gains = self.weights.quantized and (theirs.features - ours.features) & VNNI
        return alike and not gains and ours.features <= theirs.features

    def match(self, kernel: Kernel) -> Match:
        return first_match(RULES, CpuBuilder(kernel, self.machine, self.microkernel))

    def libraries(self) -> list[Path]:
        return runtime_libraries(self.profile)
