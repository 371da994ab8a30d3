"""CUDA with no GPU: NVIDIA's compiler takes the kernels, and an emulator runs them."""

import pytest

import convertkit
from convertkit.backends.cuda import toolchain
from convertkit.backends.cuda.card import Architectures
from convertkit.runtime.cuda.driver import local_gpu
from tests.attention_graphs import gluonnlp_1
from tests.backends.gpus import run_checks
from tests.graphs import Graph
from tests.ops.operator_table import ROWS

pytest.importorskip("cuda.bindings", reason="needs the cuda extra")

FAT_BINARY, CUDA_ELF = b"\x50\xed\x55\xba", b"\x7fELF\x02\x01\x01\x41"


@pytest.mark.parametrize("check", "bart bert generation operators layers edges fork".split())
def test_kernels_match_mxnet(on_gpu, tmp_path, check):
    on_gpu("tests.backends.emulator.checks", check, tmp_path)


@pytest.mark.parametrize("check", ["runtime", "second_gpu"])
@pytest.mark.slow
def test_the_runtime_on_cards_that_change(tmp_path, check):
    """These swap the card and read the driver's counters, which only the emulator allows."""
    run_checks("emulator", "tests.backends.emulator.checks", check, tmp_path)


@pytest.mark.parametrize("check", ["reductions", "top_k"])
def test_blocks_match_numpy(on_gpu, tmp_path, check):
    on_gpu("tests.backends.emulator.block_checks", check, tmp_path)


@pytest.mark.skipif(local_gpu() is not None, reason="is about machines with no GPU")
def test_the_library_holds_machine_code_and_ptx_and_says_it_has_not_run(tmp_path):
    result = gluonnlp_1(bias=True).convert(
        tmp_path, target="CUDA", precision="float16", verify=True
    )
    library = (result.bundle / "model.so").read_bytes()
    assert (library.count(FAT_BINARY), library.count(CUDA_ELF)) == (1, 2)
    assert b"mma.sync.aligned.m16n8k8" in library
    assert b"__global__" not in library
    assert "has not run on a GPU" in result.manifest["verification"]["reason"]
    with pytest.raises(convertkit.Unavailable, match="no NVIDIA GPU"):
        convertkit.load(result)


@pytest.mark.parametrize("family", sorted({row.family for row in ROWS}))
@pytest.mark.slow
def test_every_operator_compiles(tmp_path, family):
    (tmp_path / "ptx.yml").write_text("device: cuda\nptx: 80\n")
    g = Graph()
    for row in (row for row in ROWS if row.family == family):
        row.add_to(g, symbolic=row.symbolic)
    result = g.convert(tmp_path, target=tmp_path / "ptx.yml")
    assert (result.bundle / "model.so").read_bytes().count(b".entry") >= len(
        result.manifest["kernels"]
    )


@pytest.mark.slow
def test_the_report_of_the_compiler_shows_spills():
    source = """
    extern "C" __global__ void __launch_bounds__(1024) crowded(volatile float* x) {
      float held[100];
      #pragma unroll
      for (int n = 0; n < 100; ++n) held[n] = x[n];
      #pragma unroll
      for (int n = 0; n < 100; ++n) x[n] = held[99 - n];
    }
    extern "C" __global__ void roomy(float* x) {
      __shared__ float row[64];
      row[threadIdx.x] = x[threadIdx.x];
      __syncthreads();
      x[threadIdx.x] = row[63 - threadIdx.x];
    }"""
    report = toolchain.resources(source, 80)
    crowded, roomy = report["crowded"], report["roomy"]
    assert min(crowded.spill_stores, crowded.spill_loads, crowded.stack) > 0
    assert 0 < roomy.registers < crowded.registers <= 64
    assert (roomy.spill_stores, roomy.spill_loads, roomy.stack, roomy.shared) == (0, 0, 0, 256)


@pytest.mark.slow
def test_an_empty_log_overwrites_no_shared_string():
    """Python has one object for each single byte, and an empty log is one byte long."""
    toolchain.compile_source('extern "C" __global__ void nothing() {}', [80], 80)
    assert bytes([32])[0] == 32


@pytest.mark.parametrize(
    ("gpus", "ptx", "levels"),
    [((80, 90), 75, [75, 80, 90]), ((90,), 90, [80, 90]), ((), 90, [80]), ((75,), 75, [75])],
)
def test_only_machine_code_for_hopper_has_its_level(gpus, ptx, levels):
    assert Architectures(gpus, ptx).levels == levels


@pytest.mark.parametrize("card", [86, 120])
@pytest.mark.slow
def test_the_host_launches_what_the_driver_has_loaded(tmp_path, card):
    """An sm_86 takes the code for sm_80, and an sm_120 the PTX for Turing. A wrong launch traps."""
    run_checks("emulator", "tests.backends.cuda_variants", tmp_path, "fp32", "fleet", emulated=card)
