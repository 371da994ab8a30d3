"""Reaches each of a GPU library's tiles with small inputs.

A dense layer takes the largest tile that keeps the GPU's multiprocessors busy, which on a large GPU
needs thousands of rows. But every tile is right for any number of rows, so it can be forced.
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


def numbers(model: LoadedBundle) -> range:
    """Those of the tiles, from the largest, that the library's calls so far have chosen among."""
    return range(1, _variable(model, "convertkit_most_tiles").value + 1)


@contextmanager
def forcing(model: LoadedBundle, number: int) -> Iterator[None]:
    """This thread's calls launch their kernels one by one, since a graph keeps its tiles."""
    forced = _variable(model, "convertkit_forced_tile")
    before, forced.value = forced.value, number
    try:
        with model.library.observed(lambda *_: 0):
            yield
    finally:
        forced.value = before
