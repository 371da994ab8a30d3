"""AVX-512's `vdpbf16ps`. A word is two bfloat16 inputs or weights. Accumulators are float32.

A step is one instruction and needs no spare register, so the tile has six rows, as in float32.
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

# TVM rewrites its bfloat16 type to float, so this instruction is reached through LLVM's own text.
_LLVM = """
declare <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(<16 x float>, <32 x bfloat>, <32 x bfloat>)
define <16 x float> @add_bf16_pairs(<16 x float> %sums, <16 x i32> %x, <16 x i32> %w)
    alwaysinline #0 {
  %xs = bitcast <16 x i32> %x to <32 x bfloat>
  %ws = bitcast <16 x i32> %w to <32 x bfloat>
  %more = call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(
      <16 x float> %sums, <32 x bfloat> %xs, <32 x bfloat> %ws)
  ret <16 x float> %more
}
attributes #0 = { "target-features"="+avx512f,+avx512bf16" }
"""


def _add_pairs(emit: Emitter, accumulator: Expr, first: Load, weights: Expr) -> Tir:
    operands = emit.value(accumulator), broadcast_word(emit, first, 2), emit.value(weights)
    return tirx.call_pure_extern("float32x16", "add_bf16_pairs", *operands)


MICROKERNEL = Microkernel(
    precisions=("bf16",),
    instructions=(Instructions(16, "avx512bf16", "avx512_bf16"),),
    preference=1,
    weights="bfloat16",
    activations="bfloat16",
    group=2,
    accumulate=(instruction(_add_pairs),),
    rows=6,
    llvm_functions=_LLVM,
)
