"""Holds a model to what the user's old one answered."""

from __future__ import annotations

import math
from collections.abc import Sequence

from convertkit.errors import BadInput, CheckFailed
from convertkit.rows.agreement import LEAST_AGREEMENT_BELOW_FP32, Difference, difference
from convertkit.rows.answering import answered
from convertkit.rows.columns import Row
from convertkit.runtime.format.schema import RecordedAnswers
from convertkit.runtime.model import Model
from convertkit.runtime.verify.checking import Mismatch, check
from convertkit.verify.user_samples import Samples

_FIRST_ROWS = 8  # most wrong settings show in these, before all the others are run
_SHOWN = 5
_SAME_OUTPUTS = 1e-3  # a row's error under which recorded outputs count as reproduced


def _differences(model: Model, rows: Sequence[Row]) -> list[tuple[Row, Difference]]:
    found = []
    for row, answer in answered(model, rows, "--samples") if rows else ():
        try:
            if result := difference(row.recorded, answer):
                found.append((row, result))
        except BadInput as error:
            raise BadInput(f"--samples, {row.place}: {error}") from None
    return found


def _refusal(wrong: Sequence[tuple[Row, Difference]], total: int) -> CheckFailed:
    lines = "".join(
        f"\n  {row.place}: " + (f"a score is {x.change:.2g} off" if x.agrees else "another answer")
        for row, x in wrong[:_SHOWN]
    )
    return CheckFailed(
        f"{len(wrong):,} of {total:,} answers differ from the recorded ones:{lines}\n"
        "  They may have come from other weights, labels or settings. If they are the true answers "
        "and not your old model's, name their column with --gold-column."
    )


def check_answers(model: Model, rows: Sequence[Row], has_twin: bool) -> RecordedAnswers | None:
    """Holds the model to the recorded answers. None if no row has one for this head.

    In fp32 each answer must be the recorded one. A lower precision may change a small share, or any
    number if its fp32 twin has passed.
    """
    if not (found := _differences(model, rows)):
        return None
    wrong = [(row, x) for row, x in found if not x.reproduces]
    if wrong and model.manifest["precision"] == "fp32":
        raise _refusal(wrong, len(found))
    changed = [(row, x) for row, x in found if not (x.agrees or x.is_tie)]
    if not has_twin and len(changed) > math.ceil((1 - LEAST_AGREEMENT_BELOW_FP32) * len(found)):
        raise _refusal(changed, len(found))
    return {"rows": len(found), "unchanged": len(found) - len(changed)}


def reproduces(model: Model, samples: Samples) -> bool:
    """Whether an fp32 model gives all the answers and outputs that were recorded."""
    for rows in (samples.answered[:_FIRST_ROWS], samples.answered[_FIRST_ROWS:]):
        if not all(x.reproduces for _, x in _differences(model, rows)):
            return False
    try:
        result = check(model, samples.recorded)
    except Mismatch as mismatch:
        assert mismatch.verification["status"] == "failed"
        result = mismatch.verification
    return all(row.get("row_error", math.inf) <= _SAME_OUTPUTS for row in result["outputs"])
