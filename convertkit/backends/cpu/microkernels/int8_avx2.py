"""int8 on x86 without VNNI. A word is four uint8 inputs or four int8 weights.

`pmaddubsw` adds products in 16 bits and saturates, so both sides are kept to 7 bits. Then the
products of two words fit as well, and a step widens to int32 only once for both. The products need
registers of their own, so the tile has four rows.

Rotated layers bound each such sum instead, and get about half a bit more on each side. Their
scales, in `passes/packing.py`, depend on which four products meet in a sum here.
"""

from __future__ import annotations

from tvm import tirx

from convertkit.backends.cpu.microkernels.base import (
    PMADDWD,
    Microkernel,
    add_neighbours,
    byte_pair_products,
    instruction,
)
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir.nodes import Expr, Load


def _add_octets(
    emit: Emitter, accumulator: Expr, first: Load, weights: Expr, fifth: Load, next_weights: Expr
) -> Tir:
    halves = byte_pair_products(emit, first, weights), byte_pair_products(emit, fifth, next_weights)
    return add_neighbours(emit, accumulator, tirx.Add(*halves))


MICROKERNEL = Microkernel(
    precisions=("int8",),
    instructions=PMADDWD,
    preference=2,
    weights="int8",
    activations="uint8",
    group=4,
    narrow=True,
    accumulate=(instruction(_add_octets),),
    words_per_step=2,
    rows=4,
    unrolls=(1, 2),  # LLVM regroups more unrolled additions than that, and runs out of registers
)
