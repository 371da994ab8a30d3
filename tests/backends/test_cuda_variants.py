"""Each variant of the GPU's dense, convolution and attention kernels."""

import pytest

from convertkit.backends.cuda import toolchain
from tests.backends.cuda_variants import attention_graph

pytest.importorskip("cuda.bindings", reason="needs the cuda extra")


@pytest.mark.parametrize(
    ("gpu", "precision", "checks"),
    [
        (75, "fp16", "dense attention"),
        (80, "fp16", "dense convolutions attention gated_attention infinities choice knobs"),
        (80, "fp32", "dense convolutions gated_attention infinities"),
    ],
)
def test_each_variant_matches_mxnet(on_gpu, tmp_path, gpu, precision, checks):
    on_gpu("tests.backends.cuda_variants", tmp_path, precision, *checks.split(), emulated=gpu)


@pytest.mark.slow
def test_the_widest_kernels_stay_in_registers(tmp_path, monkeypatch):
    sources = []
    monkeypatch.setattr(toolchain, "compile_source", lambda text, *_: sources.append(text) or b"0")
    g = attention_graph(128, 128, gated=True)
    x = g.input(g.normal(1, 768), "rows,768")
    g.returning(g.LeakyReLU(g.dense(x, 768, 256), act_type="gelu"))
    g.convert(tmp_path, target="cuda", precision="fp16")
    for gpu in (75, 80, 90):
        kernels = toolchain.resources(*sources, gpu)
        assert sum(name.startswith(("dense", "attention")) for name in kernels) == 4 + 2
        for name, used in kernels.items():
            assert (used.stack, used.spill_stores, used.spill_loads) == (0, 0, 0), (gpu, name)
            assert used.shared <= 48 * 1024, (gpu, name)
