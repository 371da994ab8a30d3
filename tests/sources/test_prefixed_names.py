"""Checkpoints from `collect_params().save`, which has Gluon 1's prefixed names."""

import numpy as np
import pytest

from convertkit.sources import block_settings, prefixed_names, recognition
from convertkit.sources.ledger import Ground, Ledger
from convertkit.sources.own_heads import dense_head
from tests.sources.test_recognition import arrays, old_bert, refused, save

ATTENTION, OLD_ATTENTION = "dotproductselfattentioncell0", "multiheadattentioncell0"


def dense(name, outputs, inputs=12):
    return {f"{name}_weight": (outputs, inputs), f"{name}_bias": (outputs,)}


def norm(name):
    return {f"{name}_gamma": (12,), f"{name}_beta": (12,)}


def body(encoder="bertencoder7_", model="bertmodel12_", types=True, attention=ATTENTION):
    """The names that GluonNLP gives to two layers of the sizes of `old_bert`."""
    old = "bert" if attention == OLD_ATTENTION else ""
    shapes = {f"{encoder}position_weight": (10, 12), **norm(f"{encoder}{old}layernorm0")}
    for cell in (f"{encoder}transformer{n}_" for n in range(2)):
        for name in ("proj", *(f"{attention}_{x}" for x in ("query", "key", "value"))):
            shapes |= dense(cell + name, 12)
        ffn = f"{cell}{old}positionwiseffn0_"
        shapes |= dense(f"{ffn}ffn_1", 8) | dense(f"{ffn}ffn_2", 12, 8)
        shapes |= norm(f"{ffn}{old}layernorm0") | norm(f"{cell}{old}layernorm0")
    shapes[f"{model}word_embed_embedding0_weight"] = (20, 12)
    if types:
        shapes[f"{model}token_type_embed_embedding0_weight"] = (2, 12)
        shapes |= dense(f"{model}pooler", 12)
    return shapes


def only_match(shapes):
    (match,) = prefixed_names.candidates(arrays(shapes))
    return match


@pytest.mark.parametrize(
    "shapes",
    [
        body(),
        body("net3_bertencoder0_", "net3_bertmodel0_"),
        body("enc_", "mine_"),
        body(attention=OLD_ATTENTION),
    ],
)
def test_any_prefix_gives_the_names_of_save_parameters(shapes):
    assert {name: x.shape for name, x in only_match(shapes).arrays().items()} == old_bert(layers=2)


DECODER = dense("bertmodel12_dense0", 12) | norm("bertmodel12_layernorm0")
INTENTS = dense("bertforicsl0_hybridsequential0_dense0", 4)
SLOTS = dense("bertforicsl0_hybridsequential1_dense0", 7)
POSITIONS = {"gpt2model2_pos_embed_weight": (10, 12)}
SCORES = dense("sentimentnet4_hybridsequential0_dense0", 1)
FILTERS = "sentimentnet4_convolutionalencoder0_hybridconcurrent0_conv0_weight"
TEXT_CNN = {"sentimentnet4_embedding0_weight": (20, 4), FILTERS: (12, 4, 3), **SCORES}
SENTIMENT = SCORES | {
    "sentimentnet4_standardrnn0_hybridsequential0_embedding0_weight": (20, 12),
    "sentimentnet4_standardrnn0_lstm0_l0_h2h_weight": (48, 12),
}


@pytest.mark.parametrize(
    ("shapes", "family", "head"),
    [
        (body() | dense("bertclassifier6_dense0", 3), "bert-v0", "classify"),
        (body() | DECODER | dense("bertregression0_dense0", 1), "bert-v0", "classify"),
        (body() | dense("bertforqa1_dense0", 2), "bert-v0", "qa"),
        (body() | dense("berttagger0_dense0", 5), "bert-v0", "tag"),
        (body() | INTENTS | SLOTS, "bert-v0", "intent-slots"),
        (body() | DECODER | dense("bertmodel12_cls", 2), "bert-v0", "lm"),
        (body(model="robertamodel0_", types=False), "roberta-v0", "features"),
        (body(model="distilbertmodel0_", types=False), "distilbert-v0", "features"),
        (TEXT_CNN, "text-cnn", "classify"),
        (SENTIMENT, "lstm-sentiment", "classify"),
        (dense("gpt2model2_self_attn0_qkv_proj", 36) | POSITIONS, "gpt2-v0", "lm"),
    ],
)
def test_the_classes_tell_the_family_and_the_head(shapes, family, head):
    match = only_match(shapes)
    assert (match.card.name, match.head) == (family, head)


@pytest.mark.parametrize(
    ("attention", "release", "choices"),
    [(ATTENTION, "v0.10", {"release": ["v0.10", "v0.9"]}), (OLD_ATTENTION, "v0.8", {})],
)
@pytest.mark.parametrize("order", [list, sorted])
def test_the_classes_tell_the_release_and_the_order_does_not(attention, release, choices, order):
    random, shapes, ledger = np.random.default_rng(0), body(attention=attention), Ledger()
    (match,) = prefixed_names.candidates({x: random.random(shapes[x]) for x in order(shapes)})
    ledger.state({"num_heads": 2}, Ground("user", "--set"))
    settings = block_settings.settled(match, "features", {}, "--set", None, ledger)
    assert (settings["release"], ledger.open_choices()) == (release, choices)


def test_an_owners_layers_are_chained_by_their_sizes():
    ledger = Ledger()
    match = only_match(body() | dense("net0_dense0", 3, 7) | dense("net0_dense1", 7))
    assert (dense_head(match, ledger).shapes, ledger.is_open) == ([[7, 12], [3, 7]], False)


def test_the_order_of_layers_of_one_size_is_asked():
    square = dense("dense9", 12) | {"dense10_weight": (12, 12)}
    match, ledger = only_match(body() | square | dense("dense11", 2)), Ledger()
    assert "dense_head.0.bias" in dense_head(match, ledger).arrays
    made, other = "dense9,dense10,dense11", "dense10,dense9,dense11"
    assert ledger.open_choices() == {"head_order": [made, other]}
    ledger.state({"head_order": other}, Ground("user", "--set"))
    assert "dense_head.0.bias" not in dense_head(match, ledger).arrays


@pytest.mark.parametrize(
    ("prefix", "cells", "family"),
    [("awdrnn3_", "hybridsequential1_lstm0", "awd-lstm"), ("standardrnn12_", "lstm0", "lstm-lm")],
)
def test_language_models_lose_their_prefix(prefix, cells, family):
    shapes = {f"{cells}_l0_h2h_weight": (16, 4), **dense("hybridsequential0_embedding0", 20, 4)}
    (match,) = recognition.candidates(arrays({prefix + name: x for name, x in shapes.items()}))
    assert match.card.name == family


@pytest.mark.parametrize(
    "shapes",
    [
        dense("mlp0_dense0", 3),
        body() | body("bertencoder8_", "bertmodel13_"),
        body() | dense("net0_dense0", 3) | norm("net0_layernorm0"),
    ],
    ids=["unknown", "two bodies", "a norm in the head"],
)
def test_a_refusal_names_the_way_of_saving(tmp_path, shapes):
    cause = r"(?s)collect_params\(\)\.save.*save_parameters"
    refused(save(tmp_path / "net.params", shapes), tmp_path, cause)
