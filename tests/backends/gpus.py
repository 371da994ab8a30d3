"""Runs a program of CUDA checks on the emulator, or with `pytest -m gpu`, on this machine's card.

A test takes the fixture `on_gpu`, which has a case for each. The program calls `open_gpu` first.
"""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

import convertkit
from convertkit.runtime.cuda.driver import gpu_obstacle
from convertkit.runtime.verify import tiles
from tests.backends.emulator.emulation import install
from tests.conftest import python

_CHOICE = "CONVERTKIT_TEST_GPU"
_OLDEST_TARGET = {"gpus": [], "ptx": 75}
_assumptions = ExitStack()  # which hold until the program ends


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


def open_gpu(folder, one_multiprocessor=False):
    """Gives the emulated driver, or None on a card. Call this before anything imports TVM.

    The emulator has one multiprocessor, so few rows reach the large tiles. With
    `one_multiprocessor`, the models that are loaded on a card choose their tiles as if it had too.
    """
    if is_emulated():
        return install(Path(folder))
    if one_multiprocessor:
        load = convertkit.load

        def load_assuming_one(*arguments, **options):
            model = load(*arguments, **options)
            _assumptions.enter_context(tiles.assuming(model, 1))
            return model

        convertkit.load = load_assuming_one
    return None
