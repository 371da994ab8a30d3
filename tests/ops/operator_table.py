"""The rows of every file in tables/."""

import importlib
import pkgutil

import numpy as np

from tests.ops import rows, tables
from tests.ops.rows import ROWS, TESTED_ELSEWHERE

__all__ = ["ROWS", "TESTED_ELSEWHERE", "batches"]

for table in pkgutil.iter_modules(tables.__path__):
    # Each table has the same inputs, whatever the others draw.
    rows.RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state
    importlib.import_module(f"{tables.__name__}.{table.name}")


def batches(chosen, size):
    """Rows that can share a graph, by a name for each group. One bundle for many saves time."""
    groups = {}
    for row in chosen:
        groups.setdefault((row.family, row.numpy_shapes), []).append(row)
    return {
        f"{family}{'' if numpy_shapes else '-1.x'}-{start // size}": group[start : start + size]
        for (family, numpy_shapes), group in groups.items()
        for start in range(0, len(group), size)
    }
