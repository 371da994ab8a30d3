"""Verifies a bundle that has code for several levels of CPU, and records which have passed."""

from __future__ import annotations

from collections.abc import Sequence

from ..format.schema import Compared, LevelName, Manifest, Verification
from . import checking, tiles
from .loaded import LoadedBundle
from .reference import Case


def awaits_check(verification: Verification, level: LevelName | None) -> bool:
    """Whether this code could not be verified where it was built, so that loading has to."""
    if verification["status"] == "passed" and level:
        return verification.get("levels", {}).get(level) != "passed"
    return verification["status"] == "not_run"


def _labelled(result: Compared, manifest: Manifest, level: LevelName) -> Compared:
    whole = result.copy()
    whole["outputs"] = [{**row, "level": level} for row in result["outputs"]]
    whole["levels"] = {each["name"]: "not_run" for each in manifest["levels"]}
    whole["levels"][level] = result["status"]
    return whole


def check(model: LoadedBundle, cases: Sequence[Case]) -> Compared:
    """As `checking.check`, but the result or the mismatch names the level that ran, if any.

    A GPU bundle is checked again with each tile, since larger inputs get other ones.
    """
    if model.level is None:
        result = checking.check(model, cases)
        for number in tiles.numbers(model):
            with tiles.forcing(model, number):
                checking.check(model, cases)
        return result
    try:
        return _labelled(checking.check(model, cases), model.upgraded_manifest, model.level)
    except checking.Mismatch as mismatch:
        assert mismatch.verification["status"] == "failed"
        result = _labelled(mismatch.verification, model.upgraded_manifest, model.level)
        raise checking.Mismatch(f"at the level {model.level}, {mismatch}", result) from None


def merged(earlier: Verification, later: Compared) -> Compared:
    """`earlier`, with the levels that only `later` has passed."""
    if earlier["status"] != "passed" or "levels" not in earlier:
        return later
    passed = {name for name, status in later["levels"].items() if status == "passed"}
    new = {name for name in passed if earlier["levels"].get(name) != "passed"}
    both = earlier.copy()
    both["levels"] = earlier["levels"] | {name: later["levels"][name] for name in new}
    both["outputs"] = earlier["outputs"] + [x for x in later["outputs"] if x.get("level") in new]
    if all("outliers" in row for row in both["outputs"]):  # rows of release 0.1 have none
        both["bound"] = checking.statement(both["outputs"])
    shares = earlier.get("top_answer_unchanged", {}).copy()
    for output, share in later.get("top_answer_unchanged", {}).items():
        shares[output] = min(share, shares.get(output, share))
    if shares:
        both["top_answer_unchanged"] = shares
    return both
