"""int8 on x86 without VNNI, over the same 8-bit weights as VNNI reads. A word is four of either.

`pmaddubsw` adds pairs of products in 16 bits and saturates. With inputs of 7 bits a pair is at most
2 * 127 * 127, which fits. Two words would not, so each is widened to int32 by itself: three
instructions a word, where `int8_avx2.py` needs five for two. The products need registers of their
own, so the tile has four rows.

Rotated layers bound each pair of weights instead, so that their inputs keep 8 bits.
"""

from __future__ import annotations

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


def _add_quads(emit: Emitter, accumulator: Expr, first: Load, weights: Expr) -> Tir:
    return add_neighbours(emit, accumulator, byte_pair_products(emit, first, weights))


MICROKERNEL = Microkernel(
    precisions=("int8",),
    instructions=PMADDWD,
    preference=1,
    weights="int8",
    activations="uint8",
    group=4,
    narrow_activations=True,
    accumulate=(instruction(_add_quads),),
    rows=4,
    unrolls=(1, 2),  # LLVM regroups more unrolled additions than that, and runs out of registers
)
