"""Limits on what a file may ask for. All lie well above any real MXNet model."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path

from convertkit.errors import BadInput

YAML_BYTES = 2**20
GRAPH_BYTES = 64 * 2**20
PARAMS_BYTES = 64 * 2**30
NODES = 200_000
NESTING = 8
RANK = 32
ELEMENTS = 2**33
PARTS = 4096  # outputs of one node, layers of one RNN
ATTRIBUTE_CHARACTERS = 2**16

_LFS_POINTER = b"version https://git-lfs"


def check_size(path: Path, most: int) -> None:
    """Refuses a file that is too large, without reading it. Any other path is let through."""
    if os.path.isfile(path) and (size := path.stat().st_size) > most:
        raise BadInput(f"{path}: {size:,} bytes is over the limit of {most:,}")


def check_file(path: Path, most: int) -> None:
    """Refuses a file that is missing, empty, too large, or a Git LFS pointer."""
    if not path.is_file():
        raise BadInput(f"{path}: no such file")
    if path.stat().st_size == 0:
        raise BadInput(f"{path}: the file is empty")
    check_size(path, most)
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise BadInput(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")


def shape_problem(shape: Sequence[int]) -> str | None:
    if len(shape) > RANK:
        return f"{len(shape)} dimensions is over the limit of {RANK}"
    if any(size < 0 for size in shape):
        return f"the shape {tuple(shape)} has a negative size"
    if math.prod(max(size, 1) for size in shape) > ELEMENTS:
        return f"the shape {tuple(shape)} is over the limit of {ELEMENTS:,} elements"
    return None
