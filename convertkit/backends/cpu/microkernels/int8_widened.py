"""int8 weights on any CPU. A word is one weight, which is converted to float32 in a register.

The converted weights need registers of their own, so the tile has five rows and not six.
"""

from __future__ import annotations

from convertkit.backends.cpu.microkernels.base import Microkernel, multiply_add
from convertkit.ir.expr import cast

MICROKERNEL = Microkernel(
    precisions=("int8", "int8x16"),
    weights="int8",
    activations="float32",
    accumulate=(multiply_add(lambda word: cast(word, "float32")),),
    rows=5,
)
