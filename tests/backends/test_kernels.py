import dataclasses
import math
import subprocess

import numpy as np
import pytest
from tvm import tirx

import convertkit
from convertkit.backends import cpu
from convertkit.backends.cpu import microkernels
from convertkit.backends.cpu.microkernels.base import broadcast_word, instruction
from convertkit.backends.devices import backend_for
from convertkit.config.targets import find_target
from convertkit.runtime.host import cpu_flags
from tests.attention_graphs import LENGTHS, SPELLINGS, arbitrary_mask, gluonnlp_1
from tests.graphs import Graph, assert_close, launches


def layer(inputs, outputs):
    g = Graph()
    return g.returning(
        g.relu(g.dense(g.input(g.normal(1, inputs), f"rows,{inputs}"), inputs, outputs))
    )


def check_layer(inputs, outputs, precision, **options):
    g = layer(inputs, outputs)
    model = g.model(precision=precision, **options)
    for rows in (0, 1, 2, 5, 7, 11, 25, 401):
        x = g.normal(rows, inputs)
        want = np.maximum(x @ g.weights["w0"].T + g.weights["w1"], 0)
        limit = {"fp32": 1e-5, "bf16": 0.02, "int8x16": 0.05, "int8": 0.12}[precision]
        assert_close(model(x), [want], limit)
    assert launches(model.manifest)["dense"] == 1


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 1), (7, 17), (64, 64), (1031, 450)])
def test_dense_tails(inputs, outputs):
    check_layer(inputs, outputs, "fp32")


def test_a_convolution_at_every_tile_width():
    g = Graph()
    x = g.input(g.normal(2, 6, 9), "batch,6,seq")
    y = g.Convolution(x, g.weight(7, 6, 3), g.weight(7), kernel=(3,), num_filter=7)
    model = g.returning(g.Activation(y, act_type="tanh")).model()
    for length in range(3, 40):
        x = g.normal(2, 6, length)
        windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=2)
        want = np.einsum("bclk,fck->bfl", windows, g.weights["w0"]) + g.weights["w1"][:, None]
        assert_close(model(x), [np.tanh(want)], 1e-5)


@pytest.mark.parametrize("threads", [1, 7])
def test_any_number_of_threads_covers_the_work(monkeypatch, threads):
    monkeypatch.setattr("convertkit.backends.cpu.vectors.CpuBuilder.pool_size", lambda _: threads)
    check_layer(33, 900, "fp32")


@pytest.mark.parametrize("precision", ["bf16", "int8", "int8x16"])
def test_lower_precisions(precision):
    check_layer(1031, 70, precision)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_a_cpu_without_avx(tmp_path, precision):
    (tmp_path / "old.yml").write_text("device: cpu\ncpu: generic\n")
    check_layer(301, 21, precision, target=tmp_path / "old.yml")


def _lanes_of(emit, word, count, signed):
    """The bytes or halves of each 32-bit lane."""
    bits = 32 // count
    shift = [tirx.Broadcast(tirx.IntImm("int32", n), emit.lanes) for n in range(33)]
    parts = [(word << shift[32 - bits * (n + 1)]) >> shift[32 - bits] for n in range(count)]
    return (
        parts
        if signed
        else [x & tirx.Broadcast(tirx.IntImm("int32", 2**bits - 1), emit.lanes) for x in parts]
    )


def spelt_out_bytes(emit, total, first, weights):
    pairs = zip(
        _lanes_of(emit, broadcast_word(emit, first, 4), 4, False),
        _lanes_of(emit, emit.value(weights), 4, True),
        strict=True,
    )
    return sum((a * b for a, b in pairs), emit.value(total))


def spelt_out_bf16(emit, total, first, weights):
    def halves(word):
        return [tirx.reinterpret("float32x16", x * 65536) for x in _lanes_of(emit, word, 2, True)]

    pairs = zip(halves(broadcast_word(emit, first, 2)), halves(emit.value(weights)), strict=True)
    return sum((a * b for a, b in pairs), emit.value(total))


@pytest.fixture
def avx512_layouts(monkeypatch):
    """AVX-512's tiles and packing on any CPU, with its two dot products spelt out in arithmetic."""
    wide = cpu.Machine(frozenset(["avx2", "avx512bw", "avx512vnni", "avx512bf16"]))
    monkeypatch.setattr(cpu.Machine, "of", lambda _: wide)
    monkeypatch.setattr(cpu.Machine, "linux_flags", [])
    known = microkernels.available()
    for name, spelt_out in {"int8_vnni": spelt_out_bytes, "bf16_avx512": spelt_out_bf16}.items():
        changes = {"accumulate": (instruction(spelt_out),), "llvm_functions": None}
        monkeypatch.setitem(known, name, dataclasses.replace(known[name], **changes))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_avx512_layouts(avx512_layouts, precision):
    check_layer(301, 150, precision)


@pytest.mark.parametrize(("precision", "activations"), [("int8", "uint8"), ("int8x16", "int16")])
def test_generation_has_the_activations_of_its_precision(precision, activations):
    backend = backend_for(find_target("x86-64-v3"), precision, decoding=True)
    assert backend.weights.activations == activations


def test_avx512_attention(avx512_layouts):
    gluonnlp_1(cross=True).check()


