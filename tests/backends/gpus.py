"""Runs a program of CUDA checks on the emulator, or with `pytest -m gpu`, on this machine's card.

A test takes the fixture `on_gpu`, which has a case for each. The program calls `open_gpu` first.
"""

import os
import shutil
from pathlib import Path

import pytest

from convertkit.runtime.cuda.driver import gpu_obstacle
from convertkit.runtime.verify import tiles
from tests.backends.emulator.emulation import install
from tests.conftest import python
from tests.graphs import assert_close

_CHOICE = "CONVERTKIT_TEST_GPU"
_OLDEST_TARGET = {"gpus": [], "ptx": 75}


def run_checks(gpu, module, *arguments, emulated=90):
    """`gpu` is "emulator" or "card". `emulated` is the emulator's compute capability."""
    pytest.importorskip("cuda.bindings", reason="needs the cuda extra")
    if gpu == "emulator" and not shutil.which("g++"):
        pytest.skip("needs g++")
    if gpu == "card" and (reason := gpu_obstacle(_OLDEST_TARGET)):
        pytest.skip(reason)
    done = python("-m", module, *arguments, env={_CHOICE: gpu, "EMULATED_GPU": str(emulated)})
    assert done.returncode == 0, done.stderr[-3000:]


def is_emulated():
    return os.environ.get(_CHOICE) != "card"


def open_gpu(folder):
    """Gives the emulated driver, or None on a card. Call this before anything imports TVM."""
    if not is_emulated():
        return None
    # With one multiprocessor, a few rows reach the large tiles. Forcing them would only take long.
    tiles.numbers = lambda model: ()
    return install(Path(folder))


def assert_close_with_each_tile(model, inputs, want, tolerance=None):
    """With the tile that the sizes choose, and on a card with each of the others too."""
    assert_close(model(**inputs), want, tolerance)
    for number in tiles.numbers(model):
        with tiles.forcing(model, number):
            assert_close(model(**inputs), want, tolerance)
