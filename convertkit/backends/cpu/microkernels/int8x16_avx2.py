"""int8 weights with int16 inputs, on x86. A word is two of either. Accumulators are int32.

The weights are widened to int16 in a register. They and the products need registers of their own,
so the tile has four rows.
"""

from __future__ import annotations

from tvm import tirx

from convertkit.backends.cpu.microkernels.base import (
    PMADDWD,
    Microkernel,
    add_pair_products,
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
    return add_pair_products(emit, accumulator, inputs, widened)


MICROKERNEL = Microkernel(
    precisions=("int8x16",),
    instructions=PMADDWD,
    preference=1,
    weights="int8",
    activations="int16",
    group=2,
    accumulate=(instruction(_add_pairs),),
    rows=4,
    unrolls=(1, 2),  # LLVM regroups more unrolled additions than that, and runs out of registers
)
