"""Adds to an array the kind of error that rounding would."""

from __future__ import annotations

import numpy as np


def disturbed(
    array: np.ndarray, size: float, random: np.random.Generator, by_row: bool = False
) -> np.ndarray:
    """A copy with a random error of `size`, relative to each element or to its row's RMS.

    An array of whole numbers stays as it is: it may hold indices, and nothing would round it.
    """
    if array.dtype.kind != "f" or all(np.array_equal(x, x.round()) for x in _head_then_all(array)):
        return array
    size = max(size, float(np.finfo(array.dtype).eps))
    noise = random.random(array.shape, np.float32)
    noise -= 0.5
    noise *= size * 12**0.5  # uniform, with a standard deviation of `size`
    with np.errstate(invalid="ignore", over="ignore"):
        if by_row and array.ndim > 1:
            axes = tuple(range(1, array.ndim))
            noise *= np.sqrt(np.square(array, dtype=np.float32).mean(axes, keepdims=True))
        else:
            noise *= array
        return np.asarray(array + np.where(np.isfinite(noise), noise, 0), array.dtype)


def _head_then_all(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first elements and then the whole array, so that a failing test can stop early."""
    return array.reshape(-1)[:64], array
