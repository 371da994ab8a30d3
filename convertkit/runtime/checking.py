"""Runs a loaded bundle on reference cases, and reports how far off it is.

In a lower precision, rounding puts a few rows of a real model outside the bound, above all on
made-up tokens. Such rows are excused as noise if they are few, and if their values stay the same
when the batch is rotated: a faulty kernel depends on the position in the batch, and rounding does
not. A faulty converter would pass that test too, so a conversion that finds noisy rows also checks
the model in fp32.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .comparison import Expected, as_rows, bound, compare, far_rows
from .errors import CheckFailed
from .generation.rehearsal import rehearse
from .manifest import batch_names
from .reference import Case
from .schema import (
    ArraySpec,
    CheckedOutput,
    Compared,
    Comparison,
    Manifest,
    Output,
    Precision,
    Verification,
)

if TYPE_CHECKING:
    from .model import Model

_Finding = tuple[str, tuple[int, ...], Comparison]  # an output's name, its shape and the verdict

_FEW = 0.2  # the share of noisy rows above which a case counts as noisy
_BEAMS = (4, 2, 7)  # attention has a kernel for up to five queries, and one for more
_MOST_TEXTS = 8  # larger cases are not also decoded with beams


class Mismatch(CheckFailed):
    def __init__(self, message: str, verification: Verification) -> None:
        super().__init__(message)
        self.verification = verification


def _before(lengths: np.ndarray, shape: tuple[int, ...], batch: int, time: int) -> np.ndarray:
    grid = np.indices(shape, sparse=True)
    return np.asarray(grid[time] < lengths.reshape(-1)[grid[batch]])


def _real_positions(
    manifest: Manifest, spec: Output, case: Case, shape: tuple[int, ...]
) -> np.ndarray | None:
    """A mask of the output's unpadded positions, or None if no input gives their number."""
    for lengths in manifest["inputs"]:
        if lengths.get("role") != "length" or len(lengths["shape"]) != 1:
            continue
        axes = lengths["shape"][0], lengths["bound"]
        if all(isinstance(axis, str) and axis in spec["shape"] for axis in axes):
            return _before(case.inputs[lengths["name"]], shape, *map(spec["shape"].index, axes))
    return None


def _compared(
    manifest: Manifest, spec: Output, case: Case, shape: tuple[int, ...]
) -> np.ndarray | None:
    """A mask of the elements to compare, or None for all of them.

    Padding is left out if the bundle skips it, or if the user recorded the expected outputs.
    """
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


def _elsewhere_in_batch(model: Model, case: Case) -> Sequence[np.ndarray]:
    """The outputs, with each item of the batch computed one place further on."""
    inputs, outputs = model.manifest["inputs"], model.manifest["outputs"]
    names = batch_names(model.manifest)

    def rolled(
        arrays: Iterable[np.ndarray], specs: Sequence[ArraySpec], step: int
    ) -> list[np.ndarray]:
        axes = ([n for n, x in enumerate(spec["shape"]) if x in names] for spec in specs)
        return [np.roll(x, step, axis) if axis else x for x, axis in zip(arrays, axes, strict=True)]

    if not all(names & set(spec["shape"]) for spec in outputs):
        names = set()
    return rolled(model(*rolled(case.inputs.values(), inputs, 1)), outputs, -1)


def _judged(
    output: np.ndarray,
    expected: Expected,
    precision: Precision,
    where: np.ndarray | None,
    elsewhere: Callable[[], np.ndarray] | None,
) -> Comparison:
    """Compares an output, excusing noisy rows if `elsewhere` can recompute it another way."""
    row = compare(output, expected, precision, where)
    if precision == "fp32" or "problem" in row or expected.scores is not None:
        return row
    row["rows"] = len(expected.values)
    if row["ok"] or elsewhere is None:
        return row
    ours = Expected(output.shape, expected.taken_from(output), expected.positions)
    moved = far_rows(elsewhere(), ours, precision, where)
    noisy = far_rows(output, expected, precision, where) & ~moved
    row.update(compare(output, expected, precision, where, noisy))
    row["noisy_rows"] = int(noisy.sum())
    return row


def _bounded_as(manifest: Manifest) -> Precision:
    """In a quantised export, one ulp in a float operator can change a code, and all after it."""
    return "int8" if manifest["source"].get("quantized") else manifest["precision"]


