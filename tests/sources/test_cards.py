"""Cards hold the facts about models, and the code that reads them names no model."""

import ast
import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy

import convertkit
from convertkit.sources import cards as catalog
from convertkit.sources.cards import cards, find_card, model_names
from convertkit.sources.cards.reading import read_cards
from convertkit.sources.huggingface.settings import translate
from convertkit.sources.huggingface.transforms import transform
from convertkit.sources.huggingface.weight_names import renamed
from convertkit.sources.live import get_model_keywords
from tests.conftest import ROOT
from tests.sources.test_huggingface import IDS, TEXTS, converted, distilbert, linear, states, write

NEW_CARD = r"""
summary: DistilBERT under other names, with transposed feed-forward weights
architecture: distilbert
definition: encoders.DistilBert
heads: [features, classify]
config_schema: encoder
config: {extends: distilbert}
huggingface:
  extends: distilbert
  model_type: newcomer
  heads: {ForScoring: classify}
  settings: {units: width}
  weights:
    prefix: newcomer
    layers: {theirs: blocks\.(\d+)}
    transpose: [.*ffn_\d\.weight]
"""


@pytest.fixture
def models(tmp_path, monkeypatch):
    """A copy of `models/`, which stands in for it."""
    folder = shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.setattr(catalog, "shipped", lambda _: folder)
    cards.cache_clear()
    yield folder
    cards.cache_clear()


def test_a_card_alone_adds_a_model(tmp_path, models):
    folder, head = tmp_path / "model", {"pre_classifier": (8, 8), "classifier": (1, 8)}
    w = distilbert(folder, "NewcomerForScoring", head, model_type="newcomer")
    config = json.loads((folder / "config.json").read_text())
    config["width"] = config.pop("dim")
    write(folder / "config.json", config)
    saved = {
        name.replace("distilbert", "newcomer").replace("transformer.layer", "blocks"): (
            x.T.copy() if ".ffn." in name else x
        )
        for name, x in w.items()
    }
    safetensors.numpy.save_file(saved, folder / "model.safetensors")
    with pytest.raises(convertkit.BadInput, match="is a 'newcomer' model"):
        converted(folder)

    (models / "newcomer.yml").write_text(NEW_CARD)
    cards.cache_clear()
    model = converted(folder)
    pooled = np.maximum(linear(w, "pre_classifier", states(w, IDS[0])[0]), 0)
    assert model.manifest["source"]["family"] == "newcomer"
    want = linear(w, "classifier", pooled).item()
    assert model.predict(TEXTS[0])["score"] == pytest.approx(want, abs=1e-5)


def named_models(code):
    """The strings in Python code that are a model's name, or that could be tested against one."""
    names = {*model_names(), *(card.architecture for card in cards())}
    names |= {card.huggingface.model_type for card in cards() if card.huggingface}
    strings = (x for x in ast.walk(ast.parse(code)) if isinstance(x, ast.Constant))
    return [
        (x.lineno, x.value)
        for x in strings
        if isinstance(x.value, str) and names & set(re.split(r"[|()^$]", x.value))
    ]


@pytest.mark.parametrize(
    "code",
    [
        'card.name == "bert"',
        'architecture in ("t5", "other")',
        'TABLE = {"xlm-roberta": 1}',
        'name.startswith("gpt2")',
        're.match("^(bart|other)", name)',
    ],
)
def test_a_name_in_code_is_found(code):
    assert named_models(code)


def test_no_code_names_a_model():
    files = [
        file for x in ("sources", "tracer") for file in (ROOT / "convertkit" / x).rglob("*.py")
    ]
    found = {str(x.relative_to(ROOT)): named_models(x.read_text()) for x in files}
    assert files and not {file: names for file, names in found.items() if names}, "use the card"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  extends: distilbert", "  extends: distilbret", "does not exist.*distilbert"),
        ("  extends: distilbert", "  extends: newcomer", "itself: newcomer -> newcomer"),
        ("  extends: distilbert", "  extends: elmo", "'elmo', which has no such section"),
        ("  model_type: newcomer", "", "distilbert and newcomer both have the model_type"),
        ("transpose:", "transposed:", "unknown key 'huggingface.weights.transposed'"),
        ("prefix: newcomer", "prefix: (", "prefix: .*regular expression"),
    ],
)
def test_a_faulty_card_is_reported(models, old, new, cause):
    (models / "newcomer.yml").write_text(NEW_CARD.replace(old, new))
    with pytest.raises(convertkit.BadInput, match=cause):
        read_cards(models)


