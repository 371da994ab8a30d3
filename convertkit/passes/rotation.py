"""Rotates both operands of an int8 dense layer, so that rounding them loses less.

A few features of a transformer's activations are many times larger than the rest. They set the
scale with which a whole row is quantized, and they multiply the rounding errors of their weights. A
Hadamard matrix H is orthogonal, so `x . w = (H x) . (H w)`, and it spreads each outlier evenly over
a block of 256 features. That needs no sample of the data.

    before:  %y[i, j] = sum(k: %x[i, k] * %w[j, k])
    after:   %codes[i, k] = quantized (H (factors * %x[i]))[k]
             %y[i, j] = dequantized dot(k: %codes[i, k], H (%w[j] / factors))

Each block of the input is first multiplied by `factors`, and the weights are divided by them:

- Their signs keep a row's mean, which H alone would gather in one element, spread over the block.
- Their sizes even out the columns of the weights, moving half of any imbalance to the input.
  They also damp the features that a norm before the layer has amplified, as GPT-2's last one does.

Blocks are rotated in order and in place. If the row is no multiple of a block, the last one is
moved back to end with the row, and rotates some elements a second time. So nothing is padded.
"""

from __future__ import annotations

import functools

import numpy as np

from convertkit.ir.dims import Axis
from convertkit.ir.nodes import Binary, Const, Expr, Load
from convertkit.ir.tensor import Array, Map, Tensor
from convertkit.passes.constants import is_constant
from convertkit.passes.packing import Floats

# Shorter rows are not rotated. An outlier spoils them less, and transformers hardly have any.
SMALLEST_BLOCK = 128
_LARGEST_BLOCK = 256
_MOST_STEPS_BACK = 8  # from a layer's input, in search of a norm
_LEAST_BALANCE = 1e-12  # for a column of zeros, since weights are divided by it


@functools.cache
def _hadamard(size: int) -> Floats:
    """Sylvester's matrix of ones and minus ones. `size` is a power of two."""
    if size == 1:
        return np.ones((1, 1), np.float32)
    half = _hadamard(size // 2)
    return np.block([[half, half], [half, -half]])


def blocks(inputs: int) -> tuple[int, int]:
    """The number of blocks that cover a row, and their size."""
    size = _LARGEST_BLOCK if inputs >= _LARGEST_BLOCK else SMALLEST_BLOCK
    return -(-inputs // size), size


def norm_gain(x: Expr, k: Axis) -> Expr | None:
    """The constant that last multiplied each feature `k` of `x`, such as a norm's gamma."""
    for _ in range(_MOST_STEPS_BACK):
        match x:
            case Binary(kind="mul", right=gain) if gain.free == {k} and is_constant(gain):
                return gain
            case Binary(kind="mul", right=Const()):  # as T5 scales what its logits are made from
                x = x.left
            case Binary(kind="add", right=shift) if is_constant(shift):
                x = x.left
            case Load(tensor=Tensor(op=Map(place=None))):
                x = x.tensor.inlined(x.indices)
            case _:
                break
    return None


def input_factors(matrix: Floats, gain: Array | None = None) -> Floats:
    """The factors of each block, `[block][element]`, for a matrix of outputs by inputs.

    `gain` has the values of the input's `norm_gain`.
    """
    inputs = matrix.shape[1]
    count, size = blocks(inputs)
    # If all inputs are equally large, the root of each column's norm gives the least error.
    balance = np.einsum("nk,nk->k", matrix, matrix, dtype=np.float64) ** 0.25
    if gain is not None and 0 < (usual := np.median(np.abs(gain))) < np.inf:
        # A small gain says little, since norms often give one to their largest features.
        balance /= np.maximum(np.abs(gain) / usual, 1)
    balance = np.where(np.isfinite(balance), balance, 0)  # packing refuses such weights
    balance = np.maximum(balance / (balance.max() or 1), _LEAST_BALANCE)
    # Where the last block overlaps the one before, that one has balanced the elements already.
    balance = np.insert(balance, (count - 1) * size, np.ones(count * size - inputs))
    # A flattened Hadamard matrix is a sign pattern whose own transform is flat.
    signs = _hadamard(16).reshape(-1)[:size]
    return np.asarray(balance.reshape(count, size) * signs / size**0.5, np.float32)


def rotated_weights(matrix: Floats, factors: Floats) -> Floats:
    """The matrix that gives the same products with rotated inputs as `matrix` with plain ones.

    It sums in float64. In float32, the order in which BLAS adds would decide how some weights are
    rounded to 8 bits, and that order varies with the CPU and the number of threads.
    """
    rotated, size = np.array(matrix, order="C"), factors.shape[1]
    for number, its_factors in enumerate(factors):
        start = min(number * size, matrix.shape[1] - size)
        block = rotated[:, start : start + size]
        with np.errstate(all="ignore"):  # packing refuses what is not finite
            block[:] = block @ (_hadamard(size) / (its_factors[:, None].astype(np.float64) * size))
    return rotated
