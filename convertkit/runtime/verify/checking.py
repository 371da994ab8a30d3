"""Runs a loaded bundle on reference cases, and holds it to their tolerances."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import CheckFailed
from ..format.manifest import batch_names
from ..format.schema import (
    ArraySpec,
    CheckedOutput,
    Compared,
    Comparison,
    Manifest,
    Output,
    Padding,
    Precision,
    Verification,
)
from ..inputs import InputChecker
from .comparison import Expected, Incomparable, Measurement, as_rows, cosine, measure, value_errors
from .loaded import LoadedBundle
from .reference import Case, precision_of
from .rehearsal import rehearse

_BEAMS = (4, 2, 7)  # attention has a kernel for up to five queries, and one for more
_MOST_TEXTS = 8  # larger cases are not also decoded with beams


class Mismatch(CheckFailed):
    def __init__(self, message: str, verification: Verification) -> None:
        super().__init__(message)
        self.verification = verification


@dataclass(frozen=True)
class _Finding:
    """The result for one output in one case."""

    output: str
    shape: tuple[int, ...]
    verdict: Comparison
    measurement: Measurement | None = None


def _before(lengths: np.ndarray, shape: tuple[int, ...], batch: int, time: int) -> np.ndarray:
    grid = np.indices(shape, sparse=True)
    return np.asarray(grid[time] < lengths.reshape(-1)[grid[batch]])


def _unpadded(padding: Padding, case: Case, shape: tuple[int, ...]) -> np.ndarray:
    batch = padding["batch_axis"]
    return _before(case.inputs[padding["lengths"]], shape, batch, 1 - batch)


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


def compared_elements(
    manifest: Manifest, spec: Output, case: Case, shape: tuple[int, ...]
) -> np.ndarray | None:
    """A mask of the elements to compare, or None for all of them.

    Padding is left out if the bundle skips it, or if the user recorded the expected outputs.
    """
    if len(shape) != len(spec["shape"]):
        return None
    if padding := spec.get("padding"):
        return _unpadded(padding, case, shape)
    return _real_positions(manifest, spec, case, shape) if case.origin == "recorded" else None


def _unchanged_answers(
    output: np.ndarray, expected: Expected, real: np.ndarray | None
) -> np.ndarray:
    """For each row that is not padding, whether its top answer is the expected one."""
    got, want = expected.taken_from(output), expected.values
    if want.dtype.kind == "f" and expected.scores is None:
        same = got.argmax(axis=1) == want.argmax(axis=1)
    else:
        same = got[:, 0] == want[:, 0]
    if real is None or expected.positions is not None:
        return np.asarray(same)
    return np.asarray(same[as_rows(np.broadcast_to(real, output.shape)).any(axis=1)])


def _with_batch_rolled(model: LoadedBundle, case: Case) -> Sequence[np.ndarray] | None:
    """The outputs, with each item computed one place further on. None if items are not apart."""
    inputs, outputs = model.upgraded_manifest["inputs"], model.upgraded_manifest["outputs"]
    names = batch_names(model.upgraded_manifest)
    if not all(names & set(spec["shape"]) for spec in outputs):
        return None

    def rolled(
        arrays: Iterable[np.ndarray], specs: Sequence[ArraySpec], step: int
    ) -> list[np.ndarray]:
        axes = ([n for n, x in enumerate(spec["shape"]) if x in names] for spec in specs)
        return [np.roll(x, step, axis) if axis else x for x, axis in zip(arrays, axes, strict=True)]

    return rolled(model(*rolled(case.inputs.values(), inputs, 1)), outputs, -1)


def _outliers_move(
    output: np.ndarray, rolled: np.ndarray, expected: Expected, measurement: Measurement
) -> bool:
    """Rounding treats an item alike at every place in the batch, and a faulty kernel does not."""
    tolerance = measurement.tolerance
    there, here = expected.taken_from(rolled), expected.taken_from(output)
    changes = value_errors(there, here, tolerance.magnitudes)
    limits = tolerance.rows if expected.scores is None else 0
    return bool((changes > limits)[measurement.outliers].any())


def _finding(
    name: str,
    output: np.ndarray,
    expected: Expected,
    precision: Precision,
    where: np.ndarray | None = None,
) -> _Finding:
    try:
        measurement = measure(output, expected, precision, where)
    except Incomparable as problem:
        return _Finding(name, expected.shape, {"ok": False, "problem": str(problem)})
    return _Finding(name, expected.shape, measurement.verdict(), measurement)


def _findings(model: LoadedBundle, case: Case, number: int) -> Iterator[_Finding]:
    manifest, precision = model.upgraded_manifest, precision_of(model.upgraded_manifest)
    results = model(*case.inputs.values())
    with_batch_rolled = functools.cache(lambda: _with_batch_rolled(model, case))
    for n, (spec, output) in enumerate(zip(manifest["outputs"], results, strict=True)):
        if (expected := case.outputs[n]) is None:
            continue
        where = compared_elements(manifest, spec, case, expected.shape)
        found = _finding(spec["name"], output, expected, precision, where)
        verdict, measurement = found.verdict, found.measurement
        if measurement and verdict["ok"] and verdict["outliers"]:
            rolled = with_batch_rolled()
            if rolled and _outliers_move(output, rolled[n], expected, measurement):
                verdict["ok"] = False
                verdict["problem"] = (
                    "rows beyond their tolerance change with their place in a batch"
                )
        whole = measurement and 0 < output.size == expected.values.size
        if case.is_users and precision != "fp32" and whole:
            real = _real_positions(manifest, spec, case, output.shape)
            same = _unchanged_answers(output, expected, real)
            verdict["answers"], verdict["answers_unchanged"] = len(same), int(same.sum())
        yield found
    if any("skippable" in spec for spec in manifest["outputs"]):
        yield from _skipping_findings(model, case, results)
    logits = case.outputs[0]
    if "generation" in manifest and not case.is_users and logits and logits.shape[0] <= _MOST_TEXTS:
        yield from _decoder_findings(model, case, logits, _BEAMS[number % len(_BEAMS)])


def _skipping_findings(
    model: LoadedBundle, case: Case, whole: Sequence[np.ndarray]
) -> Iterator[_Finding]:
    """Checks the function that `predict` calls. The positions that it skips come from `whole`."""
    manifest = model.upgraded_manifest
    results = model.library.run_skipping(InputChecker(manifest).checked((), case.inputs))
    for n, (spec, output) in enumerate(zip(manifest["outputs"], results, strict=True)):
        if (expected := case.outputs[n]) is None:
            continue
        if padding := spec.get("skippable"):
            np.copyto(output, whole[n], where=~_unpadded(padding, case, output.shape))
        where = compared_elements(manifest, spec, case, expected.shape)
        name = f"{spec['name']} in predict"
        yield _finding(name, output, expected, precision_of(manifest), where)


def _decoder_findings(
    model: LoadedBundle, case: Case, expected: Expected, beams: int
) -> Iterator[_Finding]:
    manifest = model.upgraded_manifest
    run = rehearse(model.library, manifest["generation"], list(case.inputs.values()), beams)
    real = compared_elements(manifest, manifest["outputs"][0], case, expected.shape)
    where = run.reached if real is None else run.reached & real
    yield _finding("logits with beams", run.logits, expected, manifest["precision"], where)
    yield _finding("top-k", run.best, Expected.of(run.true_best), "fp32")


def _hold_to_cosine(findings: Sequence[_Finding]) -> None:
    """Takes the cosine over all of one output's values, in every case, outliers included."""
    measurements = [x.measurement for x in findings if x.measurement]
    overall = cosine(measurements)
    least = min((x.tolerance.least_cosine for x in measurements), default=-1)
    measured = [x.verdict for x in findings if x.measurement]
    if overall < least:
        to_blame = [x for x in measured if x["cosine"] < least] or measured
        for verdict in to_blame:
            if verdict["ok"]:
                verdict["ok"] = False
                verdict["problem"] = f"the cosine is {overall:.4f}, and must be at least {least:g}"
    for verdict in measured:
        verdict["cosine"] = overall


