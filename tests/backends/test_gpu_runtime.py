"""The CUDA runtime on the emulator. Each check has a process of its own."""

import json
import shutil

import pytest

from tests.conftest import python

pytest.importorskip("cuda.bindings", reason="needs the cuda extra")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]


@pytest.mark.parametrize("check", ["calls", "bart", "gpt2", "buckets"])
def test_what_the_runtime_asks_of_the_driver(tmp_path, check):
    done = python("-m", "tests.backends.gpu_runtime_checks", check, tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_one_layer_pack_passes_on_the_emulator(tmp_path):
    done = python("-m", "tests.backends.gpu_runtime_checks", "pack", tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]

    def check(*arguments, **environment):
        environment |= {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": ""}
        done = python("check.pyz", "--rounds", 1, *arguments, cwd=tmp_path, env=environment)
        return done.returncode, json.loads((tmp_path / "gpu-check.json").read_text())

    status, report = check(EMULATED_MULTIPROCESSORS="4")
    assert (status, report["status"]) == (0, "passed"), report
    steps = report["steps"]
    assert "max_error_tile_1" in steps["tagger-fp16/verify"]
    assert steps["tagger-fp16/verify"]["graphs"]["replays"] > 0
    assert steps["tagger-fp16/answers"]["texts"] >= 8
    assert steps["bert-fp16/verify"]["status"] == "skipped"
    assert steps["bart-generate-fp16/generate"]["graphs"]["replays"] > 0
    assert {"bert-fp16/threads", "bert-fp16/large_batch", "condition/verify"} < steps.keys()
    assert all("ours_ms" in row for row in steps["bert-fp16/time_calls"]["figures"].values())

    status, report = check("--only", "condition", EMULATED_GPU="61")
    assert (status, report["status"]) == (1, "failed")
    assert "this one is sm_61" in report["steps"]["condition/verify"]["reason"]
