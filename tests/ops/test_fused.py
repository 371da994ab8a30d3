"""Operators that a row cannot describe: oneDNN's fused ones, intgemm's, and Relay's buffers."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import convertkit
from convertkit.graph.params import read_params, write_arrays
from convertkit.runtime import host
from convertkit.tracer.client import run_job
from convertkit.tracer.environments import GLUONNLP_0
from tests.graphs import Graph, assert_close
from tests.ops import fused_cases
from tests.ops.fused_cases import CLIP, RELU, Cases

needs_vnni = pytest.mark.skipif(
    "avx512_vnni" not in host.cpu_flags(),
    reason="without VNNI, MXNet halves int8 weights and saturates their partial sums",
)
FAMILIES = [fused_cases.convolutions, fused_cases.dense_layers, fused_cases.products]


def assert_matches(g, expected):
    for label, ours, theirs in zip(g.labels, g.model()(**g.inputs), expected, strict=True):
        try:
            assert_close([ours], [theirs])
        except AssertionError as error:
            error.add_note(label)
            raise


@needs_vnni
@pytest.mark.parametrize("family", FAMILIES)
def test_fused_nodes_of_mxnet_2(family):
    g = family(Cases(mxnet_1=False))
    assert_matches(g, g.expected())


@needs_vnni
@pytest.mark.network
@pytest.mark.slow
def test_fused_nodes_of_mxnet_1(tmp_path):
    g = Cases(mxnet_1=True)
    for family in FAMILIES:
        family(g)
    write_arrays(tmp_path / "weights.npz", g.weights.items())
    write_arrays(tmp_path / "case.inputs", g.inputs.items())
    job = {
        "symbol": g.save(tmp_path),
        "weights": tmp_path / "weights.npz",
        "cases": [(tmp_path / "case", 0)],
        "disturbance": None,
    }
    run_job("reference", job, tmp_path, GLUONNLP_0.python(), {"MXNET_SUBGRAPH_BACKEND": "NONE"})
    assert_matches(g, read_params(tmp_path / "case.outputs").values())


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder, script = (
        tmp_path_factory.mktemp("exports"),
        Path(__file__).with_name("quantized_exports.py"),
    )
    done = subprocess.run([GLUONNLP_0.python(), script, folder], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return folder


@needs_vnni
@pytest.mark.network
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "operator"),
    [
        ("fused", "batch,3,8,8", "_sg_mkldnn_conv"),
        ("convolutional", "batch,3,8,8", "_contrib_quantized_concat"),
        ("transformer", "length,batch,32", "_sg_mkldnn_selfatt_valatt"),
    ],
)
def test_exports_of_mxnet_1_verify(exports, name, shape, operator):
    symbol = exports / f"{name}-symbol.json"
    assert operator in {node["op"] for node in json.loads(symbol.read_text())["nodes"]}
    result = convertkit.convert(
        symbol, inputs=[f"data={shape}"], strict=True, output=exports / name
    )
    verification = result.manifest["verification"]
    as_in_int8 = all(row["tolerances"][0] > 0.01 for row in verification["outputs"])
    assert as_in_int8 == (name != "fused")
    assert min(row["cosine"] for row in verification["outputs"]) > 0.99999


@pytest.mark.parametrize(
    ("add", "change", "cause"),
    [
        (lambda g: g.conv("int8", act=RELU), {"with_act": "0"}, "no attribute calls for the Act"),
        (lambda g: g.conv("int8"), {"with_sum": "1"}, "where its subgraph has nothing"),
        (lambda g: g.conv("int8"), {"quantized": "0"}, "must be float32"),
        (lambda g: g.conv("int8"), {"enable_float_output": "1"}, "both enable_float_output"),
        (lambda g: g.conv("int8", act=CLIP, addend="int8"), {}, "clip before a quantised sum"),
        (lambda g: g.fc("int8", "sums", channels=True), {}, "needs a calibrated range"),
        (lambda g: g.scores("int8", "sums"), {}, "with calibration"),
        (lambda g: g.scores("float32"), {"heads": "4"}, "must be equal"),
        (lambda g: g.product("int8"), {"quantized": "0"}, "must be float32"),
    ],
)
def test_fused_nodes_that_are_refused(add, change, cause):
    add(g := Cases(mxnet_1=False))
    g.nodes[-1]["attrs"] |= change
    with pytest.raises(convertkit.CheckFailed, match=cause):
        g.model()


@needs_vnni
def test_unsigned_codes_in_a_tile_of_dot_products():
    """Stored weights and a row of one vector's length are what LLVM gets wrong with VNNI."""
    g = Cases(mxnet_1=False)
    data, weight = g.data("uint8", 2, 16, 16), g.constant(g.values("int8", 48, 16))
    inputs = [data, weight, g.constant(g.values("int8", 48))]
    inner = Graph()
    inner.returning(inner.FullyConnected(*map(inner.variable, "xwb"), num_hidden=48, flatten=False))
    inputs += g.span("uint8", 1.7) + g.span("int8", 0.4) + g.span("int8", 0.6)
    g.fuse("fully_connected", inputs, "uint8", "bytes", "", inner)
    assert_matches(g, g.expected())


