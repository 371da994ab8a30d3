"""int8 on x86 without VNNI. A word is four uint8 inputs or four int8 weights.

`pmaddubsw` adds products in 16 bits and saturates, so both sides are kept to 7 bits. Then the
products of two words fit as well, and a step widens to int32 only once for both. The products need
registers of their own, so the tile has four rows.
"""

from __future__ import annotations

from tvm import tirx

from convertkit.backends.cpu.microkernels.base import (
    PMADDWD,
    Microkernel,
    add_pair_products,
    byte_operands,
    instruction,
)
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir.nodes import Expr, Load


def _add_octets(
    emit: Emitter, sums: Expr, first: Load, weights: Expr, fifth: Load, next_weights: Expr
) -> Tir:
    name = "llvm.x86.avx512.pmaddubs.w.512" if emit.lanes == 16 else "llvm.x86.avx2.pmadd.ub.sw"
    halves = [
        tirx.call_llvm_pure_intrin(f"int16x{2 * emit.lanes}", name, *byte_operands(emit, *word))
        for word in ((first, weights), (fifth, next_weights))
    ]
    ones = tirx.Broadcast(tirx.IntImm("int16", 1), 2 * emit.lanes)
    return add_pair_products(emit, sums, tirx.Add(*halves), ones)


MICROKERNEL = Microkernel(
    precisions=("int8",),
    instructions=PMADDWD,
    preference=1,
    weights="int8",
    activations="uint8",
    group=4,
    narrow=True,
    accumulate=(instruction(_add_octets),),
    words_per_step=2,
    rows=4,
    unrolls=(1, 2),  # LLVM regroups more unrolled additions than that, and runs out of registers
)
