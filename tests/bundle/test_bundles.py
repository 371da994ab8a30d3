import importlib.metadata
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tvm_ffi

import convertkit
from convertkit.bundle.writing import write_manifest
from convertkit.runtime.format.manifest import read_stored_manifest
from tests.attention_graphs import gluonnlp_1
from tests.conftest import ROOT, python
from tests.graphs import assert_close, small_net
from tests.test_compatibility import unpack

BART_INPUTS = [[4, 9, 2, 7]], [3], [[2, 8]], [2]


@pytest.fixture
def copy(net_bundle, tmp_path):
    return Path(shutil.copytree(net_bundle, tmp_path / "moved"))


def test_a_moved_bundle_runs_with_only_the_runtime_packages(bart_bundle, tmp_path):
    shutil.copytree(bart_bundle, tmp_path / "moved")
    (packages := tmp_path / "packages").mkdir()
    for name in ("numpy", "apache-tvm-ffi", "typing_extensions"):
        distribution = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            (packages / top).symlink_to(distribution.locate_file(top))
    script = f"import loader; print(loader.load('moved')(*{BART_INPUTS})[1].tolist())"
    done = python("-S", "-c", script, cwd=tmp_path, env={"PYTHONPATH": f"{packages}:moved"})
    assert (
        json.loads(done.stdout or "null") == convertkit.load(bart_bundle)(*BART_INPUTS)[1].tolist()
    ), done.stderr
    assert safetensors.numpy.load_file(tmp_path / "moved/weights.safetensors")


def compiled_example(bundle, compiler="g++"):
    include, lib = Path(tvm_ffi.__file__).parent / "include", bundle / "lib"
    program = bundle.parent / "run_bundle"
    linking = [f"-L{lib}", "-Wl,--no-as-needed", "-ltvm_runtime", "-ltvm_ffi", f"-Wl,-rpath,{lib}"]
    source = ROOT / "docs/run_bundle.cc"
    command = [compiler, "-std=c++17", f"-I{include}", source, "-o", program, *linking]
    subprocess.run(command, check=True)
    return program


def printed_by(command, bundle, inputs):
    words = [f"{','.join(map(str, x.shape))}:{','.join(map(str, x.flat))}" for x in inputs.values()]
    return np.float32(subprocess.check_output([*command, bundle, *words], text=True).split())


def run_from_cpp(bundle, inputs, compiler="g++", runner=()):
    return printed_by([*runner, compiled_example(bundle, compiler)], bundle, inputs)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_cpp_runs_a_bundle_of_any_format_that_has_its_calling_convention(copy, tmp_path):
    g, program, manifest = small_net(), compiled_example(copy), read_stored_manifest(copy)
    want = [g.expected()[0].ravel()]
    for bundle in (copy, unpack("net", tmp_path / "format-1")):
        assert_close([printed_by([program], bundle, g.inputs)], want)
    write_manifest(copy, manifest | {"format": 99})
    assert_close([printed_by([program], copy, g.inputs)], want)
    write_manifest(copy, manifest | {"calling_convention": 2})
    for bundle, cause in (
        (copy, "unknown calling convention"),
        (unpack("gpt2", tmp_path / "generating"), "the generate head needs Python"),
    ):
        done = subprocess.run([program, bundle], capture_output=True, text=True, check=False)
        assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.network
@pytest.mark.skipif(
    not all(map(shutil.which, ["aarch64-linux-gnu-g++", "qemu-aarch64"])),
    reason="needs qemu-user and a cross compiler",
)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.05)])
@pytest.mark.slow
def test_aarch64_under_qemu(tmp_path, precision, tolerance):
    g = gluonnlp_1(causal=True, bias=True)
    result = g.convert(tmp_path, target="aarch64", precision=precision)
    got = run_from_cpp(
        result.bundle,
        g.inputs,
        "aarch64-linux-gnu-g++",
        ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"],
    )
    assert_close([got], [g.expected()[0].ravel()], tolerance)
    with pytest.raises(
        convertkit.Unavailable, match=f"built for aarch64, and this machine is {platform.machine()}"
    ):
        convertkit.load(result)


@pytest.mark.parametrize(
    "name", ["model.so", "weights.safetensors", "manifest.json", "lib/libtvm_runtime.so"]
)
@pytest.mark.parametrize("harm", ["cut", "removed", "changed"])
def test_damage_is_reported_and_never_run(cli, copy, name, harm):
    content = (copy / name).read_bytes()
    (copy / name).unlink()
    if harm != "removed":
        (copy / name).write_bytes(content[:200] if harm == "cut" else content.replace(b"3", b"4"))
    with pytest.raises(convertkit.BadInput, match=name):
        convertkit.load(copy)
    code, _, error = cli("verify", copy)
    assert (code in (1, 2), name in error) == (True, True)


def test_verify_finds_one_changed_weight(cli, copy):
    content = bytearray((copy / "weights.safetensors").read_bytes())
    content[-70] ^= 1
    (copy / "weights.safetensors").write_bytes(content)
    assert cli("verify", copy)[0] == 1


