"""A bundle uses no instruction that loading does not check, and asks for no more than that."""

import importlib.util
import platform
import shutil

import pytest
import tvm
from tvm.target import codegen

import convertkit
from convertkit.backends.cpu import machine
from convertkit.backends.devices import backend_for
from convertkit.config.targets import Profile, find_target
from convertkit.runtime import host
from convertkit.tuning.records import Records
from tests.bundle.test_bundles import run_from_cpp
from tests.graphs import assert_close, small_net

# Instruction sets that a CPU's name implies. Virtual machines hide many of them.
IMPLIED = {
    "x86_64": "adx aes amx-tile avx10.1 avx10.2 avx512vp2intersect avxifma avxneconvert ccmp cx16 "
    "avxvnniint8 egpr fma4 ndd nf ppx prfchw push2pop2 sahf sha sse4a tbm vaes xop xsave",
    "aarch64": "bf16 complxnum crc cssc fp16fml jsconv lse mops pauth rcpc rdm sha3 sme v8.1a",
}


def enabled(target):
    return set(codegen.llvm_get_cpu_features(tvm.target.Target(target)))


def profile(**settings):
    return Profile(**{"name": "mine", "device": "cpu", "architecture": "x86_64", **settings})


@pytest.mark.parametrize("architecture", IMPLIED)
def test_every_cpu_keeps_its_checked_features_and_loses_the_others(architecture):
    base, switched_off = {"kind": "llvm", "mtriple": f"{architecture}-linux-gnu"}, set()
    for cpu in codegen.llvm_get_cpu_archlist(tvm.target.Target(base)):
        whole = enabled({**base, "mcpu": cpu})
        if cpu == "generic" or (architecture == "x86_64" and "64bit" not in whole):
            continue
        target = machine.llvm_target(profile(architecture=architecture, cpu=cpu))
        assert machine.Machine.of(target).features >= whole & machine._LINUX_NAMES.keys(), cpu
        assert not enabled(target) & set(IMPLIED[architecture].split()), cpu
        assert not machine._unchecked(target), cpu
        switched_off |= whole - enabled(target)
    assert switched_off >= set(IMPLIED[architecture].split())


def test_a_32_bit_cpu_is_refused():
    with pytest.raises(convertkit.BadInput, match="no 64-bit mode"):
        machine.llvm_target(profile(cpu="i686"))


def test_only_flags_that_the_code_can_use_are_needed(monkeypatch):
    target = {
        "architecture": platform.machine(),
        **backend_for(profile(cpu="znver2"), "fp32").requirements,
    }
    flags = set("abm avx avx2 bmi1 bmi2 f16c fma movbe pni popcnt sse4_1 sse4_2 ssse3".split())
    monkeypatch.setattr(host, "cpu_flags", lambda: flags)
    assert host.cpu_obstacle(target) is None
    flags.remove("pni")
    assert host.cpu_obstacle(target) == "it needs pni, which this CPU lacks"


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not all(map(shutil.which, ["g++", "qemu-x86_64"])),
    reason="needs qemu-user and g++ on x86-64",
)
@pytest.mark.slow
def test_a_bundle_for_amd_runs_on_an_intel_cpu_with_the_flags_that_it_asks_for(tmp_path):
    """Left alone, LLVM gives bdver1 the instructions of FMA4 and XOP."""
    (tmp_path / "amd.yml").write_text("device: cpu\ncpu: bdver1\n")
    g = small_net()
    bundle = g.convert(tmp_path, target=tmp_path / "amd.yml").bundle
    got = run_from_cpp(bundle, g.inputs, runner=["qemu-x86_64", "-cpu", "SandyBridge,+abm"])
    assert_close([got], [g.expected()[0].ravel()])


@pytest.mark.parametrize(
    ("target", "precision", "released"),
    [
        ("x86-64-v3", "fp32", "cpu-c86ff91527e8"),
        ("x86-64-v3", "int8", "cpu-332376fb7150"),
        ("x86-64-v4", "bf16", "cpu-4cc7489163c2"),
        ("aarch64", "fp32", "cpu-56eb28f32a56"),
        ("cuda-sm80", "fp16", "cuda-4dfa5c9ca87f"),
        ("cuda-sm90", "fp32", "cuda-fed7a776fe2f"),
        ({"device": "cuda", "gpus": (80, 90)}, "fp32", "cuda-912a572e6ee6"),
        ({"device": "cuda", "cpu": "znver3", "gpus": (86,)}, "fp16", "cuda-106bb01bc8ad"),
        ({"cpu": "nocona"}, "fp32", "cpu-559dbb367940"),
        ({"cpu": "bdver2"}, "int8", "cpu-4119fcfd4bda"),
        ({"cpu": "znver4"}, "bf16", "cpu-c66dc0dd55cc"),
        ({"cpu": "sapphirerapids"}, "int8x16", "cpu-028e8b91bb35"),
        ({"features": ("avx2",)}, "fp32", "cpu-d7493c713494"),
        ({"architecture": "aarch64", "cpu": "neoverse-v2"}, "fp32", "cpu-c69150216b51"),
        ({"architecture": "aarch64", "features": ("sve2", "i8mm")}, "int8", "cpu-ac159ff66c6f"),
    ],
)
def test_released_tuning_records_are_found(target, precision, released):
    chosen = find_target(target) if isinstance(target, str) else profile(**target)
    if chosen.device == "cuda" and not importlib.util.find_spec("cuda"):
        pytest.skip("needs the cuda extra")
    assert Records(backend_for(chosen, precision)).path.stem == released


def test_released_tuning_records_are_found_for_the_local_cpu(monkeypatch):
    zen4 = backend_for(profile(cpu="znver4"), "fp32").requirements["cpu_features"]
    monkeypatch.setattr(machine, "cpu_flags", lambda: frozenset(zen4))
    assert Records(backend_for(profile(cpu="native"), "int8")).path.stem == "cpu-341428850f65"
