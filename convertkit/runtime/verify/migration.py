"""Gives a tolerance to a stored reference that has none, as those of release 0.1 have not.

MXNet is no longer at hand, so the tolerance is rebuilt from the bounds that the bundle was verified
with, and from the figures that its manifest recorded.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..format.schema import Precision, Verification
from .comparison import Expected
from .tolerance import NEGLIGIBLE, Tolerance, is_ordinary, unmeasured

_OUTLIER_SHARE_IF_NOT_RUN = 0.05
_OUTLIER_LIMIT_IF_NOT_RUN = 1.0


def _in_fp32(expected: Expected, arrays: Mapping[str, np.ndarray], plain: Tolerance) -> Tolerance:
    """Errors were relative to the output's largest magnitude, with MXNet's own rounding added."""
    values, zero = expected.values, np.zeros(1)
    largest = np.abs(values).max(initial=0, where=is_ordinary(values))
    scale = max(float(largest), arrays.get("scale", zero).item(), NEGLIGIBLE)
    usual = min(4 * arrays.get("rounding", zero).item() / scale, 1e-3)
    added = np.clip(100 * arrays.get("unstable", zero) / scale, usual, 3e-3)
    rows = plain.rows + added + NEGLIGIBLE / scale
    return replace(plain, magnitudes=np.full(len(values), scale), rows=rows)


def migrated_tolerance(
    expected: Expected,
    arrays: Mapping[str, np.ndarray],
    name: str,
    precision: Precision,
    verification: Verification,
) -> Tolerance:
    """`arrays` are those that the reference has for this output, by their keys' stems."""
    plain = unmeasured(expected.rounded_part(), precision)
    if expected.scores is not None or expected.values.dtype.kind != "f":
        return plain
    if precision == "fp32":
        return _in_fp32(expected, arrays, plain)
    if verification["status"] != "passed":
        return replace(
            plain, outlier_share=_OUTLIER_SHARE_IF_NOT_RUN, outlier_limit=_OUTLIER_LIMIT_IF_NOT_RUN
        )
    rows = [row for row in verification["outputs"] if row["output"] == name]
    counts = ((row.get("noisy_rows") or row.get("outliers"), row.get("rows")) for row in rows)
    shares = [outliers / total for outliers, total in counts if outliers and total]
    if not shares:
        return plain
    # Another CPU, or a sample of the rows, can be somewhat further off than what was recorded.
    return replace(
        plain,
        least_cosine=min(plain.least_cosine, 2 * min(row["cosine"] for row in rows) - 1),
        outlier_share=max(shares),
        outlier_limit=2 * max(row["row_error"] for row in rows),
    )
