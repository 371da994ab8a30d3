"""A whole loop as one kernel. The layers are large enough for threads to share a step."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convertkit
from convertkit import passes
from convertkit.backends import cpu
from convertkit.backends.cpu.recurrent_stages import Step
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.passes.packing import WeightFormat
from convertkit.runtime.host import cpu_flags
from tests.conftest import python
from tests.graphs import assert_close, launches
from tests.programs import imported
from tests.recurrent_graphs import FEATURES, fused, product, resized, scanned

UNITS = 107  # gates start within a vector, and the depth needs padding
SIZES = [(1, 1), (4, 2), (3, 13), (2, 53)]  # every height of tile, and two blocks of rows


def check(g, model, tolerance=None):
    for time, batch in SIZES:
        inputs = resized(g, time, batch)
        assert_close(model(**inputs), g.expected(**inputs), tolerance)


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
    g = fused("lstm", UNITS)
    return g, g.convert(tmp_path_factory.mktemp("lstm"))


def test_a_layer_is_two_kernels_at_any_size(lstm):
    g, result = lstm
    assert launches(result.manifest) == {"dense": 1, "loop": 1}
    model = convertkit.load(result)
    check(g, model)
    assert model(**resized(g, 3, 0))[0].shape == (3, 0, UNITS)
    inputs = resized(g, 0, 2)
    assert_close(model(**inputs)[1:], [inputs["x1"], inputs["x2"]])


def test_a_bundle_holds_each_matrix_once(lstm):
    g, result = lstm
    stored = sum(x.stat().st_size for x in result.bundle.glob("weights*") if x.is_file())
    assert g.weights["w0"].nbytes < stored < 1.5 * g.weights["w0"].nbytes


def test_threads_and_replicas_do_not_change_a_bit(lstm):
    g, result = lstm
    inputs = resized(g, 20, 4)
    want = convertkit.load(result, threads=1)(**inputs)
    model = convertkit.load(result, threads=2, replicas=3)
    with ThreadPoolExecutor(3) as pool:
        for got in pool.map(lambda _: model(**inputs), range(6)):
            np.testing.assert_equal(list(got), list(want))


FORKING = """
import os, sys
import numpy as np
import convertkit
model = convertkit.load(sys.argv[1], threads=2)
inputs = [np.ones(shape, np.float32) for shape in ((9, 4, 10), (1, 4, 107), (1, 4, 107))]
want = model(*inputs)[0]
if not (child := os.fork()):
    os._exit(int(not np.array_equal(model(*inputs)[0], want)))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.parametrize("threads", ["1", "8"])
def test_no_barrier_waits_for_a_thread_that_the_pool_lacks(lstm, threads):
    done = python("-c", FORKING, lstm[1].bundle, env={"TVM_NUM_THREADS": threads}, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("precision", "target", "tolerance"),
    [
        ("int8", "cpu", 0.06),
        pytest.param("bf16", "cpu", 0.03, marks=pytest.mark.slow),
        pytest.param("fp32", "x86-64-v3", None, marks=pytest.mark.slow),
        pytest.param("bf16", "x86-64-v3", 0.03, marks=pytest.mark.slow),
        pytest.param("int8", "x86-64-v3", 0.12, marks=pytest.mark.slow),
    ],
)
def test_each_microkernel(precision, target, tolerance):
    if target != "cpu" and "avx2" not in cpu_flags():
        pytest.skip("needs AVX2")
    g = fused("gru", UNITS)
    check(g, g.model(precision=precision, target=target), tolerance)


@pytest.mark.slow
def test_two_directions_with_a_projection_and_a_fixed_batch():
    model = fused("lstm", UNITS, batch=3, both_ways=True, projection=37).check()
    assert launches(model.manifest)["loop"] == 2


def normalized_cell(g, row, state, joint, scale, shift, outer):
    """Joins its inputs, normalizes the gates, and has a second product. All threads need all."""
    gates = product(g, g.Concat(row, state, dim=1, num_args=2), joint, 200)
    return g.tanh(product(g, g.tanh(g.LayerNorm(gates, scale, shift)), outer, UNITS))


def test_a_foreach_whose_stages_read_other_threads_columns():
    g = scanned(normalized_cell, UNITS, (200, FEATURES + UNITS), (200,), (200,), (UNITS, 200))
    model = g.model()
    assert launches(model.manifest) == {"loop": 1}
    check(g, model)


@pytest.mark.parametrize("weights", [WeightFormat(16), WeightFormat(64, "int8", "uint8", 4)])
@pytest.mark.parametrize(("mode", "projection"), [("gru", None), ("lstm", None), ("lstm", 37)])
def test_only_a_second_product_needs_a_second_barrier(mode, projection, weights):
    function = imported(fused(mode, UNITS, projection=projection))
    passes.optimize([function], cpu.PASSES, passes.Options(weights, 512), lambda _: None)
    (kernel,) = (x for x in ModuleWriter([function]).kernels.values() if x.kind == "loop")
    assert sum(stage.waits for stage in Step(kernel).stages) == bool(projection)
