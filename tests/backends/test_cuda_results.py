"""Kernels with several results, and gated layers, on the emulated GPU beside MXNet.

The emulator needs a process of its own, so the test runs this file as a program.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

from convertkit.backends.cuda import toolchain
from tests import projection_graphs as graphs
from tests.backends.gpus import assert_close_with_each_tile, open_gpu
from tests.conftest import convert_tiny
from tests.graphs import launches

pytest.importorskip("cuda.bindings", reason="needs the cuda extra")


def _halves(array):
    """Values that float16 holds. Products of them differ from MXNet's only in the order."""
    return array.astype(np.float16).astype(np.float32)


def _compare(cases, precision, shapes):
    g = graphs.graph_of(*cases)
    g.weights = {name: _halves(x) for name, x in g.weights.items()}
    model = g.model(target="cuda", precision=precision)
    for shape in shapes:
        inputs = {name: _halves(g.normal(*shape, graphs.DEPTH)) for name in g.inputs}
        assert_close_with_each_tile(model, inputs, g.expected(**inputs))
    return launches(model.manifest)


def every_tile(folder, precision):
    cases = graphs.packed_with_copies, graphs.gated_with_a_sibling
    assert _compare(cases, precision, [(1, 3), (2, 9), (2, 25), (1, 131)])["dense"] == len(cases)


def other_graphs(folder, precision):
    _compare(graphs.CASES, precision, [(2, 3)])
    graphs.recurrent_siblings().check(target="cuda")


def gated_decoder(folder, precision):
    """Verification decodes with beams, which reads back what the projections stored."""
    options = {"head": "generate", "dims": ["batch=1..2", "src=1..4", "tgt=1..4"]}
    changes = {"d_model": 32, "d_kv": 8, "num_layers": 1}
    result = convert_tiny(folder, "mt5", changes, target="cuda", precision=precision, **options)
    assert result.manifest["verification"]["status"] == "passed"
    # The encoder's 4, one for the keys and values of its results, and a step's 6 and its logits.
    assert launches(result.manifest)["dense"] == 4 + 1 + 6 + 1


@pytest.mark.parametrize(
    ("gpu", "precision", "checks"),
    [
        (75, "fp16", "every_tile"),
        (80, "fp32", "every_tile other_graphs"),
        (90, "fp16", "every_tile gated_decoder"),
    ],
)
def test_beside_mxnet(on_gpu, tmp_path, gpu, precision, checks):
    on_gpu("tests.backends.test_cuda_results", tmp_path, precision, *checks.split(), emulated=gpu)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.slow
def test_no_register_is_spilled(tmp_path, monkeypatch, precision):
    sources = []
    monkeypatch.setattr(toolchain, "compile_source", lambda text, *_: sources.append(text) or b"0")
    g = graphs.graph_of(lambda g, x: [*graphs.packed_with_copies(g, x), *graphs.gated(g, x)])
    result = g.convert(tmp_path, target="cuda", precision=precision)
    assert launches(result.manifest)["dense"] == 1
    for gpu in (75, 80, 90):
        for name, used in toolchain.resources(*sources, gpu).items():
            assert (used.stack, used.spill_stores, used.spill_loads) == (0, 0, 0), (gpu, name)


if __name__ == "__main__":
    root, chosen, *names = sys.argv[1:]
    open_gpu(root)
    for check in names:
        globals()[check](Path(root), chosen)
