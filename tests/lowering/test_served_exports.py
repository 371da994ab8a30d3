"""Exports with the files that they were served with, and exports with two texts."""

import json

import numpy as np
import pytest

import convertkit
from convertkit import sources
from convertkit.graph.specs import parse_inputs
from convertkit.lowering.signature import settle
from convertkit.sources.ledger import Ground
from convertkit.sources.source import Request
from tests.graphs import Graph

WORDS = ["<unk>", "<pad>", "good", "bad", "film", "very"]


def summed(g, name, table, length=None):
    x = g.Embedding(g.variable(name), table, input_dim=len(WORDS), output_dim=4)
    if length:
        x = g.SequenceMask(x, g.variable(length), use_sequence_length=True, axis=1)
    return g.sum(x, axis=1)


def bag_of_words(length=None):
    g = Graph(numpy_shapes=False)
    return g.returning(g.dense(summed(g, "data0", g.weight(len(WORDS), 4), length), 4, 2))


def two_texts(names=("data0", "data1"), lengths=(None, None)):
    g = Graph(numpy_shapes=False)
    table = g.weight(len(WORDS), 4)
    sums = [summed(g, name, table, length) for name, length in zip(names, lengths, strict=True)]
    return g.returning(g.dense(g.Concat(*sums, dim=1, num_args=2), 8, 2))


def pack(g, folder, shapes, synset="no\nyes\n", words=WORDS):
    g.save(folder)
    inputs = [{"data_name": name, "data_shape": shape} for name, shape in shapes.items()]
    (folder / "signature.json").write_text(json.dumps({"inputs": inputs}))
    (folder / "synset.txt").write_text(synset)
    (folder / "vocab.txt").write_text("\n".join(words))


def settled(folder, inputs=(), settings=None, **options):
    request = Request(str(folder), folder, **options)
    request.ledger.state(settings or {}, Ground("user", "--set"))
    source = sources.resolve(request)
    source, signature = settle(source, parse_inputs(inputs), {}, "net")
    return source, [str(spec) for spec in signature.inputs]


@pytest.mark.parametrize("batch", [0, 1, 32])
def test_a_served_classifier_needs_no_flags(tmp_path, batch):
    pack(bag_of_words("data1"), tmp_path, {"data0": [batch, 9], "data1": [batch]})
    source, inputs = settled(tmp_path)
    assert inputs == ["data0=batch,seq", "data1=batch"]
    assert (source.head, source.text.labels) == ("classify", ("no", "yes"))
    assert (source.text.settings["max_len"], list(source.ledger.open_choices())) == (9, ["lower"])


def test_flags_override_the_files(tmp_path):
    pack(bag_of_words("data1"), tmp_path, {"data0": [0, 9], "data1": [0]})
    source, inputs = settled(tmp_path, ["data0=batch,7"], {"max_len": 5}, labels=("a", "b"))
    assert inputs == ["data0=batch,7", "data1=batch"]
    assert (source.text.settings["max_len"], source.text.labels) == (5, ("a", "b"))


def test_padding_is_asked_for_where_the_model_would_read_it(tmp_path):
    pack(bag_of_words(), tmp_path, {"data0": [0, 9]})
    assert settled(tmp_path)[0].ledger.open_choices()["pad_to"] == [9, 0]
    assert "pad_to" not in settled(tmp_path, settings={"pad_to": 0})[0].text.settings


