"""Answers that the user recorded hold the bundle, and settle open settings."""

import json

import numpy as np
import pytest

import convertkit
from convertkit.graph.params import write_arrays
from convertkit.sources.ledger import Ledger, Question
from convertkit.verify.settling import settle
from convertkit.verify.stored import verify_bundle
from tests.sources.test_recognition import dense, old_bert

TOKENS = "[UNK] [PAD] [CLS] [SEP] [MASK] the old bridge was built by a baker".split()
TEXTS = ["the old bridge", "a baker built the bridge", "old"]


def open_ledger(**choices):
    ledger = Ledger()
    for name, values in choices.items():
        ledger.decide(name, Question(values, "Its meaning."))
    return ledger


def settled(ledger, fits):
    return settle(ledger, lambda choice: choice if fits(choice) else None, lambda *_: None)


def test_the_only_combination_that_fits_is_taken():
    ledger = open_ledger(a=[1, 2, 3], b=["x", "y"])
    assert settled(ledger, lambda x: x == {"a": 2, "b": "y"}) == {"a": 2, "b": "y"}


@pytest.mark.parametrize(
    ("fits", "asked", "words"),
    [
        (lambda x: x["a"] > 1 and x["b"] == "y", {"a": [2, 3]}, "fit each of these"),
        (lambda _: False, {"a": [1, 2, 3], "b": ["x", "y"]}, "No combination"),
    ],
)
def test_with_several_or_none_the_user_is_asked(fits, asked, words):
    ledger = open_ledger(a=[1, 2, 3], b=["x", "y"])
    assert settled(ledger, fits) is None
    with pytest.raises(convertkit.Unsettled, match=words) as raised:
        ledger.close([])
    assert raised.value.settings == asked


@pytest.mark.slow
def test_recorded_scores_settle_the_pooling_and_then_hold_the_bundle(tmp_path):
    random = np.random.default_rng(0)
    shapes = old_bert("bert.", vocab=len(TOKENS)) | dense("output", 2, 12)
    weights = {name: random.standard_normal(x, np.float32) / 2 for name, x in shapes.items()}
    write_arrays(tmp_path / "net.params", weights.items())
    (tmp_path / "vocab.txt").write_text("\n".join(TOKENS))
    known = {"num_heads": 2, "release": "v0.10", "lower": True, "max_len": 10}
    known |= {"activation": "gelu", "layer_norm_eps": 1e-12}

    def convert(name, settings=(), **options):
        options |= {"settings": known | dict(settings), "labels": ["no", "yes"]}
        return convertkit.convert(tmp_path / "net.params", output=tmp_path / name, **options)

    old = convertkit.load(convert("old", {"pooling": "mean"}, verify=False)).predict(TEXTS)
    path = tmp_path / "answers.jsonl"
    path.write_text(
        "\n".join(json.dumps({"text": x, **y}) for x, y in zip(TEXTS, old, strict=True))
    )
    result = convert("new", samples=path)
    (entry,) = (x for x in result.manifest["source"]["settings"] if x["setting"] == "pooling")
    assert (entry["value"], entry["origin"]) == ("mean", "answers")
    assert result.manifest["verification"]["recorded_answers"] == {"rows": 3, "unchanged": 3}

    path = tmp_path / "answers.csv"
    path.write_text(f"text,label,score\nthe baker,{old[0]['label']},0.123456")
    with pytest.raises(convertkit.CheckFailed, match="1 of 1 answers differ from the recorded"):
        verify_bundle(result.bundle, samples=path)
