"""How close a result has to be to MXNet's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convertkit.runtime.manifest import Manifest

# In fp32, each error must stay below this share of (the element + the output's largest magnitude).
_TOLERANCE = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-4}
# In a lower precision: the least cosine, or for integer outputs the least share of equal elements.
_COSINE = {"fp16": 0.999, "bf16": 0.995, "int8x16": 0.99, "int8": 0.95}
_AGREEMENT = 0.5


def _ordinary(values: np.ndarray) -> np.ndarray:
    """All but a mask's constant, such as -1e18, which would hide the errors of the others."""
    least = values.min(initial=0)
    return (values != least) | (least > -1e4)


def compare(got: np.ndarray, want: np.ndarray, precision: str) -> dict[str, Any]:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        problem = (
            f"it is {got.dtype}{list(got.shape)}, and MXNet's is {want.dtype}{list(want.shape)}"
        )
        return {"ok": False, "problem": problem}
    real = want.dtype.kind == "f"
    finite = np.isfinite(got) & np.isfinite(want)
    if real and not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return {"ok": False, "problem": "its NaNs or infinities are not where MXNet's are"}
    a, b = got[finite].astype(np.float64), want[finite].astype(np.float64)
    error = np.abs(a - b)
    ordinary = _ordinary(b)
    lengths = np.linalg.norm(a[ordinary]) * np.linalg.norm(b[ordinary])
    cosine = (
        float(a[ordinary] @ b[ordinary] / lengths) if lengths else float(not error[ordinary].any())
    )
    if not real:
        ok = (
            np.array_equal(got, want)
            if precision == "fp32"
            else not got.size or np.mean(got == want) >= _AGREEMENT
        )
    elif precision == "fp32":
        scale = np.abs(b[ordinary]).max(initial=0)
        ok = bool((error <= _TOLERANCE[want.dtype.name] * (np.abs(b) + scale) + 1e-6).all())
    else:
        ok = cosine >= _COSINE[precision]
    return {"ok": bool(ok), "max_error": float(error.max(initial=0)), "cosine": cosine}


def compare_outputs(
    manifest: Manifest,
    inputs: Mapping[str, np.ndarray],
    got: Sequence[np.ndarray],
    want: Sequence[np.ndarray],
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for spec, ours, theirs in zip(manifest["outputs"], got, want, strict=True):
        if (padding := spec.get("padding")) and ours.shape == theirs.shape:
            axis = padding["batch_axis"]
            valid = np.arange(ours.shape[1 - axis]) < inputs[padding["lengths"]].reshape(-1, 1)
            ours, theirs = (np.moveaxis(x, axis, 0)[valid] for x in (ours, theirs))
        rows.append(
            {
                "output": spec["name"],
                "shape": list(want[len(rows)].shape),
                **compare(ours, theirs, manifest["precision"]),
            }
        )
    return rows


def bound(precision: str) -> str:
    if precision == "fp32":
        return f"error within {_TOLERANCE['float32']:g} of each output's scale"
    return f"cosine at least {_COSINE[precision]}"
