"""VNNI's `vpdpbusd`. A word is four uint8 inputs or four int8 weights. Accumulators are int32.

A step is one instruction and needs no spare register, so the tile has six rows, as in float32.
"""

from __future__ import annotations

from tvm import tirx

from convertkit.backends.cpu.microkernels.base import (
    Instructions,
    Microkernel,
    byte_operands,
    instruction,
)
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir.nodes import Expr, Load


def _add_quads(emit: Emitter, accumulator: Expr, first: Load, weights: Expr) -> Tir:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * emit.lanes}"
    return tirx.call_llvm_pure_intrin(
        f"int32x{emit.lanes}", name, emit.value(accumulator), *byte_operands(emit, first, weights)
    )


MICROKERNEL = Microkernel(
    precisions=("int8",),
    instructions=(
        Instructions(16, "avx512vnni", "avx512_vnni"),
        Instructions(8, "avxvnni", "avx_vnni"),
    ),
    preference=3,
    weights="int8",
    activations="uint8",
    group=4,
    accumulate=(instruction(_add_quads),),
    rows=6,
)
