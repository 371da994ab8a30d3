"""bfloat16 weights on any CPU. A word holds two, and each is widened to float32 in a register.

The widened weights need registers of their own, so the tile has five rows and not six.
"""

from __future__ import annotations

from convertkit.backends.cpu.microkernels.base import Microkernel, multiply_add
from convertkit.ir.expr import reinterpret

MICROKERNEL = Microkernel(
    precisions=("bf16",),
    weights="bfloat16",
    activations="float32",
    group=2,
    accumulate=(
        multiply_add(lambda word: reinterpret(word * 0x10000, "float32")),  # the low half
        multiply_add(lambda word: reinterpret(word & -0x10000, "float32")),
    ),
    rows=5,
)
