"""Compares two whole arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from convertkit.runtime import comparison


def compare(got: np.ndarray, want: np.ndarray, precision: str) -> dict[str, Any]:
    return comparison.compare(got, comparison.Expected.of(want), precision)
