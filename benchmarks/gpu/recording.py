"""Records the answers that a GPU must give, from an fp32 bundle for the CPU.

Rounding can decide a near tie either way, so the CPU answers again many times, with an error in
its weights that is well above the precision's. A text whose answer then changes is left out, and
the furthest that any score moves is the tolerance. The GPU has no part in either.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.gpu.steps import Result, score_error
from convertkit.runtime.model import Model

# Relative, and random for each weight. Rounding to float16 has a deviation of about 2e-4.
_NOISE = {"fp32": 2e-5, "fp16": 2e-3}
_DRAWS = 24


def _disturbed(model: Model, noise: float) -> Iterator[None]:
    """Gives the loaded weights a new error for each turn of a loop, and then restores them."""
    arrays = [x for x in map(model.library.array, model.library.weights) if x.dtype == np.float32]
    originals, random = [x.copy() for x in arrays], np.random.default_rng(0)
    for size in [noise] * _DRAWS + [0]:
        for array, original in zip(arrays, originals, strict=True):
            array[...] = original * random.normal(1, size, array.shape)
        yield


def record(model: Model, texts: list[Any], options: Result, precision: str) -> Result:
    """The texts with no near tie, their answers from `predict`, and the tolerance of a score."""
    answers = model.predict(texts, **options)
    errors = np.zeros(len(texts))
    for _ in _disturbed(model, _NOISE[precision]):
        errors = np.maximum(
            errors, list(map(score_error, model.predict(texts, **options), answers))
        )
    stable = np.flatnonzero(np.isfinite(errors))
    if 2 * len(stable) < len(texts):
        raise SystemExit(
            f"only {len(stable)} of {len(texts)} texts have no near tie in {precision}"
        )
    return {
        "texts": [texts[n] for n in stable],
        "options": options,
        "answers": [answers[n] for n in stable],
        "tolerance": errors[stable].max(),
    }