def _findings(model: Model, case: Case, number: int, noise: bool) -> Iterator[_Finding]:
    manifest, precision = model.manifest, _bounded_as(model.manifest)
    results = model(*case.inputs.values())
    rolled = functools.cache(lambda: _elsewhere_in_batch(model, case))
    for n, (spec, output) in enumerate(zip(manifest["outputs"], results, strict=True)):
        if (expected := case.outputs[n]) is None:
            continue
        alike = output.shape == expected.shape
        where = _compared(manifest, spec, case, output.shape) if alike else None
        elsewhere = functools.partial(lambda n: rolled()[n], n) if noise else None
        row = _judged(output, expected, precision, where, elsewhere)
        whole = alike and output.size and expected.values.size == output.size
        if case.origin != "made-up" and precision != "fp32" and whole:
            by_rows = expected.positions is None
            real = _real_positions(manifest, spec, case, output.shape) if by_rows else None
            same = _answers(output, expected, real)
            row |= {"answers": len(same), "answers_unchanged": int(same.sum())}
        yield spec["name"], expected.shape, row
    logits = case.outputs[0]
    generates = "generation" in manifest and case.origin == "made-up"
    if generates and logits and logits.shape[0] <= _MOST_TEXTS:
        yield from _decoder_findings(model, case, logits, results[0], _BEAMS[number % len(_BEAMS)])


def _decoder_findings(
    model: Model, case: Case, expected: Expected, stepwise: np.ndarray, beams: int
) -> Iterator[_Finding]:
    manifest = model.manifest
    run = rehearse(model.library, manifest["generation"], list(case.inputs.values()), beams)
    real = _compared(manifest, manifest["outputs"][0], case, expected.shape)
    where = run.reached if real is None else run.reached & real
    row = _judged(run.logits, expected, manifest["precision"], where, lambda: stepwise)
    yield "logits with beams", expected.shape, row
    yield "top-k", run.best.shape, compare(run.best, Expected.of(run.true_best), "fp32")


def _limit_noise(rows: Sequence[CheckedOutput]) -> None:
    """Fails an output that is noisy in over a third of its cases, or in over half of its rows.

    Some noisy cases are allowed, because texts of one token have more noisy rows.
    """
    for name, origin in {(row["output"], row["origin"]) for row in rows}:
        group = [row for row in rows if (row["output"], row["origin"]) == (name, origin)]
        many = [row for row in group if row.get("noisy_rows", 0) > _FEW * row.get("rows", 0)]
        noisy = sum(row.get("noisy_rows", 0) for row in group)
        total = sum(row.get("rows", 0) for row in group)
        if 3 * len(many) > len(group) or 2 * noisy > total:
            for row in many:
                row["ok"] = False


def described(row: Comparison) -> str:
    if "problem" in row:
        return row["problem"]
    return (
        f"largest error {row['max_error']:.3g}, cosine {row['cosine']:.6f}, "
        f"relative error {row['row_error']:.3g} in the worst row"
    )


def _unchanged_shares(rows: Sequence[CheckedOutput]) -> dict[str, float]:
    """For each output, the share of its rows whose top answer is unchanged."""
    totals: dict[str, np.ndarray] = {}
    for row in rows:
        if row.get("answers"):
            counts = np.array([row["answers_unchanged"], row["answers"]])
            totals[row["output"]] = totals.get(row["output"], 0) + counts
    return {name: float(same / count) for name, (same, count) in totals.items()}


def check(model: Model, cases: Sequence[Case], backed: bool = False) -> Compared:
    """The manifest's `verification`. Raises `Mismatch` if any output is too far off.

    `backed` promises that the caller also checks the model in fp32. Only then are noisy rows
    excused against recorded outputs.
    """
    rows: list[CheckedOutput] = [
        {"case": number, "origin": case.origin, "output": name, "shape": list(shape), **verdict}
        for number, case in enumerate(cases)
        for name, shape, verdict in _findings(
            model, case, number, noise=backed or case.origin != "recorded"
        )
    ]
    _limit_noise(rows)
    failed = [row for row in rows if not row["ok"]]
    result: Compared = {
        "status": "failed" if failed else "passed",
        "bound": bound(_bounded_as(model.manifest)),
        "outputs": rows,
    }
    if shares := _unchanged_shares([row for row in rows if row["origin"] == "samples"] or rows):
        result["top_answer_unchanged"] = shares
    if not failed:
        return result
    recorded = all(row["origin"] == "recorded" for row in failed)
    whose = "the recorded ones" if recorded else "MXNet's"
    lines = (f"\n  {row['output']} {row['shape']}: {described(row)}" for row in failed[:8])
    message = f"the outputs differ from {whose} (needed: {result['bound']})"
    raise Mismatch(message + "".join(lines), result)
