"""No setting of a checkpoint is guessed: each has a ground in its card, or is a question."""

import numpy as np
import pytest

import convertkit
from convertkit.sources import block_settings
from convertkit.sources.cards import cards
from convertkit.sources.evidence.releases import key_biases
from convertkit.sources.ledger import Ground, Ledger
from convertkit.sources.model_settings import flattened, nested
from convertkit.sources.recognition import candidates
from tests.sources.test_recognition import arrays, old_bert

CARDS = [card for card in cards() if card.checkpoint]
BASE = 768, 3072, 12, 30522, 512
BIASES = [f"proj_{x}.bias" for x in ("query", "key", "value")]


def groundless(card):
    """The card's settings that a checkpoint would get from a default, with no reason given."""
    unsaved = card.unsaved
    always_asked = [name for name, rule in unsaved.asked.items() if not rule.when]
    reasons = unsaved.only | unsaved.shown | unsaved.elsewhere
    grounded = {*card.checkpoint.reads, *unsaved.unless_stated, *always_asked}
    grounded |= {name for name, reason in reasons.items() if reason.strip()}
    return set(flattened(card.settings(card.name))) - grounded


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.name)
def test_every_setting_has_a_ground(card):
    assert not groundless(card), "add each to the card's `unsaved` section"
    settings = flattened(card.settings(card.name))
    for name, rule in card.unsaved.asked.items():
        assert name in settings
        assert rule.divides in card.checkpoint.reads if rule.divides else rule.choices
        assert rule.when.keys() <= card.checkpoint.reads.keys()
        for choice in rule.choices:
            card.settings(card.name, nested({name: choice}))
    for name in card.unsaved.only.keys() - card.unsaved.asked.keys():
        theirs = (flattened(card.settings(card.name, x.config)) for x in card.variants.values())
        assert all(x[name] == settings[name] for x in theirs), f"the zoo has another {name}"
    token_ids = {name for name in card.generation.defaults if name.endswith("token_id")}
    assert token_ids <= card.generation.special.keys()


def test_a_default_with_no_ground_is_found():
    card = next(card for card in CARDS if not card.config_schema)
    fields = card.model_dump() | {"config": card.config | {"temperature": 1.0}}
    assert groundless(type(card)(**fields)) == {"temperature"}


def questions(ledger):
    try:
        ledger.close([])
    except convertkit.Unsettled as asked:
        return asked.settings
    return {}


def settle(saved, named=None, **given):
    """Gives the settings, the questions, and the origin of each settled one."""
    ledger = Ledger()
    ledger.state(given, Ground("user", "--set"))
    match, named = candidates(saved)[0], named and (named, Ground("user", "its name"))
    given = ledger.stated(match.card.takes)
    settings = block_settings.settled(match, "features", given, "--set", named, ledger)
    return settings, questions(ledger), {x["setting"]: x["origin"] for x in ledger.entries()}


@pytest.mark.parametrize(
    ("sizes", "heads", "activation"),
    [
        ((1024, 4096, 24, 28996, 512), 16, "gelu"),
        (BASE, 12, "gelu"),
        ((768, 3072, 12, 17964, 512), 12, "gelu"),
        ((768, 3072, 12, 18000, 513), 12, "relu"),
    ],
)
def test_the_zoo_model_with_the_same_sizes_settles_the_rest(sizes, heads, activation):
    settings, asked, origins = settle(arrays(old_bert("", *sizes)), layer_norm_eps=0.1)
    assert (settings["num_heads"], settings["activation"], asked) == (heads, activation, {})
    assert settings["layer_norm_eps"] == 0.1
    want = {"units": "weights", "layer_norm_eps": "user", "num_heads": "only value"}
    assert want.items() <= origins.items()


@pytest.mark.parametrize("named", [None, "bert_12_768_12"])
@pytest.mark.parametrize(
    ("units", "choices"), [(12, [12, 2, 3, 4, 6, 1]), (128, [2, 4, 8, 16, 32, 64, 128, 1])]
)
def test_the_heads_of_other_sizes_are_asked(units, choices, named):
    assert settle(arrays(old_bert(units=units)), named)[1] == {"num_heads": choices}