@pytest.mark.parametrize(
    ("precision", "opcode"), [("bf16", "vdpbf16ps"), ("int8", "vpdpbusd"), ("fp32", "%zmm")]
)
def test_avx512_instructions_are_emitted(tmp_path, precision, opcode):
    (tmp_path / "zen4.yml").write_text(
        "device: cpu\ncpu: x86-64-v4\nfeatures: [avx512vnni, avx512bf16]\n"
    )
    bundle = (
        layer(64, 64).convert(tmp_path, target=tmp_path / "zen4.yml", precision=precision).bundle
    )
    assert opcode in subprocess.check_output(["objdump", "-d", bundle / "model.so"], text=True)
    if not {"avx512_vnni", "avx512_bf16"} <= cpu_flags():
        with pytest.raises(convertkit.Unavailable, match=r"avx512.*which this CPU lacks"):
            convertkit.load(bundle)


def test_exp_erf_and_tanh_are_accurate():
    g = Graph()
    x = np.concatenate(
        [np.linspace(-86, 88.7, 40001), np.linspace(-10, 10, 40001), np.geomspace(1e-30, 1, 999)]
    ).astype(np.float32)
    data = g.input(x)
    exact = [
        np.exp(x.astype(float)),
        np.array([math.erf(value) for value in x]),
        np.tanh(x.astype(float)),
    ]
    for got, want in zip(
        g.returning(g.exp(data), g.erf(data), g.tanh(data)).model()(x), exact, strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=5e-7)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_layer_fuses_to_one_attention_its_dense_layers_and_two_norms(spelling):
    model = SPELLINGS[spelling]().check()
    table = {"map": 1} if "bias" in spelling else {}  # one value for each distance
    packing = {"scan": 1, "map": 2} if spelling == "cross" else {}  # of the memory's tokens
    assert launches(model.manifest) == {
        "dense": 6 if spelling == "cross" else 4,
        "attention": 1,
        "reduce": 2,
        **table,
        **packing,
    }


def test_attention_under_any_mask():
    assert launches(arbitrary_mask().check().manifest) == {"attention": 1}


@pytest.mark.parametrize("queries", [2, 4, 5])
def test_attention_of_a_few_queries_with_wide_heads(queries):
    g = Graph()
    q, k, v = (
        g.input(g.normal(3, size, 64) / 4, f"batch,{name},64")
        for size, name in ((queries, "i"), (29, "j"), (29, "j"))
    )
    lengths = g.input(g.random.integers(0, 30, (3, queries), np.int32), "batch,i")
    weights = g.softmax(g.batch_dot(q, k, transpose_b=True), lengths, use_length=True)
    g.returning(g.batch_dot(weights, v)).check()


@pytest.mark.parametrize("target", ["cpu", pytest.param("x86-64-v3", marks=pytest.mark.slow)])
def test_attention_at_every_width_of_its_last_tile(target):
    """Heads of 37 features are transposed as whole squares, and then one feature at a time."""
    g = Graph()
    q, k, v = (g.input(g.normal(2, 7, 37), f"batch,{name},37") for name in "ijj")
    model = g.returning(g.batch_dot(g.softmax(g.batch_dot(q, k, transpose_b=True)), v)).model(
        target=target
    )
    for keys in (*range(1, 70), 129):
        q, k, v = (g.normal(2, size, 37) / 2 for size in (13, keys, keys))
        k[1, -1, -1] = np.nan
        weights = np.exp(q @ k.swapaxes(1, 2))
        want = weights / weights.sum(axis=2, keepdims=True) @ v
        np.testing.assert_allclose(model(q, k, v)[0], want, atol=1e-5)


def test_attention_at_many_lengths():
    g = gluonnlp_1(causal=True, bias=True)
    model = g.model()
    for length in (1, 5, 6, 16, 17, 263, 520):
        inputs = {
            "x0": g.normal(4, length, 30),
            "x1": np.int32([length, length // 2, 0, length + 9]),
        }
        assert_close(model(**inputs), g.expected(**inputs))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_skipping_padding_keeps_valid_positions_and_zeroes_the_others(spelling):
    g = SPELLINGS[spelling]()
    model = g.model(skip_padding=True)
    axis = model.manifest["outputs"][0]["padding"]["batch_axis"]
    (got,), (want,) = (
        [np.moveaxis(x, axis, 0) for x in xs] for xs in (model(**g.inputs), g.expected())
    )
    valid = np.arange(23) < LENGTHS[:, None]
    assert_close([got], [want * valid[..., None]])


def test_padding_that_the_model_reads_is_still_computed(tmp_path):
    g = gluonnlp_1()
    states, g.heads = tuple(g.heads[0][:2]), []
    result = g.returning(g.mean(states, axis=1)).convert(tmp_path, skip_padding=True)
    assert_close(convertkit.load(result)(**g.inputs), g.expected())
    assert "no effect" in result.notes[0]


def test_equal_layers_share_their_kernels_and_tied_weights_are_stored_once():
    g = Graph()
    table = g.weight(4000, 32)
    x = g.Embedding(
        g.input(np.int32([[3, 3999, 17]]), "batch,seq"), table, input_dim=4000, output_dim=32
    )
    for _ in range(5):
        x = g.tanh(g.dense(x, 32, 32))
    manifest = (
        g.returning(g.FullyConnected(x, table, num_hidden=4000, no_bias=True, flatten=False))
        .check()
        .manifest
    )
    assert sorted(x["uses"] for x in manifest["kernels"].values()) == [1, 1, 5]
    assert manifest["weights"]["bytes"] < 1.1 * 4000 * 32 * 4
