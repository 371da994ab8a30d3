"""The target x86-64: code for several levels of CPU, over one copy of the weights."""

import json
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convertkit
from convertkit.backends.devices import backend_for, backends_for
from convertkit.bundle import writing
from convertkit.config.targets import PRECISIONS, find_target
from convertkit.ir.tensor import constant
from convertkit.runtime import host
from convertkit.runtime.cpu import levels
from convertkit.runtime.format.manifest import read_manifest
from tests.backends.test_kernels import layer
from tests.bundle.test_bundles import run_from_cpp
from tests.conftest import convert_tiny, python
from tests.graphs import Graph, assert_close
from tests.runtime.test_manifest import assert_declared
from tests.tuning.test_tuning import pretend_speeds

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or "avx2" not in host.cpu_flags(), reason="needs AVX2"
)
needs_avx512 = pytest.mark.skipif("avx512bw" not in host.cpu_flags(), reason="needs AVX-512")

HASWELL = set("abm avx avx2 bmi1 bmi2 f16c fma movbe pni popcnt sse4_1 sse4_2 ssse3".split())
SKYLAKE = HASWELL | set("avx512f avx512bw avx512cd avx512dq avx512vl".split())
LIMITS = {"fp32": 1e-5, "bf16": 0.02, "int8x16": 0.05, "int8": 0.12}


@pytest.fixture(autouse=True)
def no_cap(monkeypatch):
    monkeypatch.delenv(levels.CAP, raising=False)


