"""What verification needs of `Model`, which imports this package and so cannot be imported here."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..format.schema import LevelName, Manifest
from ..library import Library


class LoadedBundle(Protocol):
    folder: Path
    upgraded_manifest: Manifest
    library: Library
    level: LevelName | None

    def __call__(self, /, *arrays: Any) -> tuple[np.ndarray, ...]: ...
