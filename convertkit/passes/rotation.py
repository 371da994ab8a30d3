"""Rotates both operands of an int8 dense layer, so that rounding them loses less.

A few features of a transformer's activations are many times larger than the rest. They set the
step with which a whole row is rounded, and they multiply the rounding errors of their weights. A
Hadamard matrix H is orthogonal, so `x . w = (H x) . (H w)`, and it spreads each outlier evenly over
a block of 64 features. That needs no sample of the data.

Each block of the input is first multiplied by `factors`, and the weights are divided by them:

- Their signs keep a row's mean, which H alone would gather in one element, spread over the block.
- Their sizes even out the columns of the weights, moving half of any imbalance to the input.

Blocks are rotated in order and in place. If the row is no multiple of a block, the last one is
moved back to end with the row, and rotates some elements a second time. So nothing is padded.
"""

from __future__ import annotations

import functools

import numpy as np

from convertkit.passes.packing import Floats

BLOCK = 64

_HADAMARD = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6)
# The entries of an 8 x 8 Hadamard matrix. Their own transform has one magnitude throughout.
_SIGNS = _HADAMARD[:8, :8].reshape(BLOCK)
_LEAST_BALANCE = 1e-12  # for a column of zeros, since weights are divided by it


def block_count(inputs: int) -> int:
    return -(-inputs // BLOCK)


def input_factors(matrix: Floats) -> Floats:
    """The factors of each block, `[block][element]`, for a matrix of outputs by inputs."""
    inputs = matrix.shape[1]
    whole, rest = inputs // BLOCK * BLOCK, inputs % BLOCK
    # If all inputs are equally large, the root of each column's norm gives the least error.
    balance = np.einsum("nk,nk->k", matrix, matrix, dtype=np.float64) ** 0.25
    balance = np.where(np.isfinite(balance), balance, 0)  # packing refuses such weights
    balance = np.maximum(balance / (balance.max() or 1), _LEAST_BALANCE)
    balanced_already = np.ones(-rest % BLOCK)
    blocks = np.concatenate([balance[:whole], balanced_already, balance[whole:]])
    return np.asarray(blocks.reshape(-1, BLOCK) * _SIGNS / BLOCK**0.5, np.float32)


def rotated_weights(matrix: Floats, factors: Floats) -> Floats:
    """The matrix that gives the same products with rotated inputs as `matrix` with plain ones."""
    rotated = np.array(matrix, order="C")
    for number, its_factors in enumerate(factors):
        start = min(number * BLOCK, matrix.shape[1] - BLOCK)
        block = rotated[:, start : start + BLOCK]
        with np.errstate(all="ignore"):  # packing refuses what is not finite
            block[:] = block @ (_HADAMARD / (its_factors[:, None] * BLOCK))
    return rotated
