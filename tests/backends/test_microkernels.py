import shutil

import numpy as np
import pytest

from convertkit.backends.cpu import microkernels
from convertkit.backends.cpu.machine import Machine
from tests.backends.test_kernels import layer
from tests.bundle.test_bundles import run_from_cpp
from tests.conftest import example_code
from tests.graphs import assert_close

AVX2, AVX512 = {"avx", "avx2"}, {"avx", "avx2", "avx512bw"}


@pytest.mark.parametrize(
    ("features", "chosen"),
    [
        ({"neon"}, "fp32 bf16_widened int8_widened int8_widened"),
        ({"avx"}, "fp32 bf16_widened int8_widened int8_widened"),
        (AVX2, "fp32 bf16_widened int8_avx2 int8x16_avx2"),
        (AVX2 | {"avxvnni"}, "fp32 bf16_widened int8_vnni int8x16_vnni"),
        (AVX512 | {"avxvnni"}, "fp32 bf16_widened int8_avx2 int8x16_avx2"),
        (AVX512 | {"avx512vnni", "avx512bf16"}, "fp32 bf16_avx512 int8_vnni int8x16_vnni"),
    ],
)
def test_each_cpu_gets_its_best_microkernel(features, chosen):
    machine = Machine(frozenset(features))
    got = [machine.microkernel(x) for x in ("fp32", "bf16", "int8", "int8x16")]
    assert got == [microkernels.available()[name] for name in chosen.split()]


@pytest.fixture
def sdot(tmp_path, monkeypatch):
    (tmp_path / "added").mkdir()
    (tmp_path / "added/int8_sdot.py").write_text(example_code("MICROKERNEL"))
    monkeypatch.setattr(microkernels, "__path__", [*microkernels.__path__, str(tmp_path / "added")])
    microkernels.available.cache_clear()
    yield
    microkernels.available.cache_clear()


@pytest.mark.network
@pytest.mark.skipif(
    not all(map(shutil.which, ["aarch64-linux-gnu-g++", "qemu-aarch64"])),
    reason="needs qemu-user and a cross compiler",
)
@pytest.mark.slow
def test_one_new_file_adds_arms_dot_product(sdot, tmp_path):
    (tmp_path / "arm.yml").write_text("device: cpu\narchitecture: aarch64\nfeatures: [dotprod]\n")
    g = layer(37, 21)
    result = g.convert(
        tmp_path, target=tmp_path / "arm.yml", precision="int8", dump_ir=tmp_path / "ir"
    )
    assert "llvm.aarch64.neon.sdot" in next((tmp_path / "ir").glob("*-tir.txt")).read_text()
    x = g.normal(11, 37)
    qemu = "qemu-aarch64", "-cpu", "max", "-L", "/usr/aarch64-linux-gnu"
    got = run_from_cpp(result.bundle, {"x0": x}, "aarch64-linux-gnu-g++", qemu)
    assert_close([got], [np.ravel(*g.expected(x0=x))], 0.05)
