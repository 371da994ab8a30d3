"""Settings come from the user or from evidence, and the open ones are asked for all at once."""

import pickle
import shlex

import pytest

import convertkit
from convertkit.config.recipe import Recipe, as_settings, read_recipe
from convertkit.sources.ledger import Ground, Ledger, Question
from tests.graphs import small_net
from tests.sources.test_recognition import dense, old_bert, save

LOG, FLAG = Ground("file", "run.log"), Ground("user", "--set")
QUESTION = Question([1, 2], "How many.")


def test_the_user_overrides_evidence_and_each_value_has_its_origin():
    ledger = Ledger()
    ledger.state({"a": 2}, FLAG)
    ledger.state({"a": 1}, Ground("user", "model.yml"))
    for name in ("a", "b", "never needed"):
        ledger.witness(name, 1, LOG)
    assert [ledger.decide(name, QUESTION) for name in "ab"] == [2, 1]
    assert [tuple(x.values()) for x in ledger.entries()] == [
        ("a", 2, "user", "--set"),
        ("b", 1, "file", "run.log"),
    ]
    ledger.close([])


def test_open_settings_are_raised_together_with_a_command_to_copy():
    ledger = Ledger()
    ledger.decide("scaled", Question([False, True], "Whether scores are scaled."))
    ledger.decide("vocab_order", Question(["zoo", "file"], "The order.", "--vocab-order"))
    with pytest.raises(convertkit.Unsettled, match="Whether scores are scaled") as asked:
        ledger.close(["convertkit", "convert", "my net.params"])
    assert pickle.loads(pickle.dumps(asked.value)).settings == {
        "scaled": [False, True],
        "vocab_order": ["zoo", "file"],
    }
    last = "  convertkit convert 'my net.params' --set scaled=false --vocab-order zoo"
    assert str(asked.value).splitlines()[-1] == last


def test_a_value_outside_the_choices_is_refused():
    ledger = Ledger()
    ledger.state({"a": 3, "b": "many"}, FLAG)
    assert ledger.decide("a", QUESTION, int) == 3
    with pytest.raises(convertkit.BadInput, match="a=3, from --set: choose from 1, 2"):
        ledger.decide("a", QUESTION)
    with pytest.raises(convertkit.BadInput, match=r"b=many, from --set: .*integer"):
        ledger.decide("b", QUESTION, int)


def test_settings_are_read_alike_from_flags_and_recipes(tmp_path):
    flags = ["a=True", "b = 1e-5", "c=none", "d=[1, 2]", "e=v0.10", "f=x=y"]
    want = {"a": True, "b": 1e-5, "c": "none", "d": [1, 2], "e": "v0.10", "f": "x=y"}
    assert as_settings(flags) == want
    (tmp_path / "r.yml").write_text("set: {a: true, b: 1e-5, c: none, d: [1, 2], e: v0.10, f: x=y}")
    assert Recipe(source="x", **read_recipe(tmp_path / "r.yml")).settings == want
    with pytest.raises(convertkit.BadInput, match="KEY=VALUE, not 'lower'"):
        as_settings(["lower"])


def test_a_setting_that_nothing_reads_is_refused(tmp_path):
    with pytest.raises(
        convertkit.BadInput, match="--set sets 'num_heads', which this model has no"
    ):
        small_net().convert(tmp_path, settings={"num_heads": 2})


@pytest.mark.slow
def test_the_command_in_the_question_works(cli, tmp_path):
    shapes = old_bert("bert.") | dense("head.0", 5, 12) | dense("head.2", 3, 5)
    command = "convert", save(tmp_path / "my net.params", shapes), "-o", tmp_path / "out"
    code, report, _ = cli(*command, "--no-verify", "--set", "num_heads=2", "--json")
    assert (code, report["settings"]["pooling"]) == (2, ["pooler", "first", "mean", "max"])
    code, shown, _ = cli(*shlex.split(report["error"].splitlines()[-1])[1:])
    assert code == 0 and "head_activation=relu" in shown
    entries = convertkit.load(tmp_path / "out").manifest["source"]["settings"]
    assert {"setting": "pooling", "value": "pooler", "origin": "user", "detail": "--set"} in entries
