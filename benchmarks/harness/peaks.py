"""The most that this machine can do: arithmetic in registers, and reading memory."""

from __future__ import annotations

import ctypes
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

# The function of peaks.c for each dtype of a product's inputs. bfloat16 is stored as uint16.
_FUNCTIONS = {"float32": "float32", "uint16": "bfloat16", "int16": "int16", "uint8": "int8"}
_ROUNDS = 10**7
_BLOCK = 2**27  # floats for each thread to read, far more than a cache holds


def _best_rate(work: Callable[[Any], float], shares: Sequence[Any]) -> float:
    """Billions a second of what `work` counts, with a thread for each share."""
    rates = []
    with ThreadPoolExecutor(len(shares)) as pool:
        for _ in range(9):
            started = time.perf_counter()
            done = sum(pool.map(work, shares))
            rates.append(done / (time.perf_counter() - started) / 1e9)
    return max(rates)


def bandwidth(threads: int) -> float:
    """GB/s at which the threads together read memory."""

    def read(block: np.ndarray) -> float:
        block.max()
        return block.nbytes

    return _best_rate(read, [np.ones(_BLOCK, np.float32) for _ in range(threads)])


def arithmetic(threads: int, work: Path) -> dict[str, float]:
    """GFLOP/s of the threads together, for each dtype that the CPU has a multiply-add for."""
    path = work / "peaks.so"
    flags = ["-O2", "-march=native", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, Path(__file__).with_suffix(".c"), "-o", path], check=True)
    library, rates = ctypes.CDLL(str(path)), {}
    for dtype, name in _FUNCTIONS.items():
        if function := getattr(library, name, None):
            function.argtypes, function.restype = [ctypes.c_int64], ctypes.c_double
            rates[dtype] = _best_rate(function, [_ROUNDS] * threads)
    return rates
