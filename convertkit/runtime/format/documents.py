"""Prepares values for JSON, which has no words for NaN and the infinities."""

from __future__ import annotations

import math
from typing import Any


def finite(value: Any) -> Any:
    """A copy of a document, with None for each number that is not finite."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return value