def test_the_zoos_distilbert_has_an_epsilon_of_its_own():
    settings, asked, _ = settle(arrays(old_bert("", 768, 3072, 6, types=False)), release="v0.10")
    assert (settings["layer_norm_eps"], asked) == (1e-5, {})
    assert "layer_norm_eps" in settle(arrays(old_bert(types=False)))[1]


def as_0_10_saves(saved):
    """The same arrays, with the biases of attention before its weights."""
    return dict(sorted(saved.items(), key=lambda item: not item[0].endswith(tuple(BIASES))))


def with_random_biases(saved):
    random = np.random.default_rng(0)
    biases = (name for name in saved if name.endswith(tuple(BIASES)))
    return saved | {name: random.normal(0, 0.1, saved[name].shape) for name in biases}


@pytest.mark.parametrize(
    ("reorder", "heads", "release", "asked"),
    [
        (dict, 2, "v0.8", None),
        (as_0_10_saves, 2, "v0.10", ["v0.10", "v0.9"]),
        (as_0_10_saves, 1, "v0.10", None),
        (lambda x: dict(sorted(x.items())), 2, "v0.10", ["v0.10", "v0.9", "v0.8"]),
    ],
    ids=["0.8", "later", "one head", "sorted"],
)
def test_the_order_of_parameters_narrows_the_release(reorder, heads, release, asked):
    settings, found, _ = settle(reorder(with_random_biases(arrays(old_bert()))), num_heads=heads)
    assert (settings["release"], found.get("release")) == (release, asked)


def test_key_biases_say_nothing_with_other_heads_than_the_zoos():
    saved = as_0_10_saves(with_random_biases(arrays(old_bert("", *BASE))))
    assert "release" in settle(saved, num_heads=192)[1]


def test_the_release_is_not_asked_for_biases_that_are_all_zero():
    assert not settle(as_0_10_saves(arrays(old_bert())), num_heads=2)[1]


@pytest.mark.parametrize(
    ("moved", "release"),
    [
        ({"v0.9": 1e-3, "v0.10": 1e-6}, "v0.10"),
        ({"v0.9": 1e-6, "v0.10": 1e-3}, "v0.9"),
        ({"v0.9": 0, "v0.10": 0}, None),  # frozen
        ({"v0.9": 1e-3, "v0.10": 1e-3}, None),  # trained by both
        ({"v0.9": 1e-3, "v0.10": 1e-4}, None),
        ({"v0.9": 0.1, "v0.10": 0}, None),  # pretrained further
    ],
)
def test_key_biases_settle_the_release_only_where_they_are_decisive(moved, release):
    saved = as_0_10_saves(with_random_biases(arrays(old_bert("", *BASE))))
    zoo = candidates(saved)[0].card.default.key_biases["book_corpus_wiki_en_cased"]
    cell = "encoder.transformer_cells.11.attention_cell"
    saved[f"{cell}.proj_query.bias"][64:72] = np.add(zoo["v0.9"], moved["v0.9"])
    saved[f"{cell}.proj_key.bias"][:8] = np.add(zoo["v0.10"], moved["v0.10"])
    settings, asked, _ = settle(saved)
    assert (None if "release" in asked else settings["release"]) == release


@pytest.mark.parametrize("heads", [12, 16])
def test_the_sampled_biases_act_on_keys_in_one_release_alone(heads):
    units = 64 * heads
    numbered = np.arange(3 * units).reshape(3, units)
    saved = {f"cell.{name}": x for name, x in zip(BIASES, numbered, strict=True)}
    saved |= {name.replace("bias", "weight"): None for name in saved}
    on_keys = {"v0.9": set(numbered.reshape(heads, 3, 64)[:, 1].flat), "v0.10": set(numbered[1])}
    for release, sampled in key_biases(saved, heads).items():
        assert [x for x in on_keys if on_keys[x] & set(sampled)] == [release]
