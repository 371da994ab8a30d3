"""float32 on any CPU. A word is one weight.

With six rows, each vector of weights is used six times and each input two or four times. That keeps
both multiply units busy, and leaves a quarter of the registers for the operands.
"""

from __future__ import annotations

from convertkit.backends.cpu.microkernels.base import Microkernel, multiply_add

MICROKERNEL = Microkernel(
    precisions=("fp32",),
    weights="float32",
    activations="float32",
    accumulate=(multiply_add(lambda word: word),),
    rows=6,
)
