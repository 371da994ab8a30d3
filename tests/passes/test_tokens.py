"""Packed tokens: when padding is skipped with no flag, and that no result then changes."""

import numpy as np
import pytest

from convertkit.backends.devices import backend_for
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.config.targets import find_target
from convertkit.ir.verifier import verify
from convertkit.tuning.records import Records
from tests.attention_graphs import SPELLINGS, UNITS, gluonnlp_1
from tests.graphs import Graph, assert_close
from tests.programs import imported

ODD_LENGTHS = np.int32([3, 0, -3, 7, 1, 8, 2**31 - 1, 6, -(2**31)])


def with_head(g, head):
    """The graph, with `head` on its one output. The head is also given the lengths."""
    states, g.heads = tuple(g.heads[0][:2]), []
    lengths = next(n for n, node in enumerate(g.nodes) if node["name"] == "x1")
    return g.returning(head(g, states, (lengths, 0)))


def first(g, x, lengths=None, axis=1):
    return g.dense(g.slice_axis(x, axis=axis, begin=0, end=1), UNITS, 2)


def masked(g, x, lengths):
    """Not SequenceMask, which writes out of bounds in MXNet if a length is negative."""
    positions = g._npx_reshape(g._contrib_arange_like(x, axis=1), newshape=(1, -1, 1))
    ends = g._npx_reshape(g.Cast(lengths, dtype="float32"), newshape=(-2, 1, 1))
    return g._npi_where_rscalar(g._npi_less(positions, ends), x, scalar=0)


def convolved(g, x, lengths):
    channels_first = g.transpose(x, axes=(0, 2, 1))
    weight = g.weight(16, UNITS, 3)
    y = g.Convolution(channels_first, weight, kernel=(3,), pad=(1,), num_filter=16, no_bias=True)
    return g.slice_axis(y, axis=2, begin=0, end=1)


IGNORE_PADDING = {
    "first": first,
    "masked": masked,
    "masked sum": lambda g, x, n: g.sum(masked(g, x, n), axis=1),
}
READ_PADDING = {
    "states": lambda g, x, n: g.tanh(x),
    "mean": lambda g, x, n: g.mean(x, axis=1),
    "convolution": convolved,
    "reverse": lambda g, x, n: g.reverse(x, axis=1),
    "second and third": lambda g, x, n: g.slice_axis(x, axis=1, begin=1, end=3),
    "another's mask": lambda g, x, n: masked(g, x, g.reverse(n, axis=0)),
}


def optimized(g, precision="fp32", target="x86-64-v3", answers_texts=False):
    function, backend = imported(g), backend_for(find_target(target), precision)
    function.answers_texts = answers_texts
    backend.optimize([function], after=lambda _: verify(function))
    return function


def padded_layers(function):
    """The dense kernels that run over every position."""
    kernels = [x.kernel for x in ModuleWriter([function]).launches if x.kernel.kind == "dense"]
    return [x for x in kernels if "seq" in (str(axis.extent) for axis in x.op.axes)]


@pytest.mark.parametrize("name", [*IGNORE_PADDING, *READ_PADDING])
def test_tokens_are_packed_unless_padding_is_read(name):
    function = optimized(with_head(gluonnlp_1(), (IGNORE_PADDING | READ_PADDING)[name]))
    assert not function.padded
    if name in IGNORE_PADDING:
        assert function.skips_rows and not padded_layers(function)
    else:
        assert padded_layers(function)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("spelling", ["time first", "interleaved"])
def test_time_first_layers_are_packed(spelling, precision):
    g = with_head(SPELLINGS[spelling](), lambda g, x, n: first(g, x, axis=0))
    assert not padded_layers(optimized(g, precision))


def test_lengths_of_any_value_keep_mxnets_results():
    g = with_head(gluonnlp_1(), masked)
    g.returning(first(g, tuple(g.heads[0][:2])))
    model = g.model()
    assert model.manifest["packs_tokens"]
    for lengths in (ODD_LENGTHS, ODD_LENGTHS[:1], np.int32([7, 7])):
        inputs = {"x0": g.normal(len(lengths), 7, UNITS), "x1": lengths}
        assert_close(model(**inputs), g.expected(**inputs))


def masked_by_input(hide):
    """Two layers of self-attention whose mask is an input, and a pooler."""
    g = Graph()
    x = g.input(g.normal(5, 7, UNITS), f"batch,seq,{UNITS}")
    rows = ["1110000", "0000000", "1111111", "0011000", "1010010"]
    given = g.input(np.float32([list(map(int, row)) for row in rows]), "batch,seq")
    mask = g.expand_dims(g.Cast(given, dtype="bool"), axis=1)
    for _ in range(2):
        x = g.dense(x, UNITS, UNITS)
        x = g.batch_dot(hide(g, g.batch_dot(x, x, transpose_b=True), mask), x)
    return g.returning(first(g, x))


@pytest.mark.slow
def test_a_mask_may_have_holes_or_pad_on_the_left():
    g = masked_by_input(lambda g, scores, mask: g.masked_softmax(scores, mask))
    assert not padded_layers(optimized(g))
    g.check()


def test_a_large_negative_score_is_not_a_mask():
    def hide(g, scores, mask):
        return g.softmax(g._npi_add(scores, g._npi_where_scalar2(mask, x=0, y=-1e4)))

    assert not optimized(masked_by_input(hide)).skips_rows


def test_predict_alone_skips_the_padding_of_an_output():
    function = optimized(gluonnlp_1(), answers_texts=True)
    assert function.skip_switch and list(function.padded) == function.outputs
    assert not padded_layers(function)
    assert not optimized(with_head(gluonnlp_1(), first), answers_texts=True).skip_switch


def test_a_packed_layer_takes_the_tuning_of_its_padded_form(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVERTKIT_CACHE", str(tmp_path))
    records = Records(backend_for(find_target("x86-64-v3"), "fp32"))
    for kernel in padded_layers(optimized(gluonnlp_1())):
        records.add("verdict", kernel, [3, 23], {"slab": 64}, 1.0)
    packed = optimized(gluonnlp_1(), answers_texts=True)
    layers = [x for x in ModuleWriter([packed]).kernels.values() if x.kind == "dense"]
    assert records.best(layers) == {x.name: {"slab": 64} for x in layers}
    records.add("verdict", Kernel(layers[0].tensor), [69], {"slab": 128}, 1.0)
    assert records.best(layers)[layers[0].name] == {"slab": 128}
