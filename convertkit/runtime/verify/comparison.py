"""Compares one output with the reference's, row by row."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..format.schema import Comparison, Precision
from .tolerance import (
    MASKED,
    NEGLIGIBLE,
    Tolerance,
    blocks,
    finite_pair,
    is_ordinary,
    row_errors,
    unmeasured,
)

_DETECTION_TIE = 1e-4  # detections whose scores differ by this share may change places


@dataclass(frozen=True)
class Expected:
    """One output of the reference, or a sample of it, flattened to rows along its last axis."""

    shape: tuple[int, ...]
    values: np.ndarray
    positions: np.ndarray | None = None  # of the values in the flat output, unless all are in order
    scores: np.ndarray | None = None  # if the values are indices: what each row chose among
    first_wins: bool = False  # whether MXNet defines the choice among equal scores
    sorted_by: np.ndarray | None = None  # if the rows are detections: the score of each
    tolerance: Tolerance | None = None  # None until it has been measured

    @classmethod
    def of(cls, output: np.ndarray) -> Expected:
        return cls(output.shape, as_rows(output))

    def taken_from(self, output: np.ndarray) -> np.ndarray:
        """The elements of an array of this shape that `values` stands for."""
        return as_rows(output) if self.positions is None else output.reshape(-1)[self.positions]

    def rounded_part(self) -> np.ndarray:
        """The numbers that rounding acts on: the values, or a choice's scores less their mean."""
        if self.scores is None:
            return self.values
        ordinary = is_ordinary(self.scores)
        total = self.scores.sum(axis=1, keepdims=True, where=ordinary, dtype=np.float64)
        return np.asarray(self.scores - total / np.maximum(ordinary.sum(axis=1, keepdims=True), 1))

    def tolerance_in(self, precision: Precision) -> Tolerance:
        return self.tolerance or unmeasured(self.rounded_part(), precision)


class Incomparable(Exception):
    """The output differs in a way that no tolerance covers."""


@dataclass(frozen=True)
class Measurement:
    """How far an output is from the expected one."""

    errors: np.ndarray  # of each row
    tolerance: Tolerance
    max_error: float  # the largest absolute error
    products: np.ndarray  # ours times theirs, ours squared and theirs squared, each summed

    @property
    def outliers(self) -> np.ndarray:
        return np.asarray(self.errors > self.tolerance.rows)

    def verdict(self) -> Comparison:
        tolerance, rows, outliers = self.tolerance, len(self.errors), self.outliers
        allowed = tolerance.outliers_allowed(rows)
        worst_outlier = self.errors[outliers].max(initial=0)
        return {
            "ok": bool(outliers.sum() <= allowed and worst_outlier <= tolerance.outlier_limit),
            "max_error": self.max_error,
            "cosine": cosine([self]),
            "row_error": float(self.errors.max(initial=0)),
            "tolerances": [float(x(tolerance.rows)) if rows else 0.0 for x in (np.min, np.max)],
            "rows": rows,
            "outliers": int(outliers.sum()),
            "outliers_allowed": allowed,
        }


def as_rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(math.prod(array.shape[:-1]), math.prod(array.shape[-1:]))


def cosine(measurements: Iterable[Measurement]) -> float:
    """Between all of our values and all of the expected ones, apart from masked scores."""
    both, ours, theirs = sum((x.products for x in measurements), np.zeros(3))
    return float(both / math.sqrt(ours) / math.sqrt(theirs) if ours and theirs else ours == theirs)


def measure(
    output: np.ndarray, expected: Expected, precision: Precision, where: np.ndarray | None = None
) -> Measurement:
    """`where` picks the elements to compare. Raises `Incomparable`."""
    if (output.shape, output.dtype) != (expected.shape, expected.values.dtype):
        ours, theirs = (
            f"{output.dtype}{list(output.shape)}",
            f"{expected.values.dtype}{list(expected.shape)}",
        )
        raise Incomparable(f"it is {ours}, and should be {theirs}")
    got, want = expected.taken_from(output), expected.values
    if where is not None:
        got = np.where(expected.taken_from(np.broadcast_to(where, output.shape)), got, want)
    special = ~(np.isfinite(got) & np.isfinite(want))
    if not np.array_equal(got[special], want[special], equal_nan=True):
        raise Incomparable("its NaNs or infinities are not where they should be")
    tolerance = expected.tolerance_in(precision)
    if expected.scores is not None:
        errors = _choice_errors(got, expected, tolerance, precision)
    else:
        got = in_expected_order(got, expected, tolerance)
        errors = value_errors(got, want, tolerance.magnitudes)
    max_error, products = _totals(got, want)
    is_vector = want.dtype.kind == "f" and expected.scores is None
    return Measurement(errors, tolerance, max_error, products if is_vector else np.zeros(3))


