"""How the error of a row is measured, and how large it may be.

A row is an output's last axis. Each element's error is taken relative to the element itself, or to
its row's typical magnitude where that is larger. The row's error is the root mean square of these,
or a quarter of the largest where that is more, so one wrong element shows in a row of any width.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..format.schema import Precision

MASKED = -9e3  # values below this come from a mask's constant, such as -10,000 or -1e18
NEGLIGIBLE = 1e-6  # what is left of a sum that should cancel
_PEAK_OVER_RMS = 4  # about what the largest of many rounding errors comes to
_HUGE = 1e100
_BLOCK = 2**16  # elements that are worked on at once, so that they stay in the cache
_COLUMNS_FOR_MEDIAN = 256


@dataclass(frozen=True)
class Rounding:
    """The figures that belong to a precision."""

    size: float  # the relative error that it puts into one product
    least_tolerance: float
    unmeasured_tolerance: float  # where MXNet is not at hand to measure the model
    least_cosine: float  # under this, the precision does not suit the model


ROUNDINGS: dict[Precision, Rounding] = {
    "fp32": Rounding(2**-21, 1e-4, 1e-4, 0.999),
    "fp16": Rounding(0.001, 0.005, 0.04, 0.999),
    "bf16": Rounding(0.004, 0.02, 0.09, 0.995),
    "int8x16": Rounding(0.02, 0.06, 0.14, 0.99),
    "int8": Rounding(0.025, 0.08, 0.3, 0.95),
}


@dataclass(frozen=True)
class Tolerance:
    """What one output has to meet in one case. It depends on the reference alone.

    Rounding can tip a row over, as at a threshold, and which rows it tips is chance. So a share of
    the rows may be outliers: beyond their tolerance, but within `outlier_limit`.
    """

    magnitudes: np.ndarray  # of a typical element of each row
    rows: np.ndarray  # the largest error of each row
    least_cosine: float
    outlier_share: float = 0.0
    outlier_limit: float = 0.0

    def of_rows(self, chosen: np.ndarray) -> Tolerance:
        return replace(self, magnitudes=self.magnitudes[chosen], rows=self.rows[chosen])

    def outliers_allowed(self, rows: int) -> int:
        """The expected count plus two standard deviations, and at most a quarter of the rows."""
        expected = self.outlier_share * rows
        return min(math.ceil(expected + 2 * math.sqrt(expected)), math.ceil(rows / 4))


def blocks(matrix: np.ndarray) -> Iterator[slice]:
    height, width = matrix.shape
    step = max(_BLOCK // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, height, step))


def is_ordinary(values: np.ndarray) -> np.ndarray:
    """Which values are finite, and not masked."""
    return np.asarray(np.isfinite(values) & (values > MASKED))


def _median_magnitudes(values: np.ndarray) -> np.ndarray:
    """The median of each row's magnitudes, leaving out zeros."""
    height, width = values.shape
    some = values[:, :: width // _COLUMNS_FOR_MEDIAN | 1]  # an odd step meets every field of a pair
    ranked = np.sort(np.where(is_ordinary(some), np.abs(some, dtype=np.float64), 0), axis=1)
    nonzero = np.count_nonzero(ranked, axis=1)
    return np.asarray(ranked[np.arange(height), -1 - nonzero // 2])


def _rms_magnitudes(values: np.ndarray) -> np.ndarray:
    result = np.zeros(len(values))
    for block in blocks(values):
        ordinary = is_ordinary(values[block])
        squares = np.square(np.where(ordinary, values[block], 0), dtype=np.float64).sum(axis=1)
        result[block] = np.sqrt(squares / np.maximum(ordinary.sum(axis=1), 1))
    return result


def typical_magnitudes(cases: Sequence[np.ndarray], precision: Precision) -> list[np.ndarray]:
    """For each row of one output's matrices, what its errors are relative to.

    In fp32 that is a median, so that no large element loosens the check of others. The rounding of
    a lower precision does follow a row's largest elements, so there it is the root mean square.
    A row that happens to be small carries as much rounding as the others, and counts as their size.
    """
    measure, quantile = (
        (_median_magnitudes, 0.25) if precision == "fp32" else (_rms_magnitudes, 0.5)
    )
    own = [measure(x) if x.size else np.zeros(len(x)) for x in cases]
    every = np.concatenate(own)
    usual = float(np.quantile(every[every > 0], quantile, method="lower")) if every.any() else 0.0
    largest = max(float(np.abs(x).max(initial=0, where=is_ordinary(x))) for x in cases)
    # Approximations of `exp` and the like have an absolute error, however small their result is.
    negligible = NEGLIGIBLE * (largest if NEGLIGIBLE < largest < 1 else 1)
    least = max(usual, negligible / ROUNDINGS[precision].least_tolerance)
    return [np.maximum(x, least) for x in own]


def finite_pair(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """Both in float64, with zeros where either is not finite. Their squares cannot overflow."""
    pair = np.array([got, want], np.float64)
    if not -_HUGE < pair.min(initial=0) <= pair.max(initial=0) < _HUGE:
        pair = np.where(np.isfinite(pair).all(axis=0), pair, 0).clip(-_HUGE, _HUGE)
    return pair


def row_errors(got: np.ndarray, want: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """The error of each row. Elements that are not finite on both sides count as equal."""
    result = np.zeros(len(want))
    for block in blocks(want) if want.size else ():
        ours, theirs = finite_pair(got[block], want[block])
        errors = np.abs(ours - theirs) / np.maximum(np.abs(theirs), magnitudes[block, None])
        rms = np.sqrt(np.einsum("ij,ij->i", errors, errors) / want.shape[1])
        result[block] = np.maximum(rms, errors.max(axis=1) / _PEAK_OVER_RMS)
    return result


def least_tolerance(dtype: np.dtype, precision: Precision) -> float:
    """Integers must be equal, and a float16 output is itself rounded."""
    if dtype.kind != "f":
        return 0.0
    return max(ROUNDINGS[precision].least_tolerance, 10 * float(np.finfo(dtype).eps))


def unmeasured(values: np.ndarray, precision: Precision) -> Tolerance:
    """The tolerance for a model whose own sensitivity to rounding is unknown."""
    rounding, least = ROUNDINGS[precision], least_tolerance(values.dtype, precision)
    (magnitudes,) = typical_magnitudes([values], precision)
    rows = np.full(len(values), least and max(least, rounding.unmeasured_tolerance))
    return Tolerance(magnitudes, rows, rounding.least_cosine)
