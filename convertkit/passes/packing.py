"""How the weights of a dense layer are stored, and how its input is prepared to meet them.

A matrix of N outputs by K inputs becomes panels of `panel` outputs:
`[N / panel][K / group][panel]`, padded with zeros. Each element is a word of `group` consecutive
inputs, which is what one lane of a dot-product instruction consumes. A kernel thus reads a panel
front to back.
"""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from convertkit.ir import expr
from convertkit.ir.expr import Expr, cast
from convertkit.ir.tensor import Array

Floats = NDArray[np.float32]

_STORED = {
    "float32": np.float32,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "int8": np.int8,
}

# Rotated weights are spread like a normal distribution, so the few that meet in one 16-bit sum are
# never all large. Bounding their sum, and not each of them, frees a bit. These are the largest
# activations that share it best between the two sides, by the number of products in a sum.
_ROTATED_LEVELS = {2: 255, 4: 191}
_ROWS_IN_CACHE = 64


@dataclass(frozen=True)
class WeightFormat:
    panel: int
    weights: str = "float32"  # or float16, bfloat16, int8
    activations: str = "float32"  # or float16, bfloat16, or quantized: uint8, int16
    group: int = 1
    depth_multiple: int = 1
    narrow: bool = False  # 7-bit integers on both sides, so that four products fit in 16 bits
    narrow_activations: bool = False  # 7-bit activations alone, so that two products do
    # How many products a microkernel that reads these weights may add up in 16 bits: 2 or 4.
    products_in_int16: int | None = None
    rotated: bool = False  # whether both operands are rotated, as `passes/rotation.py` describes
    # Whether a float32 matrix is stored in bfloat16 if that changes none of its values.
    lossless_bfloat16: bool = False

    @property
    def word(self) -> str:
        size = np.dtype(_STORED[self.weights]).itemsize
        return self.weights if self.group == 1 else f"int{8 * size * self.group}"

    @property
    def quantized(self) -> bool:
        """Whether activations are quantized, so that products are summed as integers."""
        return "int" in self.activations

    def depth(self, inputs: int) -> int:
        step = max(self.group, self.depth_multiple)
        return -(-inputs // step) * step

    def shape(self, outputs: int, inputs: int) -> tuple[int, int, int]:
        return -(-outputs // self.panel), self.depth(inputs) // self.group, self.panel

    def pack(self, matrix: Floats) -> Array:
        return self.in_panels(self.quantize(matrix) if self.weights == "int8" else matrix)

    def in_panels(self, matrix: Array) -> Array:
        """Lays out a matrix, which in int8 holds codes already."""
        panels, words, _ = self.shape(*matrix.shape)
        padded = np.zeros((panels * self.panel, words * self.group), _STORED[self.weights])
        padded[: len(matrix), : matrix.shape[1]] = matrix
        return padded.view(self.word).reshape(panels, self.panel, words).transpose(0, 2, 1)

    def levels(self, inputs: int) -> int:
        """The largest quantized activation for which a whole sum still fits in int32."""
        seven_bits = self.narrow or self.narrow_activations
        most = 127 if seven_bits else expr.exact_range(self.activations)[1]
        if self.rotated and self.products_in_int16:
            most = _ROTATED_LEVELS[self.products_in_int16]
        return min(most, (2**31 - 1) // (127 * inputs))

    def scales(self, matrix: Floats) -> Floats:
        """The int8 scale of each output channel."""
        largest: Floats = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
        if not (self.rotated and (products := self.products_in_int16)):
            return largest / np.float32(63 if self.narrow else 127)
        # Rounding may add half a unit to each weight of a sum.
        room = (2**15 - 1) // _ROTATED_LEVELS[products] - products // 2
        parts = np.split(matrix, range(_ROWS_IN_CACHE, len(matrix), _ROWS_IN_CACHE))
        sums = np.concatenate([_largest_sums(part, products) for part in parts])
        scales: Floats = np.maximum(largest / np.float32(127), sums / np.float32(room))
        return scales

    def quantize(self, matrix: Floats) -> Floats:
        return self.codes(matrix, self.scales(matrix))

    @staticmethod
    def codes(matrix: Floats, scales: Floats) -> Floats:
        scaled: Floats = matrix / np.maximum(scales, np.finfo(np.float32).tiny)[:, None]
        np.rint(scaled, out=scaled)
        return scaled

    def rounded_sums(self, matrix: Floats) -> Floats:
        sums: Floats = self.quantize(matrix).sum(axis=1)
        return sums * self.scales(matrix)


def _largest_sums(matrix: Floats, products: int) -> Floats:
    """For each row, the greatest magnitude that a 16-bit sum has with any inputs from 0 to 1.

    Such a sum takes two neighbours. With four products, it takes the same two of the next word too.
    """
    padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % 8)])
    largest = np.zeros(len(matrix), np.float32)
    for of_one_sign in (np.maximum(padded, 0), np.maximum(-padded, 0)):
        pairs = of_one_sign[:, 0::2] + of_one_sign[:, 1::2]
        sums = [pairs] if products == 2 else [pairs[:, n::4] + pairs[:, n + 2 :: 4] for n in (0, 1)]
        for each in sums:
            np.maximum(largest, each.max(axis=1), out=largest)
    return largest


def fits_bfloat16(matrix: Array) -> bool:
    """Whether bfloat16 holds a float32 matrix exactly, as it does weights trained in it."""
    bits = np.asarray(matrix, np.float32).view(np.uint32)
    return not np.bitwise_or.reduce(bits, axis=None) & 0xFFFF


def bfloat16_bits(x: Expr) -> Expr:
    """Rounds to nearest, with ties to even."""
    bits = expr.reinterpret(x, "uint32")
    return cast((bits + 0x7FFF + (bits / 0x10000 & 1)) / 0x10000, "uint16")
