"""Storing a bundle's reference, and `convertkit verify`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from convertkit.bundle.writing import write_manifest
from convertkit.errors import BadInput, CheckFailed
from convertkit.graph.params import write_arrays
from convertkit.rows.columns import Columns
from convertkit.runtime.cpu.levels import runnable
from convertkit.runtime.format.manifest import REFERENCE, damage, read_manifest
from convertkit.runtime.format.schema import Compared, Manifest, Verification
from convertkit.runtime.model import Model, why_cannot_run
from convertkit.runtime.verify import levels
from convertkit.runtime.verify.checking import Mismatch
from convertkit.runtime.verify.reference import (
    Case,
    digest_of,
    precision_of,
    read_reference,
    stored_arrays,
)
from convertkit.verify.answers import check_answers
from convertkit.verify.coverage import untried
from convertkit.verify.recorded import for_recorded
from convertkit.verify.user_samples import Samples, read_samples


def write_reference(folder: Path, cases: Sequence[Case]) -> None:
    if arrays := list(stored_arrays(cases)):
        write_arrays(folder / REFERENCE, arrays)


def insist(verification: Verification) -> None:
    """Raises unless the verification ran and passed, as --strict demands."""
    if verification["status"] != "passed":
        reason = verification["reason"]
        raise Mismatch(f"--strict needs a verification that passed, but {reason}", verification)


def check_each_level(model: Model, cases: Sequence[Case]) -> Compared:
    """Checks a loaded bundle, and then each of its other levels that can run here."""
    results = [levels.check(model, cases)]
    for level in reversed(runnable(model.manifest)):
        if level["name"] != model.level:
            other = Model(model.folder, model.library.threads, check=False, level=level["name"])
            results.append(levels.check(other, cases))
    return functools.reduce(levels.merged, results)


def _verified(
    folder: Path, threads: int | None, path: Path | None, columns: Columns
) -> Verification:
    manifest = read_manifest(folder)
    model = Model(folder, threads, check=False)
    samples = read_samples(path, columns, folder, manifest) if path else Samples()
    cases = read_reference(folder, manifest, samples.batches)
    answers = check_answers(model, samples.answered, has_twin=False)
    known = {digest_of(case.inputs) for case in cases if case.is_users}
    has_unseen = any(digest_of(batch) not in known for batch in samples.batches)
    is_covered = samples.recorded or (answers and answers["rows"] == samples.rows)
    if has_unseen and not is_covered:
        some = "some of the samples in " if known or answers else ""
        raise BadInput(
            f"there are no results to compare with for {some}{path}, and a bundle holds no MXNet "
            "graph. Give exactly this file to `convert` too, or put your old model's answers "
            "beside each text, or its results into an .npz as output0, output1, ..."
        )
    if has_unseen:
        cases = [case for case in cases if not case.is_users]  # their figures would be of a part
    cases += for_recorded(samples.recorded, cases, precision_of(manifest))
    result: Verification = {
        "status": "unverified",
        "reason": "the files are intact, but the bundle holds no reference outputs",
    }
    if cases:
        result = _compared(model, cases, manifest)
    if answers:
        result["recorded_answers"] = answers
    return result


def _compared(model: Model, cases: Sequence[Case], manifest: Manifest) -> Compared:
    result, stored = check_each_level(model, cases), manifest["verification"]
    if unreached := untried(manifest, cases):
        result["unreached"] = unreached
    ran = {row.get("level") for row in result["outputs"]} | {model.level}
    if any(levels.awaits_check(stored, level) for level in ran):
        merged = levels.merged(stored, result)
        try:
            write_manifest(model.folder, {**model.manifest, "verification": merged})
        except OSError as error:
            result["reason"] = f"the manifest could not be updated: {error.strerror}"
    return result


def verify_bundle(
    folder: Path,
    threads: int | None = None,
    samples: Path | None = None,
    strict: bool = False,
    columns: Columns | None = None,
) -> Verification:
    """Checks the checksums, then the outputs. What was stored as `not_run` gets its result."""
    manifest = read_manifest(folder)
    if problems := damage(folder, manifest, manifest["checksums"]):
        raise CheckFailed(
            "the bundle is damaged:" + "".join(f"\n  {problem}" for problem in problems)
        )
    if strict and (why := why_cannot_run(manifest["target"])):
        insist({"status": "not_run", "reason": f"the bundle cannot run here: {why}"})
    result = _verified(folder, threads, samples, columns or Columns())
    if strict:
        insist(result)
    return result