def test_force_replaces_a_bundle_and_nothing_else(copy, tmp_path):
    old, g = convertkit.load(copy), small_net()
    g.heads = []
    g.returning(g.sum((len(g.nodes) - 1, 0)))
    with pytest.raises(convertkit.BadInput, match="--force"):
        g.convert(tmp_path, output=copy)
    with pytest.raises(convertkit.BadInput, match="replaces only a bundle"):
        g.convert(tmp_path, output=tmp_path, force=True)
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(convertkit.BadInput, match=r"notes.txt, which --force would delete"):
        g.convert(tmp_path, output=copy, force=True)
    (copy / "notes.txt").unlink()
    new = convertkit.load(g.convert(tmp_path, output=copy, force=True))
    assert (old(**g.inputs)[0].shape, new(**g.inputs)[0].shape) == ((2, 3, 4), (1,))


KILLED_AT_EVERY_STEP = """
import os, signal, sys
from pathlib import Path
import convertkit.conversion
from convertkit.runtime.format.manifest import damage, read_manifest

symbol, bundle = sys.argv[1], Path(sys.argv[2])
for step in range(1, 200):
    if not (child := os.fork()):
        def count(event, arguments):
            global step
            changes = event in "os.rename os.mkdir os.rmdir ctypes.dlsym shutil.rmtree".split()
            changes |= "manifest" in str(arguments[:1])
            if changes and not (step := step - 1):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(count)
        inputs = ["ids=2,3:int32"]
        convertkit.convert(symbol, output=bundle, inputs=inputs, force=True, verify=False)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    manifest = read_manifest(bundle)
    assert not damage(bundle, manifest, manifest["checksums"])
    print(manifest["verification"]["status"], status)
    if not status:
        break
"""


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_old_bundle_or_the_new(copy, tmp_path):
    done = python(
        "-c", KILLED_AT_EVERY_STEP, small_net().save(tmp_path), copy, env={"TMPDIR": str(tmp_path)}
    )
    killed = int(signal.SIGKILL)
    assert set(done.stdout.splitlines()) == {
        f"passed {killed}",
        f"skipped {killed}",
        "skipped 0",
    }, done.stderr
    assert not [
        name
        for name in os.listdir(tmp_path)
        if "partial" in name and os.listdir(tmp_path / name) not in ([], ["new"])
    ]


def test_two_conversions_at_once(tmp_path):
    command = [
        sys.executable,
        "-m",
        "convertkit",
        "convert",
        small_net().save(tmp_path),
        "--input",
        "ids=b,s:int32",
        "--no-verify",
        "--force",
    ]
    children = [subprocess.Popen([*command, "-o", tmp_path / "out"], cwd=ROOT) for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    assert convertkit.load(tmp_path / "out")([[1]])[0].shape == (1, 1, 4)


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        (BART_INPUTS[:3], {}, "missing input: tgt_valid_length"),
        ((*BART_INPUTS, [1]), {}, "5 inputs were given"),
        (BART_INPUTS[:3], {"tgt_valid_lenght": [2]}, "Did you mean 'tgt_valid_length'"),
        (([4, 9], *BART_INPUTS[1:]), {}, r"must be int32\[batch, src\]"),
        (([[4.5]], *BART_INPUTS[1:]), {}, "not float64"),
        (([["a"]], *BART_INPUTS[1:]), {}, "must be int32"),
        (([[1], [2, 3]], *BART_INPUTS[1:]), {}, "not an array"),
        (([[2**40]], *BART_INPUTS[1:]), {}, "cannot hold"),
        (([[1], [2]], *BART_INPUTS[1:]), {}, "batch is 2 in the input 'src_data', and 1"),
        (([[1] * 49], *BART_INPUTS[1:]), {}, r"src is 49.*0\.\.48"),
    ],
)
def test_inputs_are_checked(bart_bundle, arrays, named, message):
    with pytest.raises(convertkit.BadInput, match=message):
        convertkit.load(bart_bundle)(*arrays, **named)


def test_odd_inputs_cannot_crash_the_process(bart_bundle):
    model, ids = convertkit.load(bart_bundle), np.arange(24).reshape(3, 8)
    wild = model(
        [[-(2**31), 2**31 - 1]] * 4,
        [0, -5, 99, 2**31 - 1],
        [[61, -1]] * 4,
        [2**31 - 1, 0, -(2**31), 3],
    )
    assert all(np.isfinite(x).all() and x.flags.writeable for x in wild)
    assert model(ids[:0], [], ids[:0], [])[0].shape == (0, 8, 24)
    assert model(ids[:, :0], [0] * 3, ids, [8] * 3)[1].shape == (3, 24)
    strided = model(ids[::-1, ::2], [4] * 3, np.asfortranarray(ids), [8] * 3)
    assert_close(strided, model(ids[::-1, ::2].copy(), [4] * 3, ids, [8] * 3))


def random_call(random):
    batch, source, target = random.integers(1, [5, 49, 41])
    return [
        x
        for size in (source, target)
        for x in (random.integers(0, 61, (batch, size)), random.integers(1, size + 1, batch))
    ]


def test_threads_share_a_model(bart_bundle):
    model = convertkit.load(bart_bundle)
    calls = [random_call(np.random.default_rng(seed)) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for call, result in zip(calls, pool.map(lambda call: model(*call), calls), strict=True):
            np.testing.assert_array_equal(result[0], model(*call)[0])