def compare(output: np.ndarray, expected: Expected, precision: Precision) -> Comparison:
    """The verdict on an output that is judged alone."""
    try:
        measurement = measure(output, expected, precision)
    except Incomparable as problem:
        return {"ok": False, "problem": str(problem)}
    verdict = measurement.verdict()
    verdict["ok"] &= verdict["cosine"] >= measurement.tolerance.least_cosine
    return verdict


def value_errors(got: np.ndarray, want: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """The error of each row. For integers and booleans it is 1 if any element differs."""
    if want.dtype.kind == "f":
        return row_errors(got, want, magnitudes)
    return np.asarray((got != want).any(axis=1), np.float64)


def _totals(got: np.ndarray, want: np.ndarray) -> tuple[float, np.ndarray]:
    """`max_error` and `products` of a `Measurement`."""
    max_error, largest, products = 0.0, 0.0, np.zeros(3)
    for block in blocks(want):
        ours, theirs = pair = finite_pair(got[block].reshape(-1), want[block].reshape(-1))
        max_error = max(max_error, np.abs(ours - theirs).max(initial=0))
        pair[:, theirs <= MASKED] = 0
        largest = max(largest, pair.max(initial=0), -pair.min(initial=0))
        products += [np.einsum("i,i", *x) for x in ((ours, theirs), (ours, ours), (theirs, theirs))]
    # What is left of a sum that cancels has no direction.
    return float(max_error), products * (largest > NEGLIGIBLE)


def in_expected_order(got: np.ndarray, expected: Expected, tolerance: Tolerance) -> np.ndarray:
    """Puts back the detections that only changed places with others of nearly the same score.

    Each row is used once and stays in its own image, so a missing or wrong one still shows.
    """
    if expected.sorted_by is None:
        return got
    want, magnitudes, scores = expected.values, tolerance.magnitudes, expected.sorted_by
    moved = np.flatnonzero(row_errors(got, want, magnitudes) > tolerance.rows)
    images, scores = moved // max(scores.shape[-1], 1), scores.reshape(-1)[moved]
    result, unused = got.copy(), np.ones(len(moved), bool)
    for place, image, score in zip(moved, images, scores, strict=True):
        tied = (images == image) & (np.abs(scores - score) <= _DETECTION_TIE * abs(score))
        candidates = np.flatnonzero(unused & tied)
        here = np.full(len(candidates), place)
        errors = row_errors(got[moved[candidates]], want[here], magnitudes[here])
        if len(fitting := candidates[errors <= tolerance.rows[place]]):
            result[place], unused[fitting[0]] = got[moved[fitting[0]]], False
    return result


def _choice_errors(
    got: np.ndarray, expected: Expected, tolerance: Tolerance, precision: Precision
) -> np.ndarray:
    """For each row of indices, the least error in its scores that would explain our choice."""
    if np.array_equal(got, expected.values):
        return np.zeros(len(got))
    scores = expected.rounded_part()
    ours, theirs = got.astype(np.int64), expected.values.astype(np.int64)
    if (ours != got).any() or ours.min() < 0 or ours.max() >= scores.shape[1]:
        raise Incomparable(f"it holds values that are not indices below {scores.shape[1]}")
    changed = ours != theirs
    if (np.diff(np.sort(ours[changed.any(axis=1)], axis=1), axis=1) == 0).any():
        raise Incomparable("it names an index twice")
    a, b = (np.take_along_axis(scores, x, axis=1) for x in (ours, theirs))
    if expected.first_wins and precision == "fp32" and (changed & (a == b)).any():
        raise Incomparable("among equal scores it does not choose the first")
    with np.errstate(invalid="ignore"):
        sizes = np.maximum(np.minimum(np.abs(a), np.abs(b)), tolerance.magnitudes[:, None])
        errors = np.where(changed & (a != b), np.abs(a - b) / 2 / sizes, 0)  # each score moves half
    return np.asarray(np.nan_to_num(errors, nan=1e100, posinf=1e100).max(axis=1))
