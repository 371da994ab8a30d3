"""`pytest -m gpu`, with no card, and with the emulated driver in the card's place."""

import shutil

import pytest

from convertkit.runtime.cuda.driver import local_gpu
from tests.backends.gpus import run_checks
from tests.conftest import ROOT, python

pytest.importorskip("cuda.bindings", reason="needs the cuda extra")
pytestmark = pytest.mark.skipif(local_gpu() is not None, reason="is about machines with no GPU")

# Python runs this as it starts, so the tests themselves take the driver for a real one.
STAND_IN = """
import sys, tempfile
from pathlib import Path
if "-m" in sys.orig_argv:
    from tests.backends.emulator.emulation import install
    install(Path(tempfile.mkdtemp(dir=Path(__file__).parent)))
"""


def test_without_a_card_the_checks_are_skipped_with_the_reason():
    with pytest.raises(pytest.skip.Exception, match="this machine has no NVIDIA GPU"):
        run_checks("card", "tests.backends.emulator.checks")


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.slow
def test_the_checks_run_on_the_driver_that_they_find(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(STAND_IN)
    chosen = "-m", "gpu", "-k", "fork", "tests/backends/test_cuda.py"
    options = "-n0", "-pno:cacheprovider", f"--basetemp={tmp_path / 'tests'}"
    environment = {"PYTHONPATH": f"{ROOT}:{tmp_path}"}
    done = python("-m", "pytest", *chosen, *options, cwd=ROOT, env=environment)
    assert "1 passed" in done.stdout, done.stdout