def described(row: Comparison) -> str:
    if "problem" in row:
        return row["problem"]
    return (
        f"{row['outliers']:,} of {row['rows']:,} rows are beyond their tolerance of "
        f"{_range(row['tolerances'])}, with errors of up to {row['row_error']:.2g}"
    )


def _range(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{x:.2g}" for x in (min(values), max(values))))


def statement(rows: Sequence[CheckedOutput]) -> str:
    """What a passed verification showed, in words."""
    tolerances = _range([x for row in rows if row["rows"] for x in row["tolerances"]] or [0])
    total = sum(row["rows"] for row in rows)
    if not (outliers := sum(row["outliers"] for row in rows)):
        return f"all {total:,} rows are within their tolerance of {tolerances}"
    allowed = sum(row["outliers_allowed"] for row in rows)
    return (
        f"{total - outliers:,} of {total:,} rows are within their tolerance of {tolerances}, "
        f"and MXNet's own sensitivity to rounding allows {allowed:,} outliers"
    )


def _unchanged_shares(rows: Sequence[CheckedOutput]) -> dict[str, float]:
    """The share of each output's rows whose top answer is unchanged, where all were counted."""
    own = [x for x in rows if x["origin"] == "recorded"]
    own = own or [x for x in rows if x["origin"] == "samples"]
    shares = {}
    for name in dict.fromkeys(row["output"] for row in own):
        group = [row for row in own if row["output"] == name]
        if all("answers" in row for row in group) and (count := sum(x["answers"] for x in group)):
            shares[name] = sum(row["answers_unchanged"] for row in group) / count
    return shares


def check(model: LoadedBundle, cases: Sequence[Case]) -> Compared:
    """The manifest's `verification`. Raises `Mismatch` if any output is too far off."""
    found = [(n, x) for n, case in enumerate(cases) for x in _findings(model, case, n)]
    for name in {finding.output for _, finding in found}:
        _hold_to_cosine([finding for _, finding in found if finding.output == name])
    rows: list[CheckedOutput] = [
        {
            "case": number,
            "origin": cases[number].origin,
            "output": finding.output,
            "shape": list(finding.shape),
            **finding.verdict,
        }
        for number, finding in found
    ]
    failed = [row for row in rows if not row["ok"]]
    result: Compared = {
        "status": "failed" if failed else "passed",
        "bound": described(failed[0]) if failed else statement(rows),
        "outputs": rows,
    }
    if shares := _unchanged_shares(rows):
        result["top_answer_unchanged"] = shares
    if not failed:
        return result
    whose = "the recorded ones" if all(x["origin"] == "recorded" for x in failed) else "MXNet's"
    lines = (f"\n  {row['output']} {row['shape']}: {described(row)}" for row in failed[:8])
    raise Mismatch(f"the outputs differ from {whose}:" + "".join(lines), result)