def test_mxnet_is_no_reference_where_its_int8_products_overflow(monkeypatch, tmp_path):
    without_vnni = SimpleNamespace(cpu_flags=lambda: {"sse2", "avx2"})
    monkeypatch.setattr("convertkit.verify.oracle.host", without_vnni)
    g = Cases(mxnet_1=False)
    g.product("int8", "floats")
    with pytest.raises(convertkit.CheckFailed, match="lacks VNNI"):
        g.convert(tmp_path, verify=True, strict=True)


@needs_vnni
def test_intgemm():
    g = Cases(mxnet_1=False)
    weight, data = g.weight(16, 128), g.data("float32", 3, 128)
    prepared = g._contrib_intgemm_prepare_weight(weight, g._contrib_intgemm_maxabsolute(weight))
    encoded = g._npx_intgemm_prepare_weight(
        g.constant(g.values("int8", 16, 128)), already_quantized=True
    )
    chosen = g._contrib_intgemm_take_weight(encoded, g.input(np.int32([3, 15, 0, 3, 8, 9, 7, 1])))
    dense, step = g._contrib_intgemm_fully_connected, g.constant(np.float32([0.01]))
    codes, bias = g.data("int8", 3, 2, 128), g.constant(g.values("int32", 8))
    g.returning(
        prepared,
        chosen,
        dense(data, prepared, step, g.weight(16), num_hidden=16),
        dense(codes, encoded, step, num_hidden=16, no_bias=True, flatten=False),
        dense(codes, chosen, bias, num_hidden=8, flatten=False, out_type="int32"),
    ).check()


def test_a_weight_that_intgemm_prepared_beforehand_is_refused():
    g = Cases(mxnet_1=False)
    inputs = g.data("int8", 2, 64), g.constant(g.values("int8", 8, 64))
    g.returning(
        g._contrib_intgemm_fully_connected(*inputs, num_hidden=8, no_bias=True, out_type="int32")
    )
    with pytest.raises(convertkit.CheckFailed, match="depends on the CPU that wrote it"):
        g.model()


def test_ring_buffers():
    g = Graph()
    data, buffer, codes = g.normal(2, 3), g.normal(2, 5), np.int8([[1, -2], [3, 4]])
    ends = np.float32([-1]), np.float32([2])
    g.returning(g.ring_buffer(g.input(data, "batch,new"), g.input(buffer, "batch,kept"), axis=-1))
    node, _ = g._contrib_quantized_ring_buffer(
        g.input(codes), g.weight(3, 2), *map(g.input, ends), axis=0
    )
    model = g.returning(*((node, n) for n in range(3))).model()
    expected = [np.hstack([buffer, data])[:, 3:], np.vstack([np.int8([0, 0]), codes]), *ends]
    assert_close(model(**g.inputs), expected)
    with pytest.raises(convertkit.BadInput, match="must fit into"):
        model(**g.inputs | {"x0": g.normal(2, 6)})


@pytest.mark.slow
def test_fused_nodes_compile_for_cuda(tmp_path):
    g = Cases(mxnet_1=False)
    for family in FAMILIES:
        family(g)
    (tmp_path / "ptx.yml").write_text("device: cuda\nptx: 80\n")
    result = g.convert(tmp_path, target=tmp_path / "ptx.yml")
    code = (result.bundle / "model.so").read_bytes()
    assert code.count(b".entry") >= len(result.manifest["kernels"])
