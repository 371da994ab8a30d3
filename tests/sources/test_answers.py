"""Which settings of cutting and of SQuAD are asked for, and what the bundle is given."""

from pathlib import Path

import pytest

import convertkit
from convertkit.sources.cards import find_card
from convertkit.sources.ledger import Ground, Ledger
from convertkit.sources.source import Source, TextSide, Traced
from convertkit.sources.text.answers import answer_settings

THRESHOLD = "null_score_diff_threshold"
WINDOWS = {"doc_stride": 128, "max_query_length": 64, "max_answer_length": 30}
LOG = WINDOWS | {"max_seq_length": 96, "n_best_size": 20, "version_2": True, THRESHOLD: -2.0}


def settled(
    family,
    head,
    stated=None,
    log=None,
    table=512,
    outputs=(),
    release=None,
    text=(),
    kind="checkpoint",
):
    """The bundle's text settings. With no family, the source is an export."""
    ledger = Ledger()
    ledger.state(stated or {}, Ground("user", "--set"))
    for name, value in (log or {}).items():
        ledger.witness(name, value, Ground("file", "the log"))
    source = Source(
        "model",
        kind if family else "export",
        {"main": Traced(Path(), None, outputs=list(outputs))},
        {},
        head,
        text=TextSide(Path("tokenizer.json"), settings=dict(text)),
        bounds={"seq": table},
        card=family and find_card(family)[0],
        settings={"release": release},
        ledger=ledger,
    )
    found = answer_settings(source)
    ledger.refuse_unused()
    ledger.close([])
    return found


def first_choices(*arguments, **options):
    with pytest.raises(convertkit.Unsettled) as asked:
        settled(*arguments, **options)
    return {name: choices[0] for name, choices in asked.value.settings.items()}


@pytest.mark.parametrize("family", ["bert-v0", "roberta-v0", "xlnet", "electra"])
def test_a_classifier_is_asked_where_it_cut_unless_its_log_says(family):
    assert first_choices(family, "classify") == {"max_len": 128}
    assert first_choices(family, "classify", table=48) == {"max_len": 48}
    text = settled(family, "classify", log={"max_len": 20})
    assert text == {"max_len": 20, "odd_token_first": True}


@pytest.mark.parametrize(("family", "head"), [("bert-v0", "tag"), (None, "classify")])
def test_a_tagger_or_an_export_is_cut_only_on_request(family, head):
    assert settled(family, head) == {}
    assert settled(family, head, {"max_len": 9})["max_len"] == 9
    with pytest.raises(convertkit.BadInput, match="max_len=0"):
        settled(family, head, {"max_len": 0})


def test_a_hugging_face_model_is_not_asked_and_cuts_pairs_its_own_way():
    hub = {"kind": "huggingface"}
    assert settled("bert", "classify", **hub) == settled("bert", "qa", **hub) == {}
    assert not settled("bert", "classify", {"max_len": 9}, **hub)["odd_token_first"]


def test_random_weights_had_no_script_to_ask_about():
    assert settled("bert", "classify", kind="random") == settled("bert", "qa", kind="random") == {}


def test_a_text_cnn_with_a_vocabulary_is_asked_for_its_padded_length():
    assert settled("text-cnn", "classify") == {}
    assert list(first_choices("text-cnn", "classify", text={"missing": "why"})) == ["max_len"]


@pytest.mark.parametrize("version_2", [False, True])
def test_one_round_of_questions_settles_squad(version_2):
    asked = first_choices("bert-v0", "qa")
    assert asked == WINDOWS | {"max_len": 384, "n_best_size": 20, "version_2": False, THRESHOLD: 0}
    text = settled("bert-v0", "qa", asked | {"version_2": version_2})
    assert (text["max_seq_length"], THRESHOLD in text) == (384, version_2)


@pytest.mark.parametrize(("release", "threshold"), [("v0.8", 0), ("v0.9", -2), ("v0.10", -2)])
def test_a_log_settles_squad_as_its_release_read_the_flags(release, threshold):
    text = settled("bert-v0", "qa", log=LOG, release=release)
    assert (text["max_seq_length"], text[THRESHOLD]) == (96, threshold)
    assert ("context_of_next" in text) == (release != "v0.8")


def test_run_squad_needs_a_threshold_only_for_squad_2():
    head = {"outputs": ["answerable_logits"]}
    assert first_choices("electra", "qa", **head) == WINDOWS | {"max_len": 512, THRESHOLD: 0}
    log = WINDOWS | {"max_seq_length": 96}
    assert settled("electra", "qa", log=log | {"version": "1.1"}, **head) == log
    assert first_choices("electra", "qa", log=log | {"version": "2.0"}, **head) == {THRESHOLD: 0}


def test_an_export_takes_only_the_squad_settings_that_are_stated():
    assert settled(None, "qa") == {}
    stated = {"version_2": True, "max_len": 40}
    assert settled(None, "qa", stated) == {"max_seq_length": 40, THRESHOLD: 0}
    with pytest.raises(convertkit.BadInput, match="no use for"):
        settled(None, "qa", {THRESHOLD: 1})
