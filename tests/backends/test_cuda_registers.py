"""NVIDIA's compiler keeps the tiles of the dense and attention kernels in registers.

BART's layers share their tiles and differ in what is fused into them, so the test compiles the
longest kernel of each tile. With EVERY_KERNEL=1 it compiles all, which takes over a minute.
"""

import os
import re

import pytest

from convertkit.backends.cuda import toolchain
from tests.conftest import convert_tiny

pytest.importorskip("cuda.bindings", reason="needs the cuda extra")

# The name, the kind, and the suffix that tells apart the tiles of one layer.
TILED = re.compile(r"[^\n]* ((dense|attention)_\w+?_kernel(\w*))\([^\n]*\{\n")


def _tiled_kernels(source):
    """What precedes the kernels in the source, and then the definition of each."""
    headers, *kernels = re.split(r'(?=^extern "C" __global__)', source, flags=re.MULTILINE)
    chosen = {}
    for kernel in sorted(kernels, key=len):
        if found := TILED.match(kernel):
            chosen[found[1] if os.environ.get("EVERY_KERNEL") else found.group(2, 3)] = kernel
    return headers, *chosen.values()


@pytest.mark.parametrize("head", ["lm", "generate"])
@pytest.mark.slow
def test_bart_spills_no_registers(tmp_path, monkeypatch, head):
    sources = []
    monkeypatch.setattr(toolchain, "compile_source", lambda x, *_: sources.append(x) or b"unused")
    # Heads of 64 features, as in the real model, since their size decides the registers.
    stack = {"units": 128, "hidden_size": 128, "num_heads": 2, "num_layers": 1}
    options = {"head": head, "target": "cuda", "precision": "fp16", "verify": False}
    convert_tiny(tmp_path, "bart", {"ENCODER": stack, "DECODER": stack}, **options)
    (source,) = sources
    headers, *kernels = _tiled_kernels(source)
    for gpu in (75, 80, 90):
        report = toolchain.resources("".join([headers, *kernels]), gpu)
        assert len(report) == len(kernels)
        assert {name.split("_")[0] for name in report} == {"dense", "attention"}
        spills = {name: x for name, x in report.items() if x.spill_stores or x.spill_loads}
        assert not spills, f"on sm_{gpu}"