@pytest.mark.parametrize(("rows", "want"), [(-1, "data0=batch,9"), (2, "data0=2,9")])
def test_a_size_that_the_graph_has_built_in_stays_fixed(tmp_path, rows, want):
    g = Graph(numpy_shapes=False)
    x = g.Embedding(g.variable("data0"), g.weight(6, 4), input_dim=6, output_dim=4)
    g.returning(g.dense(g.Reshape(g.Flatten(x), shape=(rows, 36)), 36, 2)).save(tmp_path)
    (tmp_path / "model-shapes.json").write_text('[{"name": "data0", "shape": [2, 9]}]')
    assert settled(tmp_path)[1] == [want]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ('{"inputs": [{"data_name": "data0", "data_shape": "wide"}]}', "does not list each input"),
        ('{"inputs": [{"data_name": "image", "data_shape": [0, 3]}]}', "'image', which is no"),
    ],
)
def test_a_signature_that_does_not_fit_is_named_unless_flags_replace_it(tmp_path, text, cause):
    bag_of_words().save(tmp_path)
    (tmp_path / "signature.json").write_text(text)
    with pytest.raises(convertkit.BadInput, match=f"signature.json is not used: .*{cause}"):
        settled(tmp_path)
    assert settled(tmp_path, ["data0=batch,seq"])[1] == ["data0=batch,seq"]


def test_shapes_that_the_graph_refuses_are_traced_to_their_file(tmp_path):
    g = Graph(numpy_shapes=False)
    pack(g.returning(g.dense(g.variable("data0"), 4, 2)), tmp_path, {"data0": [0, 9]})
    with pytest.raises(convertkit.ConvertkitError, match=r"shapes are from signature\.json"):
        settled(tmp_path)


@pytest.mark.parametrize("synset", ["a\nb\nc\n", "a\n\nb\n", "a\na\n", ""])
def test_a_synset_that_does_not_fit_names_no_score(tmp_path, synset):
    pack(bag_of_words(), tmp_path, {"data0": [0, 9]}, synset)
    source, _ = settled(tmp_path)
    assert (source.text.labels, source.head) == ((), None)
    assert any(note.startswith("synset.txt is not used") for note in source.notes)


def test_a_vocabulary_of_another_size_is_not_used(tmp_path):
    pack(bag_of_words(), tmp_path, {"data0": [0, 9]}, words=WORDS[:-1])
    source, _ = settled(tmp_path)
    assert source.text.tokenizer is None
    assert "has 5 tokens" in source.text.settings["missing"]


def test_each_length_goes_with_the_text_that_it_masks(tmp_path):
    shapes = {"data0": [0, 9], "data1": [0, 9], "data2": [0], "data3": [0]}
    pack(two_texts(lengths=("data3", "data2")), tmp_path, shapes)
    source, inputs = settled(tmp_path)
    assert inputs[:2] == ["data0=batch,seq", "data1=batch,pair_seq"]
    assert source.ledger.known("pair_inputs") == "data1,data2"


def test_the_pair_is_asked_for_where_no_order_is_known(tmp_path):
    pack(two_texts(("premise", "claim")), tmp_path, {})
    source, _ = settled(tmp_path, ["claim=batch,a", "premise=batch,b"])
    assert source.ledger.open_choices()["pair_inputs"] == ["claim", "premise"]


def test_two_texts_are_each_read_without_padding(tmp_path):
    g = two_texts()
    pack(g, tmp_path, {"data0": [0, 4], "data1": [0, 4]})
    options = {"settings": {"lower": False, "pad_to": 0}, "verify": False}
    model = convertkit.load(convertkit.convert(tmp_path, output=tmp_path / "b", **options))
    texts, pairs = ["good film", "bad film", "bad"], ["very", "very bad", "very " * 6]
    answers = model.predict(texts, pairs=pairs)
    table, weight, bias = g.weights.values()
    for answer, *both in zip(answers, texts, pairs, strict=True):
        sums = [table[[WORDS.index(x) for x in text.split()[:4]]].sum(axis=0) for text in both]
        odds = np.exp(weight @ np.concatenate(sums) + bias)
        assert answer["scores"]["yes"] == pytest.approx(odds[1] / odds.sum(), abs=1e-5)
    assert ["truncated" in answer for answer in answers] == [False, False, True]
    with pytest.raises(convertkit.BadInput, match="needs a pair"):
        model.predict("good")