def network():
    return layer(301, 150)  # ten panels, so the last of AVX-512's three strips lacks two


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """In int8, as a machine that has only AVX2 verifies it."""
    folder = tmp_path_factory.mktemp("fleet")
    options = {"precision": "int8", "verify": True, "strict": True, "dump_ir": folder / "ir"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(levels.CAP, "avx2")
        return network().convert(folder, target="x86-64", **options).bundle


@pytest.fixture
def copy(fleet, tmp_path):
    return shutil.copytree(fleet, tmp_path / "copy")


def names_here(bundle):
    """Of the bundle's levels, those that this CPU has."""
    stored = read_manifest(bundle)["levels"]
    return [x["name"] for x in stored if set(x["cpu_features"]) <= host.cpu_flags()]


def each_level(bundle, monkeypatch):
    for name in names_here(bundle):
        monkeypatch.setenv(levels.CAP, name)
        model = convertkit.load(bundle, check=False)
        assert model.level == name
        yield model


def assert_computes(g, bundle, precision, monkeypatch):
    weights, bias = g.weights.values()
    for model in each_level(bundle, monkeypatch):
        for rows in (0, 1, 2, 7, 11, 25, 401):
            x = g.normal(rows, weights.shape[1])
            assert_close(model(x), [np.maximum(x @ weights.T + bias, 0)], LIMITS[precision])


def assert_one_copy(manifest):
    lowest, *others = (sorted(set(level["weights"])) for level in manifest["levels"])
    assert others
    assert all(set(places) <= set(lowest) for places in others)


@pytest.mark.parametrize(
    ("precision", "names"),
    [
        ("fp32", "avx2 avx512"),
        ("bf16", "avx2 avx512 avx512-bf16"),
        ("int8", "avx2 avx-vnni avx512 avx512-vnni"),
        ("int8x16", "avx2 avx-vnni avx512 avx512-vnni"),
    ],
)
def test_only_levels_whose_code_differs_are_built(precision, names):
    assert [x.level for x in backends_for(find_target("x86-64"), precision)] == names.split()


@pytest.mark.parametrize("precision", PRECISIONS["cpu"])
def test_all_levels_pack_weights_alike(precision):
    matrix = Graph().normal(37, 21)
    first, *others = (
        x.weights.pack(matrix) for x in backends_for(find_target("x86-64"), precision)
    )
    assert others
    for packed in others:
        np.testing.assert_array_equal(packed, first, strict=True)


def test_every_level_computes_int8(fleet, monkeypatch):
    assert_computes(network(), fleet, "int8", monkeypatch)
    assert_one_copy(read_manifest(fleet))


def test_the_largest_codes_do_not_saturate(tmp_path):
    (tmp_path / "one.yml").write_text("device: cpu\nlevels: [avx2]\n")
    g = layer(64, 2)
    g.weights["w0"][:] = [[1], [-1]]
    g.weights["w1"][:] = 100
    x = np.float32([[0] + [1] * 63])
    model = g.model(target=tmp_path / "one.yml", precision="int8")
    assert_close(model(x), [np.float32([[163, 37]])], 1e-5)


@pytest.mark.parametrize(
    ("precision", "inputs", "outputs"),
    [
        ("fp32", 301, 450),
        pytest.param("fp32", 7, 17, marks=pytest.mark.slow),
        pytest.param("fp32", 128, 128, marks=pytest.mark.slow),
        pytest.param("bf16", 1031, 40, marks=pytest.mark.slow),
        pytest.param("int8x16", 301, 111, marks=pytest.mark.slow),
    ],
)
def test_every_level_computes(precision, inputs, outputs, tmp_path, monkeypatch):
    g = layer(inputs, outputs)
    result = g.convert(tmp_path, target="x86-64", precision=precision)
    assert_computes(g, result.bundle, precision, monkeypatch)
    assert_one_copy(result.manifest)


@pytest.mark.parametrize(
    ("level", "opcodes"),
    [
        ("avx2", {"vpmaddubsw"}),
        ("avx-vnni", {"vpdpbusd"}),
        ("avx512", {"vpmaddubsw", "%zmm"}),
        ("avx512-vnni", {"vpdpbusd", "%zmm"}),
    ],
)
def test_each_level_has_its_own_instructions(fleet, level, opcodes):
    (library,) = (x["library"] for x in read_manifest(fleet)["levels"] if x["name"] == level)
    code = subprocess.check_output(["objdump", "-d", fleet / library], text=True)
    assert {x for x in ("vpmaddubsw", "vpdpbusd", "%zmm") if x in code} == opcodes
    (tir,) = (fleet.parent / "ir" / level).glob("*-tir.txt")
    assert ("vpdpbusd" in tir.read_text()) == ("vpdpbusd" in opcodes)


def test_weights_are_shared_by_their_bytes_alone():
    a, b, c = np.float32([[1, 2], [3, 4], [5, 6]])
    first = [constant(a, "w"), constant(b, "v"), constant(a, "again")]
    second = [constant(c, "w"), constant(b.reshape(2, 1)), constant(b.view("int32")), constant(c)]
    table, places = writing.share_weights([first, second])
    assert places == [[0, 1, 2], [3, 1, 4, 3]]
    assert table == [*first, second[0], second[2]]


@pytest.mark.parametrize(
    ("flags", "cap", "chosen"),
    [
        (HASWELL, "", "avx2"),
        (HASWELL, "avx512-bf16", "avx2"),
        (HASWELL | {"avx_vnni"}, "", "avx-vnni"),
        (SKYLAKE, "", "avx512"),
        (SKYLAKE, "avx-vnni", "avx2"),
        (SKYLAKE | {"avx_vnni", "avx512_vnni", "avx512_bf16"}, "", "avx512-vnni"),
        (SKYLAKE | {"avx_vnni", "avx512_vnni"}, "AVX512", "avx512"),
    ],
)
def test_the_best_level_is_chosen(fleet, monkeypatch, flags, cap, chosen):
    monkeypatch.setattr(host, "cpu_flags", lambda: flags)
    monkeypatch.setenv(levels.CAP, cap)
    assert levels.runnable(read_manifest(fleet))[-1]["name"] == chosen


def test_a_cpu_below_the_lowest_level_is_refused(fleet, monkeypatch):
    monkeypatch.setattr(host, "cpu_flags", lambda: HASWELL - {"avx2", "fma"})
    with pytest.raises(convertkit.Unavailable, match="it needs avx2, fma, which this CPU lacks"):
        convertkit.load(fleet)


def test_a_misspelt_cap_is_refused(fleet, monkeypatch, tmp_path):
    monkeypatch.setenv(levels.CAP, "avx-512")
    with pytest.raises(convertkit.BadInput, match=f"{levels.CAP} 'avx-512'. Did you mean 'avx512'"):
        convertkit.load(fleet)
    with pytest.raises(convertkit.BadInput, match=levels.CAP):
        network().convert(tmp_path, target="x86-64")


@needs_avx512
def test_a_level_that_was_not_run_is_checked_at_load_until_verify_records_it(copy, cli):
    def passed(manifest):
        return [name for name, x in manifest["verification"]["levels"].items() if x == "passed"]

    here = names_here(copy)
    assert passed(read_manifest(copy)) == ["avx2"]
    assert passed(convertkit.load(copy, check=False).manifest) == ["avx2"]
    assert passed(convertkit.load(copy).manifest) == ["avx2", here[-1]]
    code, report, _ = cli("verify", copy, "--strict", "--json")
    assert (code, passed(report)) == (0, here)
    assert {row["level"] for row in report["verification"]["outputs"]} == set(here)
    assert passed(read_manifest(copy)) == here
    assert_declared(read_manifest(copy))

    recorded = (copy / "manifest.json").read_bytes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(levels.CAP, "avx2")
        assert "Not run here: avx-vnni, avx512, avx512-vnni." in cli("verify", copy)[1]
    assert (copy / "manifest.json").read_bytes() == recorded


@needs_avx512
def test_a_wrong_level_is_caught_and_named(copy, cli, monkeypatch):
    manifest = read_manifest(copy)
    (level,) = (x for x in manifest["levels"] if x["name"] == "avx512")
    level["weights"][-1], level["weights"][-2] = level["weights"][-2:]  # two vectors of one length
    writing.seal(copy, manifest)
    code, report, error = cli("verify", copy, "--json")
    assert (code, report["verification"]["levels"]["avx512"]) == (1, "failed")
    assert "at the level avx512, the outputs differ" in error
    monkeypatch.setenv(levels.CAP, "avx512")
    with pytest.raises(convertkit.CheckFailed, match="wrong on this machine: at the level avx512"):
        convertkit.load(copy)


def test_a_reader_that_knows_no_levels_runs_the_lowest(copy):
    """That is why the format's number is the same with levels as without."""
    manifest, g = read_manifest(copy), network()
    del manifest["levels"]
    writing.seal(copy, manifest)
    model = convertkit.load(copy)
    assert (model.level, set(manifest["target"]["cpu_features"])) == (None, HASWELL)
    assert_close(model(**g.inputs), g.expected(), LIMITS["int8"])


def test_replicas_the_loader_and_bench_use_the_best_level(fleet, cli):
    g, best = network(), names_here(fleet)[-1]
    model, want = convertkit.load(fleet, replicas=2), g.expected()
    with ThreadPoolExecutor(2) as threads:
        for got in threads.map(lambda _: model(**g.inputs), range(4)):
            assert_close(got, want, LIMITS["int8"])
    script = f"import loader; m = loader.load(); print([m({g.inputs['x0'].tolist()})[0].tolist()])"
    printed = python("-c", script, cwd=fleet).stdout
    np.testing.assert_array_equal(np.float32(json.loads(printed)), got)
    report = cli("bench", fleet, "--profile", "--calls", 1, "--json")[1]
    (level,) = (x for x in model.manifest["levels"] if x["name"] == best)
    assert (report["level"], {x["kernel"] for x in report["kernels"]}) == (
        best,
        {*level["kernels"]},
    )


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.slow
def test_cpp_picks_the_level_that_python_does(copy, monkeypatch):
    """Levels quantize activations to 7 or to 8 bits, so their results tell them apart."""
    inputs = network().inputs
    for cap in ("", "avx2"):
        monkeypatch.setenv(levels.CAP, cap)
        (want,) = convertkit.load(copy)(**inputs)
        np.testing.assert_array_equal(run_from_cpp(copy, inputs), want.ravel())


@pytest.mark.slow
def test_every_level_is_verified_and_generates_alike(tmp_path, monkeypatch):
    result = convert_tiny(tmp_path, "gpt2", {"num_layers": 1}, head="generate", target="x86-64")
    statuses = result.manifest["verification"]["levels"]
    assert [name for name in statuses if statuses[name] == "passed"] == names_here(result.bundle)
    assert_one_copy(result.manifest)
    first, *others = (
        model.generate([5, 9], num_beams=3, max_new_tokens=6)
        for model in each_level(result.bundle, monkeypatch)
    )
    assert len(first) > 2
    assert all(tokens == first for tokens in others)


@needs_avx512
@pytest.mark.slow
def test_the_level_that_runs_here_is_tuned_and_keeps_its_records(tmp_path, monkeypatch):
    def tuned(result):
        stored = result.manifest["levels"]
        return [x["name"] for x in stored if any(k["tuned"] for k in x["kernels"].values())]

    monkeypatch.setenv("CONVERTKIT_CACHE", str(tmp_path / "cache"))
    pretend_speeds(monkeypatch, 0.5)
    g = network()
    result = g.convert(tmp_path, target="x86-64", tune=1)
    assert tuned(result) == [row["level"] for row in result.tuning] == ["avx512"]
    monkeypatch.setenv(levels.CAP, "avx2")
    pretend_speeds(monkeypatch, 0.5)
    result = g.convert(tmp_path, target="x86-64", tune=1, force=True)
    assert ([row["level"] for row in result.tuning], tuned(result)) == (
        ["avx2"],
        ["avx2", "avx512"],
    )
    assert_computes(g, result.bundle, "fp32", monkeypatch)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("levels: [avx3]", "Input should be 'avx2'"),
        ("levels: [avx2]\ncpu: znver2", "take the place of `cpu`"),
        ("levels: [avx2]\narchitecture: aarch64", "the architecture x86_64"),
        ("levels: [avx512, avx-vnni]", "add avx2"),
    ],
)
def test_levels_that_cannot_work_are_refused(tmp_path, keys, message):
    (tmp_path / "mine.yml").write_text(f"device: cpu\n{keys}\n")
    with pytest.raises(convertkit.BadInput, match=message):
        find_target(tmp_path / "mine.yml")


def test_as_a_profiles_cpu_the_name_still_means_the_oldest_cpu(tmp_path):
    (tmp_path / "x86-64.yml").write_text("device: cpu\ncpu: x86-64\n")
    backend = backend_for(find_target(tmp_path / "x86-64.yml"), "fp32")
    assert (backend.level, backend.requirements["cpu_features"]) == (None, [])
