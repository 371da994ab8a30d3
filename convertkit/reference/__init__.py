"""Asks MXNet what a source computes, and holds a new bundle to that."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from convertkit.bundle.user_samples import Samples
from convertkit.bundle.verification import write_reference
from convertkit.lowering.signature import Signature
from convertkit.reference.cases import NoReference, Reference, gather
from convertkit.reference.diagnosis import first_departure
from convertkit.reference.sizes import Sizer
from convertkit.runtime.checking import Mismatch, check
from convertkit.runtime.manifest import Manifest
from convertkit.runtime.model import Model, obstacle
from convertkit.sources.source import Source

__all__ = ["Sizer", "verify"]


def verify(
    folder: Path,
    manifest: Manifest,
    source: Source,
    signature: Signature,
    sizer: Sizer,
    samples: Samples,
    work: Path,
) -> dict[str, Any]:
    """Stores the reference in the bundle `folder`, and gives the manifest's `verification`."""
    why_not, extra = obstacle(manifest), dict[str, Any]()
    try:
        reference = gather(source, manifest, sizer, samples.batches, work)
    except NoReference as reason:
        if why_not or not samples.recorded:
            return {"status": "unverified", "reason": str(reason)}
        reference, extra = Reference(), {"reason": f"only the recorded outputs were used: {reason}"}
    write_reference(folder, reference.cases)
    if reference.unreached:
        extra["unreached"] = reference.unreached
    if why_not:
        where = "a GPU" if manifest["target"]["device"] == "cuda" else "its target"
        again = ", with the same --samples" if samples.batches else ""
        advice = f"Run `convertkit verify` there{again}."
        reason_not_run = f"the bundle has not run on {where}: {why_not}. {advice}"
        return {"status": "not_run", "reason": reason_not_run, **extra}
    cases = reference.cases + samples.recorded
    try:
        return check(Model(folder, check=False), cases) | extra
    except Mismatch as mismatch:
        rows = mismatch.verification["outputs"]
        failed = [cases[row["case"]] for row in rows if not row["ok"]]
        case = min(
            failed, key=lambda x: (x.origin == "recorded", sum(a.size for a in x.inputs.values()))
        )
        if case.origin == "recorded":
            clue = "They may have come from other weights or settings."
        else:
            clue = first_departure(
                source, signature, manifest["precision"], dict(case.inputs), work
            )
        message = f"{mismatch}\n  {clue}\n  No bundle was written."
        raise Mismatch(message, mismatch.verification) from None