def rules(card):
    return find_card(card)[0].huggingface


ROWS = np.arange(8.0).reshape(4, 2)


@pytest.mark.parametrize(
    ("card", "theirs", "ours"),
    [
        (
            "albert",
            {
                f"albert.encoder.albert_layer_groups.1.albert_layers.0.attention.{x}.bias": ROWS[n]
                for n, x in enumerate(("value", "query", "key"))
            },
            {"encoder.all_encoder_groups.1.attn_qkv.bias": [2, 3, 4, 5, 0, 1]},
        ),
        (
            "electra",
            {"electra.encoder.layer.3.output.LayerNorm.bias": ROWS},
            {"encoder.all_encoder_layers.3.ffn.layer_norm.beta": ROWS},
        ),
        (
            "xlmr",
            {
                "roberta.embeddings.position_embeddings.weight": ROWS,
                "roberta.embeddings.token_type_embeddings.weight": ROWS[1:2],
            },
            {"pos_embed._embed.weight": ROWS[1:] + ROWS[1]},
        ),
        (
            "bart",
            {"model.encoder.embed_positions.weight": ROWS, "final_logits_bias": ROWS * 0},
            {"src_pos_embed_layer._embed.weight": ROWS[2:]},
        ),
        (
            "gpt2",
            {"transformer.h.0.mlp.c_fc.weight": ROWS, "transformer.h.0.attn.bias": ROWS},
            {"_layers.0.ffn.ffn_1.weight": ROWS.T},
        ),
        (
            "t5",
            {"shared.weight": ROWS, "lm_head.weight": ROWS, "x.final_layer_norm.weight": ROWS},
            {
                "input_embedding_layer.weight": ROWS,
                "x.final_layer_norm.gamma": ROWS,
                "x.final_layer_norm.beta": ROWS * 0,
            },
        ),
    ],
)
def test_weights_get_the_blocks_names_and_layout(tmp_path, card, theirs, ours):
    arrays = renamed(theirs, rules(card).weights, "lm", tmp_path)
    transform(arrays, rules(card).weights, {"max_length": 3, "tie_weights": True})
    np.testing.assert_equal(arrays, ours)


def test_an_output_layer_that_differs_from_the_embedding_is_untied():
    arrays = {"input_embedding_layer.weight": ROWS, "output_layer.weight": -ROWS}
    settings = {"tie_weights": True}
    transform(arrays, rules("t5").weights, settings)
    assert (len(arrays), settings) == (2, {"tie_weights": False})


@pytest.mark.parametrize(
    ("card", "config", "want"),
    [
        ("t5", {}, ("relu", "relu", True, True)),
        ("mt5", {}, ("gated-gelu", "gelu(tanh)", False, False)),
        ("mt5", {"tie_word_embeddings": True}, ("gated-gelu", "gelu(tanh)", True, False)),
        ("t5", {"feed_forward_proj": "gated-relu"}, ("gated-gelu", "relu", True, True)),
        ("mt5", {"is_gated_act": False}, ("relu", "gelu(tanh)", False, False)),
    ],
)
def test_a_missing_key_takes_its_cards_default_or_fallback(tmp_path, card, config, want):
    sizes = dict.fromkeys(("d_model", "d_kv", "d_ff", "num_layers", "num_heads", "vocab_size"), 2)
    found = translate(sizes | config, rules(card), tmp_path)
    keys = "activation", "ffn_activation", "tie_weights", "scale_output"
    assert tuple(found[key] for key in keys) == want


@pytest.mark.parametrize(
    ("name", "given", "added"),
    [
        ("bert_12_768_12", {"use_decoder": True}, {"use_classifier": False}),
        ("distilbert_6_768_12", {}, {"use_decoder": False, "use_classifier": False}),
        ("roberta_12_768_12", {"units": 8}, {"use_decoder": False, "hparam_allow_override": True}),
        ("awd_lstm_lm_600", {"hidden_size": 8}, {}),
    ],
)
def test_the_keywords_for_the_real_package_come_from_the_card(name, given, added):
    assert get_model_keywords(name, given) == given | added
