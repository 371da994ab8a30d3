"""Runs a source in MXNet, and checks a new bundle against those outputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from convertkit.runtime.format.schema import (
    Compared,
    Manifest,
    NotCompared,
    Precision,
    Verification,
)
from convertkit.runtime.model import Model, why_cannot_run
from convertkit.runtime.verify.checking import Mismatch
from convertkit.runtime.verify.reference import Case, precision_of
from convertkit.verify.answers import check_answers
from convertkit.verify.cases import NoReference, gather
from convertkit.verify.coverage import untried
from convertkit.verify.diagnosis import InFp32, first_departure
from convertkit.verify.oracle import Oracle
from convertkit.verify.recorded import for_recorded
from convertkit.verify.sizes import Sizer
from convertkit.verify.stored import check_each_level, write_reference
from convertkit.verify.tolerances import Gauge
from convertkit.verify.user_samples import Samples

_MARGIN = 3  # another CPU may come this many times further from MXNet than this one


def _not_run(manifest: Manifest, why: str, samples: Samples) -> NotCompared:
    where = "a GPU" if manifest["target"]["device"] == "cuda" else "its target"
    again = ", with the same --samples" if samples.batches else ""
    reason = f"the bundle has not run on {where}: {why}. Run `convertkit verify` there{again}."
    return {"status": "not_run", "reason": reason}


def _is_clear_pass(result: Compared) -> bool:
    """Whether every level ran, and stayed so far within its tolerances that any CPU would pass."""
    return "not_run" not in result.get("levels", {}).values() and all(
        row["row_error"] * _MARGIN <= row["tolerances"][0] for row in result["outputs"]
    )


@dataclass
class _Checker:
    """Compares builds of one source with its cases, which keep the latest check's tolerances."""

    oracle: Oracle
    gauge: Gauge
    in_fp32: InFp32
    cases: list[Case]
    recorded: Sequence[Case]

    def _check(self, model: Model) -> Compared:
        recorded = for_recorded(self.recorded, self.cases, precision_of(model.manifest))
        return check_each_level(model, self.cases + recorded)

    def checked(self, model: Model) -> Compared:
        """Compares a build with the cases, and raises `Mismatch` with a clue if it differs.

        Measuring a tolerance only ever raises it. So an fp32 build that clearly passes with the
        least tolerances needs no disturbed runs of MXNet.
        """
        precision = precision_of(model.manifest)
        if precision == "fp32":
            self.cases = self.gauge.with_least_tolerances(self.cases, precision)
            try:
                if _is_clear_pass(result := self._check(model)):
                    return result
            except Mismatch:
                pass
        self.cases = self.gauge.with_measured_tolerances(self.cases, precision)
        try:
            return self._check(model)
        except Mismatch as mismatch:
            clue = self._clue(mismatch.verification, model.manifest["precision"])
            message = f"{mismatch}\n  {clue}\n  No bundle was written."
            raise Mismatch(message, mismatch.verification) from None

    def _clue(self, verification: Verification, precision: Precision) -> str:
        assert verification["status"] == "failed"
        rows = (x for x in verification["outputs"] if not x["ok"] and x["origin"] != "recorded")
        if case := min((self.cases[x["case"]] for x in rows), key=lambda x: x.size, default=None):
            inputs = dict(case.inputs)
            return first_departure(self.oracle, self.in_fp32, precision, inputs)
        return "They may have come from other weights or settings."


def _against_mxnet(
    folder: Path,
    manifest: Manifest,
    oracle: Oracle,
    in_fp32: InFp32,
    twin: Callable[[], Model],
    sizer: Sizer,
    samples: Samples,
) -> Verification:
    why_not, caveat = why_cannot_run(manifest["target"]), None
    try:
        cases = gather(oracle, folder, manifest, sizer, samples.batches)
    except NoReference as reason:
        if why_not or not samples.recorded:
            return {"status": "unverified", "reason": str(reason)}
        cases, caveat = [], f"only the recorded outputs were used: {reason}"
    gauge = Gauge(oracle, manifest, sizer)
    checker = _Checker(oracle, gauge, in_fp32, cases, samples.recorded)
    of_twin = checker.checked(twin()) if manifest["precision"] != "fp32" else None
    result: Verification
    if why_not:
        result = _not_run(manifest, why_not, samples)
        stored = [case for case in checker.cases if case.is_stored]
        cases = tried = gauge.with_measured_tolerances(stored, precision_of(manifest))
    else:
        result = checker.checked(Model(folder, check=False))
        cases, tried = checker.cases, checker.cases + samples.recorded
    write_reference(folder, cases)
    if of_twin:
        result["fp32_twin"] = of_twin["bound"]
    if caveat:
        result["reason"] = caveat
    if unreached := untried(manifest, tried):
        result["unreached"] = unreached
    return result


def verify(
    folder: Path,
    manifest: Manifest,
    oracle: Oracle,
    in_fp32: InFp32,
    sizer: Sizer,
    samples: Samples,
) -> Verification:
    """Stores the reference in the bundle `folder`, and gives the manifest's `verification`.

    A lower precision's tolerance could hide a converter's fault. So its fp32 twin, the same model
    built in fp32 for this CPU, has to pass first, whether or not the bundle itself can run here.
    """
    twin = functools.cache(lambda: in_fp32(oracle.source, manifest["skip_padding"]))
    answers = None
    if samples.answered:
        runs_here = not why_cannot_run(manifest["target"])
        if manifest["precision"] != "fp32" or not runs_here:
            check_answers(twin(), samples.answered, has_twin=False)
        if runs_here:
            answers = check_answers(Model(folder, check=False), samples.answered, has_twin=True)
    result = _against_mxnet(folder, manifest, oracle, in_fp32, twin, sizer, samples)
    if answers:
        result["recorded_answers"] = answers
    return result
