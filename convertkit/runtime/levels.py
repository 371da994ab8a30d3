"""Bundles with code for several levels of CPU: which level runs here, and which are verified."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

from . import host
from .errors import unknown
from .schema import Compared, Level, LevelName, Manifest, Verification
from .verify import checking
from .verify.reference import Case

if TYPE_CHECKING:
    from .model import Model

CAP = "CONVERTKIT_CPU_LEVEL"
NAMES: tuple[LevelName, ...] = get_args(LevelName)


def cap() -> LevelName | None:
    """The highest level that the environment allows, if it names one."""
    setting = os.environ.get(CAP, "")
    name = setting.strip().lower().replace("_", "-")
    if not name:
        return None
    if name not in NAMES:
        raise unknown(CAP, setting, NAMES)
    return name


def is_allowed(name: str) -> bool:
    highest = cap()
    return highest is None or name in NAMES[: NAMES.index(highest) + 1]


def runnable(manifest: Manifest) -> list[Level]:
    """The levels that may run here, lowest first. The cap never rules out a bundle's lowest."""
    return [
        level
        for number, level in enumerate(manifest.get("levels", []))
        if (is_allowed(level["name"]) or number == 0)
        and set(level["cpu_features"]) <= host.cpu_flags()
    ]


def awaits_check(verification: Verification, level: LevelName | None) -> bool:
    """Whether the code has a reference that it could not be held to where it was built."""
    if verification["status"] == "passed" and level:
        return verification.get("levels", {}).get(level) != "passed"
    return verification["status"] == "not_run"


def _labelled(result: Compared, manifest: Manifest, level: LevelName) -> Compared:
    whole = result.copy()
    whole["outputs"] = [{**row, "level": level} for row in result["outputs"]]
    whole["levels"] = {each["name"]: "not_run" for each in manifest["levels"]}
    whole["levels"][level] = result["status"]
    return whole


def check(model: Model, cases: Sequence[Case]) -> Compared:
    """As `checking.check`, but the result or the mismatch names the level that ran, if any."""
    if model.level is None:
        return checking.check(model, cases)
    try:
        return _labelled(checking.check(model, cases), model.manifest, model.level)
    except checking.Mismatch as mismatch:
        assert mismatch.verification["status"] == "failed"
        result = _labelled(mismatch.verification, model.manifest, model.level)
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
