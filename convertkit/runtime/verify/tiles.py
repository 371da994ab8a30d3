"""Reaches a GPU library's large tiles with small inputs.

A dense layer takes the largest tile that keeps the GPU's multiprocessors busy, which on a large GPU
needs thousands of rows. If the library assumes one multiprocessor, 129 rows are enough.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from ..format.manifest import LIBRARY
from ..shared_object import loader_path
from .loaded import LoadedBundle


def _variable(model: LoadedBundle, name: str) -> ctypes.c_int:
    """Libraries with no dense layer, those for CPUs and those of earlier releases have none."""
    if model.upgraded_manifest["target"]["device"] != "cuda":
        return ctypes.c_int()
    path = loader_path(model.folder / LIBRARY, model.upgraded_manifest["checksums"][LIBRARY])
    try:
        return ctypes.c_int.in_dll(ctypes.CDLL(path), name)
    except ValueError:
        return ctypes.c_int()


def multiprocessors(model: LoadedBundle) -> int:
    """The count by which the library last chose a tile, or 0 if it has chosen none."""
    return _variable(model, "convertkit_last_count").value


@contextmanager
def assuming(model: LoadedBundle, count: int) -> Iterator[None]:
    """Holds for every model of this bundle in the process. Captured graphs keep their tiles."""
    assumed = _variable(model, "convertkit_assumed_count")
    before, assumed.value = assumed.value, count
    try:
        yield
    finally:
        assumed.value = before
