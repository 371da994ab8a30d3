"""Each variant of the GPU's dense, convolution and attention kernels."""

import pytest

from convertkit.backends.cuda import toolchain
from tests.backends.cuda_variants import attention_graph, choosing

pytest.importorskip("cuda.bindings", reason="needs the cuda extra")


@pytest.mark.parametrize(
    ("gpu", "precision", "checks"),
    [
        (75, "fp16", "dense attention"),
        (75, "fp32", "dense gated_attention"),
        (80, "fp16", "dense attention infinities"),
        (80, "fp32", "convolutions infinities tf32=1 dense convolutions exactness"),
        (80, "fp32", "tf32=1 attention narrow_gated_attention infinities"),
        (90, "fp16", "convolutions gated_attention choice knobs wgmma=1 dense convolutions"),
    ],
)
def test_each_variant_matches_mxnet(on_gpu, tmp_path, gpu, precision, checks):
    on_gpu("tests.backends.cuda_variants", tmp_path, precision, *checks.split(), emulated=gpu)


@pytest.mark.parametrize(("precision", "head"), [("fp16", 128), ("fp32", 64)])
@pytest.mark.slow
def test_the_widest_kernels_stay_in_registers(tmp_path, monkeypatch, precision, head):
    sources = []
    monkeypatch.setattr(toolchain, "compile_source", lambda text, *_: sources.append(text) or b"0")
    g = attention_graph(head, head, gated=True)
    x = g.input(g.normal(1, 768), "rows,768")
    g.returning(g.LeakyReLU(g.dense(x, 768, 256), act_type="gelu"))
    with choosing(wgmma=1, tf32=1):  # the lower levels still take the built-in tiles
        g.convert(tmp_path, target="cuda", precision=precision)
    for gpu in (75, 80, 90):
        kernels = toolchain.resources(*sources, gpu)
        assert sum(name.startswith(("dense", "attention")) for name in kernels) == 9
        for name, used in kernels.items():
            assert (used.stack, used.spill_stores, used.spill_loads) == (0, 0, 0), (gpu, name)
            assert used.shared <= 48 * 1024, (gpu, name)
