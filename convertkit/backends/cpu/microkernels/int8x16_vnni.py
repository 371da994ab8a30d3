"""VNNI's `vpdpwssd`: int8 weights with int16 inputs. A word is two of either.

The layout and the results are those of `int8x16_avx2`. Weights are widened to int16 as they are
loaded, and products need no registers, so the tile has six rows, as in float32.
"""

from __future__ import annotations

from tvm import tirx

from convertkit.backends.cpu.microkernels.base import (
    Instructions,
    Microkernel,
    broadcast_word,
    instruction,
)
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir.nodes import Expr, Load


def _add_pairs(emit: Emitter, accumulator: Expr, first: Load, weights: Expr) -> Tir:
    count = 2 * emit.lanes
    inputs = tirx.reinterpret(f"int16x{count}", broadcast_word(emit, first, 2))
    widened = tirx.Cast(f"int16x{count}", tirx.reinterpret(f"int8x{count}", emit.value(weights)))
    name = f"llvm.x86.avx512.vpdpwssd.{32 * emit.lanes}"
    return tirx.call_llvm_pure_intrin(
        f"int32x{emit.lanes}", name, emit.value(accumulator), inputs, widened
    )


MICROKERNEL = Microkernel(
    precisions=("int8x16",),
    instructions=(
        Instructions(16, "avx512vnni", "avx512_vnni"),
        Instructions(8, "avxvnni", "avx_vnni"),
    ),
    preference=2,
    weights="int8",
    activations="int16",
    group=2,
    accumulate=(instruction(_add_pairs),),
    rows=6,
    unrolls=(1,),  # in an unrolled loop LLVM splits the instruction into `pmaddwd` and an addition
)
