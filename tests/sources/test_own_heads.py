"""Owners' own classes: a known body under any prefix, and dense layers under any name."""

import json

import numpy as np
import pytest

from convertkit import sources
from convertkit.config.recipe import Recipe
from convertkit.graph.params import write_arrays
from convertkit.sources.ledger import Ledger
from convertkit.sources.own_heads import dense_head, with_known_prefix
from convertkit.sources.recognition import candidates
from convertkit.sources.source import Request
from tests.graphs import run_mxnet
from tests.sources.test_recognition import arrays, dense, norm, old_bert, refused, save


@pytest.mark.parametrize(
    ("body", "head", "shapes"),
    [
        ("bert.", dense("output", 3, 12), [[3, 12]]),
        ("net.encoder_model.", dense("net.fc2", 3, 7) | dense("net.fc1", 7, 12), [[7, 12], [3, 7]]),
        ("0.", dense("top.10", 2, 12) | dense("top.2", 12, 12), [[12, 12], [2, 12]]),
        ("body.", dense("out", 2, 12) | dense("pooler", 12, 12), [[12, 12], [2, 12]]),
        ("bert.", {"decoder.weight": (4, 12)}, [[4, 12]]),
        ("bert.", dense("classifier.1", 3, 12) | dense("span_classifier", 2, 12), [[3, 12]]),
    ],
)
def test_the_body_and_the_layers_are_found(body, head, shapes):
    (match,) = candidates(with_known_prefix(arrays(old_bert(body) | head)))
    assert (match.card.name, dense_head(match, Ledger()).shapes) == ("bert-v0", shapes)


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (dense("classifier.0", 3, 12) | norm("classifier.1", 3), "more than dense layers: class"),
        (dense("one", 3, 12) | dense("other", 2, 12), "make no chain from 12 units"),
        (dense("a", 12, 12) | dense("b", 12, 12) | dense("c", 2, 12), "do not show their order"),
        (dense("tag_classifier", 3, 12) | {"tag_classifier.crf": (3, 3)}, "unexpected: tag_class"),
    ],
)
def test_no_weight_is_left_out(tmp_path, head, cause):
    checkpoint = save(tmp_path / "net.params", old_bert("bert.") | head)
    refused(checkpoint, tmp_path, f"(?s){cause}.*--python")


@pytest.fixture(scope="module")
def owners_model(tmp_path_factory):
    """Runs the checkpoint in MXNet with any options. Gives that function, and the weights."""
    folder, random = tmp_path_factory.mktemp("own"), np.random.default_rng(0)
    shapes = old_bert("net.") | dense("head.0", 5, 12) | {"head.2.weight": (3, 5)}
    weights = {name: random.standard_normal(x, np.float32) / 2 for name, x in shapes.items()}
    write_arrays(folder / "net.params", weights.items())
    ids = np.int32([[1, 7, 3, 9], [4, 2, 0, 0]])
    inputs = [ids, ids * 0, np.int32([4, 2])]

    def outputs(head=None, **settings):
        recipe = Recipe(
            source=folder / "net.params", head=head, settings={"num_heads": 2, **settings}
        )
        source = sources.resolve(Request.of(recipe, folder))
        named = dict(zip((x.name for x in source.main.inputs), inputs, strict=True))
        return run_mxnet(json.loads(source.main.path.read_text()), named, source.weights)

    return outputs, weights, outputs("features")


@pytest.mark.parametrize(
    ("options", "pool", "activation"),
    [
        ({"pooling": "pooler", "head_activation": "tanh"}, lambda _, pooled: pooled, np.tanh),
        (
            {"pooling": "max", "head_activation": "relu"},
            lambda x, _: np.stack([x[0].max(axis=0), x[1, :2].max(axis=0)]),
            lambda x: x.clip(0),
        ),
        ({"head": "tag", "head_activation": "none"}, lambda x, _: x, lambda x: x),
    ],
    ids=["pooler", "max", "tag"],
)
def test_every_layer_runs_on_the_chosen_pooling(owners_model, options, pool, activation):
    outputs, w, features = owners_model
    hidden = activation(pool(*features) @ w["head.0.weight"].T + w["head.0.bias"])
    np.testing.assert_allclose(outputs(**options)[0], hidden @ w["head.2.weight"].T, atol=1e-5)


def test_an_intent_classifier_alone_is_a_dense_head():
    (match,) = candidates(arrays(old_bert("bert.") | dense("intent_classifier.1", 3, 12)))
    assert dense_head(match, Ledger()).shapes == [[3, 12]]


@pytest.mark.parametrize(
    ("head", "parts"),
    [(None, ["intents", "slots"]), ("classify", ["intents"]), ("tag", ["slots"])],
)
def test_intents_and_slots_together_and_apart(tmp_path, owners_model, head, parts):
    _, weights, (states, pooled) = owners_model
    w = {"bert." + name[4:]: x for name, x in weights.items() if name.startswith("net.")}
    random = np.random.default_rng(1)
    shapes = dense("intent_classifier.1", 4, 12) | dense("slot_tagger.1", 7, 12)
    w |= {name: random.standard_normal(x, np.float32) for name, x in shapes.items()}
    write_arrays(tmp_path / "best_valid.params", w.items())
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmno"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    recipe = Recipe(source=tmp_path / "best_valid.params", head=head, settings={"num_heads": 2})
    source = sources.resolve(Request.of(recipe, tmp_path))
    inputs = np.int32([[1, 7, 3, 9], [4, 2, 0, 0]]), np.int32([4, 2])
    named = dict(zip((x.name for x in source.main.inputs), inputs, strict=True))
    outputs = run_mxnet(json.loads(source.main.path.read_text()), named, source.weights)
    want = {
        "intents": pooled @ w["intent_classifier.1.weight"].T + w["intent_classifier.1.bias"],
        "slots": states @ w["slot_tagger.1.weight"].T + w["slot_tagger.1.bias"],
    }
    for got, part in zip(outputs, parts, strict=True):
        np.testing.assert_allclose(got, want[part], atol=1e-5)
    if head:  # the script adds neither [CLS] nor [SEP]
        template = json.loads(source.text.tokenizer.read_text())["post_processor"]["single"]
        assert template == [{"seq": "A", "type_id": 0}]
    else:
        assert source.text.tokenizer is None
