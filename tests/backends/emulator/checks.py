"""`python -m tests.backends.emulator.checks NAME FOLDER` runs one check on the emulated GPU."""

import ctypes
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import convertkit
from tests.backends.gpus import open_gpu
from tests.graphs import Graph, assert_close, small_net


def _catalog(folder, name, **options):
    from tests.conftest import convert_tiny

    result = convert_tiny(folder, name, target="cuda", force=True, **options)
    assert result.manifest["verification"]["status"] == "passed"
    return convertkit.load(result)


def bart(folder, driver):
    _catalog(folder, "bart", head="lm", precision="fp16")
    _catalog(folder, "bart", head="features")


def bert(folder, driver):
    _catalog(folder, "bert", skip_padding=True)


def generation(folder, driver):
    from tests.conftest import convert_tiny

    on_gpu = _catalog(folder, "t5", head="generate", dims=["src=1..9", "tgt=1..8"])
    on_cpu = convertkit.load(
        convert_tiny(folder, "t5", head="generate", output=folder / "cpu", verify=False)
    )
    prompts, options = (
        [[5, 6, 7], [9]],
        {"num_beams": 2, "max_new_tokens": 5, "no_repeat_ngram_size": 2},
    )
    assert on_gpu.generate(prompts, **options) == on_cpu.generate(prompts, **options)


def operators(folder, driver):
    from tests.ops.operator_table import ROWS
    from tests.ops.test_control_flow import choice, scan

    g, rows = Graph(), [row for row in ROWS if row.family in ("indexing", "boolean", "ordering")]
    for row in rows:
        row.add_to(g, symbolic=row.symbolic)
    assert_close(g.model(target="cuda")(**g.inputs), [x for row in rows for x in row.expected()])
    scan().check(target="cuda")
    choice(-1).check(target="cuda")


def layers(folder, driver):
    from tests.attention_graphs import arbitrary_mask, gluonnlp_0
    from tests.backends.test_kernels import layer
    from tests.float16_graphs import WIDTH, rms_norm

    g = Graph()
    x = g.input(g.normal(3, WIDTH), f"rows,{WIDTH}")
    g.returning(g.dense(rms_norm(g, x), WIDTH, WIDTH)).check(target="cuda")
    arbitrary_mask().check(target="cuda")
    gluonnlp_0().check(0.02, target="cuda", precision="fp16")
    g = layer(130, 150)
    x = g.normal(515, 130)  # enough rows for the large tile
    for precision, tolerance in (("fp32", 1e-4), ("fp16", 1e-2)):
        assert_close(g.model(target="cuda", precision=precision)(x), g.expected(x0=x), tolerance)


def edges(folder, driver):
    from tests.backends.test_edges import CHECKS

    for check in CHECKS:
        check(target="cuda")


def runtime(folder, driver):
    from convertkit.verify.stored import verify_bundle

    g = small_net()
    os.environ["EMULATED_GPU"] = "61"
    result = g.convert(folder, target="cuda", verify=True)
    assert result.manifest["verification"]["status"] == "not_run"
    with pytest.raises(convertkit.Unavailable, match="this one is sm_61"):
        convertkit.load(result)
    os.environ["EMULATED_GPU"] = "120"  # which takes the PTX, as the emulator has compiled it
    assert verify_bundle(result.bundle)["status"] == "passed"
    model = convertkit.load(result)
    assert model.manifest["verification"]["status"] == "passed"
    for shift in range(4):
        ids = g.inputs["ids"] + shift
        assert_close(model(ids), g.expected(ids=ids))
    assert ctypes.c_int.in_dll(driver, "emulator_replays").value == 3
    (resident,) = model.dlpack(model.library.tensor(ids))
    assert resident.__dlpack_device__()[0] == 2
    assert_close([model.library.array(resident)], g.expected(ids=ids))
    assert model(np.zeros((0, 3), int))[0].shape == (0, 3, 4)
    os.environ["EMULATED_GPU"] = "86"
    assert g.convert(folder, target="cuda", force=True).manifest["target"]["gpus"] == [86]


def second_gpu(folder, driver):
    def counts(name):
        return list((ctypes.c_int * 2).in_dll(driver, f"emulator_{name}"))

    def current_gpu():
        device = ctypes.c_int()
        driver.cudaGetDevice(ctypes.byref(device))
        return device.value

    g = small_net()
    bundle = g.convert(folder, target="cuda-sm80").bundle
    ctypes.c_int.in_dll(driver, "emulator_contexts").value = 0  # TVM's compiler selects GPU 0
    driver.cuCtxSetCurrent(None)
    model = convertkit.load(bundle, device=1)
    with ThreadPoolExecutor(2) as threads:  # the later calls replay a graph
        for result in threads.map(lambda _: model(**g.inputs), range(4)):
            assert_close(result, g.expected())
    for name in ("contexts", "allocations", "launches"):
        assert (counts(name)[0], counts(name)[1] > 0) == (0, True), name
    first = convertkit.load(bundle)
    assert_close(first(**g.inputs), model(**g.inputs))
    assert (current_gpu(), counts("launches")[0] > 0) == (0, True)
    with pytest.raises(convertkit.BadInput, match="input is on GPU 0, and the model is on GPU 1"):
        model(first.library.tensor(g.inputs["ids"]))
    with pytest.raises(convertkit.BadInput, match="no GPU 2: this process sees 2"):
        convertkit.load(bundle, device=2)
    with pytest.raises(convertkit.BadInput, match="replicas=2 is for CPU bundles"):
        convertkit.load(bundle, replicas=2)
    os.environ["EMULATED_SECOND_GPU"] = "75"
    with pytest.raises(convertkit.Unavailable, match="this one is sm_75"):
        convertkit.load(bundle, device=1)


def fork(folder, driver):
    g = small_net()
    bundle = g.convert(folder, target="cuda").bundle
    model, want = convertkit.load(bundle), g.expected()
    for _ in range(2):
        model(**g.inputs)
    if not (child := os.fork()):
        with pytest.raises(convertkit.Unavailable, match=r"forked.*--preload"):
            model(**g.inputs)
        with pytest.raises(convertkit.Unavailable, match="forked"):
            convertkit.load(bundle)
        del model
        gc.collect()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert_close(model(**g.inputs), want)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), open_gpu(sys.argv[2]))
