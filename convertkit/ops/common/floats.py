"""Floating-point constants, attributes and tables, rounded as MXNet rounds them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convertkit.ir.expr import Expr
from convertkit.ir.program import require
from convertkit.ir.tensor import Constant, Tensor

Floats = tuple[float, ...]
Float64s = NDArray[np.float64]

FLOAT32_PI = np.float32(math.pi)  # as MXNet holds it, for every dtype
EXACT_IN_FLOAT32 = 2**24  # float32 holds every integer up to here


def as_float32(value: float) -> float:
    """An attribute as MXNet holds it, in float32 whatever the dtype of the data."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def table(size: int, dtype: str, values: Callable[[Float64s], NDArray[Any]]) -> Tensor:
    """A constant vector: `values` of the positions 0, 1, ... in float64.

    A kernel may fuse a product with a sum, and so round once where MXNet rounds twice. That matters
    for values that are then truncated or compared.
    """
    require(size, f"the result would have the negative size {size}")

    def make() -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return values(np.arange(size, dtype=np.float64)).astype(dtype)

    return Tensor([size], dtype, Constant(make))


def squared(x: Expr) -> Expr:
    return x * x
