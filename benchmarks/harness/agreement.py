"""Whether an engine gives the original's outputs. A time means nothing unless it does."""

from __future__ import annotations

import difflib
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.workers import Worker

FP32_ERROR = 1e-4  # of the largest output
# Below fp32, these catch a broken engine and no more: ONNX Runtime's int8 has a cosine of 0.90.
LEAST_COSINE, LEAST_COSINE_OF_PEERS = 0.99, 0.85
LEAST_OVERLAP = 0.85  # of generated tokens, or of labels


def output(worker: Worker, work: Path) -> Any:
    """What the worker gives for its request: labels, lists of token ids, or an array.

    Texts take seconds, so a worker that has already run is not asked for them again.
    """
    if "texts" in worker.request:
        return [answer["label"] for answer in worker.results or worker.ask()["results"]]
    if "options" in worker.request:
        return worker.results or worker.ask()["results"]
    path = work / f"result-{worker.process.pid}.npy"
    worker.ask(save=path)
    result = np.load(path)
    path.unlink()
    return result


def largest_change(ours: Worker, other: Worker, work: Path) -> float | None:
    """The most that a score or an output differs between two bundles, unless they generate."""
    if "options" in ours.request:
        return None
    if "texts" in ours.request:
        got, want = ([list(x["scores"].values()) for x in y.results] for y in (ours, other))
    else:
        got, want = output(ours, work), output(other, work)
    return closeness(np.array(got), np.array(want))["error"]


def closeness(got: np.ndarray, want: np.ndarray) -> dict[str, float]:
    if got.shape != want.shape:
        raise SystemExit(f"an engine gave the shape {got.shape} in place of {want.shape}")
    got, want = (x.astype(np.float64).ravel() for x in (got, want))
    return {
        "error": float(abs(got - want).max()),
        "largest": float(abs(want).max()),
        "cosine": float(got @ want / np.linalg.norm(got) / np.linalg.norm(want)),
    }


def likeness(got: list[list[int]], want: list[list[int]]) -> dict[str, float]:
    pairs = list(zip(got, want, strict=True))
    return {
        "texts": len(pairs),
        "equal": sum(a == b for a, b in pairs),
        "tokens": sum(map(len, got)),
        "overlap": statistics.mean(difflib.SequenceMatcher(None, *x).ratio() for x in pairs),
    }


def _words(texts: list[list[int]]) -> list[list[int]]:
    """Without T5's start and end, 0 and 1, which only some engines give."""
    return [[token for token in text if token > 1] for text in texts]


def judge(got: Any, want: Any, precision: str, ours: bool) -> dict[str, Any]:
    """The figures, and under "agrees" whether they are good enough."""
    if isinstance(want, list) and isinstance(want[0], str):
        changed = sum(a != b for a, b in zip(got, want, strict=True))
        found = {"labels": len(want), "changed": changed}
        agrees = 1 - changed / len(want) >= (1 if precision == "fp32" else LEAST_OVERLAP)
    elif isinstance(want, list):
        found = likeness(_words(got), _words(want))
        # CTranslate2's search is not Transformers', so it need not find the very same tokens.
        exact = ours and precision == "fp32"
        agrees = found["equal"] == found["texts"] if exact else found["overlap"] >= LEAST_OVERLAP
    else:
        found = closeness(got, want)
        if precision == "fp32":
            agrees = found["error"] <= FP32_ERROR * found["largest"]
        else:
            agrees = found["cosine"] >= (LEAST_COSINE if ours else LEAST_COSINE_OF_PEERS)
    return found | {"agrees": agrees}


def describe(found: dict[str, Any]) -> str:
    if "labels" in found:
        text = "{changed} of {labels} labels changed"
    elif "texts" in found:
        text = "{equal} of {texts} texts equal, overlap {overlap:.3f}, {tokens} tokens"
    else:
        text = "largest error {error:.1e} of {largest:.3g}, cosine {cosine:.5f}"
    return text.format(**found) + ("" if found["agrees"] else ": WRONG")
