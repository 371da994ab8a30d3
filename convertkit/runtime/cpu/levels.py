"""Bundles with code for several levels of CPU: which level runs here."""

from __future__ import annotations

import os
from typing import get_args

from .. import host
from ..errors import unknown
from ..format.schema import Level, LevelName, Manifest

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
