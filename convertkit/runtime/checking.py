"""Runs a loaded bundle on reference cases, and reports how far off it is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .comparison import Expected, as_rows, bound, compare
from .errors import CheckFailed
from .manifest import Manifest
from .reference import Case
from .rehearsal import rehearse

if TYPE_CHECKING:
    from .model import Model

Row = dict[str, Any]

_BEAMS = (4, 2, 7)  # attention has a kernel for up to five queries, and one for more
_MOST_TEXTS = 8  # of a case that is also decoded with beams


class Mismatch(CheckFailed):
    def __init__(self, message: str, verification: dict[str, Any]) -> None:
        super().__init__(message)
        self.verification = verification


def _before(lengths: np.ndarray, shape: tuple[int, ...], batch: int, time: int) -> np.ndarray:
    grid = np.indices(shape, sparse=True)
    return np.asarray(grid[time] < lengths.reshape(-1)[grid[batch]])


def _real_positions(
    manifest: Manifest, spec: Mapping[str, Any], case: Case, shape: tuple[int, ...]
) -> np.ndarray | None:
    """Where an output is not padding, if it runs over the positions of a text."""
    for lengths in manifest["inputs"]:
        axes = [*lengths["shape"], lengths.get("bound")]
        named = all(isinstance(axis, str) and axis in spec["shape"] for axis in axes)
        if lengths.get("role") == "length" and len(axes) == 2 and named:
            return _before(case.inputs[lengths["name"]], shape, *map(spec["shape"].index, axes))
    return None


def _compared(
    manifest: Manifest, spec: Mapping[str, Any], case: Case, shape: tuple[int, ...]
) -> np.ndarray | None:
    """Padding is compared too, unless the bundle skips it or other code recorded it."""
    if len(shape) != len(spec["shape"]):
        return None
    if padding := spec.get("padding"):
        batch = padding["batch_axis"]
        return _before(case.inputs[padding["lengths"]], shape, batch, 1 - batch)
    return _real_positions(manifest, spec, case, shape) if case.origin == "recorded" else None


def _answers(output: np.ndarray, expected: Expected, real: np.ndarray | None) -> np.ndarray:
    """For each row that is not padding, whether its top answer is the expected one."""
    got, want = expected.taken_from(output), expected.values
    if want.dtype.kind == "f" and expected.scores is None:
        same = got.argmax(axis=1) == want.argmax(axis=1)
    else:
        same = got[:, 0] == want[:, 0]
    if real is None:
        return np.asarray(same)
    return np.asarray(same[as_rows(np.broadcast_to(real, output.shape)).any(axis=1)])


def _rows(model: Model, case: Case, number: int) -> Iterator[Row]:
    manifest, precision = model.manifest, model.manifest["precision"]
    results = model(*case.inputs.values())
    for spec, output, expected in zip(manifest["outputs"], results, case.outputs, strict=True):
        if expected is None:
            continue
        row = {"output": spec["name"], "shape": list(expected.shape)}
        alike = output.shape == expected.shape
        where = _compared(manifest, spec, case, output.shape) if alike else None
        row |= compare(output, expected, precision, where)
        whole = alike and output.size and expected.values.size == output.size
        if case.origin != "made-up" and precision != "fp32" and whole:
            by_rows = expected.positions is None
            real = _real_positions(manifest, spec, case, output.shape) if by_rows else None
            same = _answers(output, expected, real)
            row |= {"answers": len(same), "answers_unchanged": int(same.sum())}
        yield row
    logits = case.outputs[0]
    generates = "generation" in manifest and case.origin == "made-up"
    if generates and logits and logits.shape[0] <= _MOST_TEXTS:
        yield from _decoded_rows(model, case, logits, _BEAMS[number % len(_BEAMS)])


def _decoded_rows(model: Model, case: Case, expected: Expected, beams: int) -> Iterator[Row]:
    manifest, shape = model.manifest, list(expected.shape)
    run = rehearse(model.library, manifest["generation"], list(case.inputs.values()), beams)
    real = _compared(manifest, manifest["outputs"][0], case, expected.shape)
    where = run.reached if real is None else run.reached & real
    errors = compare(run.logits, expected, manifest["precision"], where)
    yield {"output": f"logits with {beams} beams", "shape": shape, **errors}
    errors = compare(run.best, Expected.of(run.true_best), "fp32")
    yield {"output": "top-k", "shape": list(run.best.shape), **errors}


def described(row: Row) -> str:
    if "problem" in row:
        return str(row["problem"])
    return (
        f"largest error {row['max_error']:.3g}, cosine {row['cosine']:.6f}, relative error "
        f"{row['relative_error']:.3g}, and {row['row_error']:.3g} in the worst row"
    )


def _on_samples(rows: Sequence[Row]) -> dict[str, Any]:
    """For each output, the share of its rows whose top answer is unchanged."""
    totals: dict[str, np.ndarray] = {}
    for row in rows:
        if row.get("answers"):
            counts = np.array([row["answers_unchanged"], row["answers"]])
            totals[row["output"]] = totals.get(row["output"], 0) + counts
    shares = {name: float(same / count) for name, (same, count) in totals.items()}
    return {"top_answer_unchanged": shares} if shares else {}


def check(model: Model, cases: Sequence[Case]) -> dict[str, Any]:
    """The manifest's `verification`. Raises `Mismatch` if any output is too far off."""
    rows = [
        {"case": number, "origin": case.origin, **row}
        for number, case in enumerate(cases)
        for row in _rows(model, case, number)
    ]
    failed = [row for row in rows if not row["ok"]]
    result = {
        "status": "failed" if failed else "passed",
        "bound": bound(model.manifest["precision"]),
        "outputs": rows,
        **_on_samples([row for row in rows if row["origin"] == "samples"] or rows),
    }
    if not failed:
        return result
    recorded = all(row["origin"] == "recorded" for row in failed)
    whose = "the recorded ones" if recorded else "MXNet's"
    lines = (f"\n  {row['output']} {row['shape']}: {described(row)}" for row in failed[:8])
    message = f"the outputs differ from {whose} (needed: {result['bound']})"
    raise Mismatch(message + "".join(lines), result)
