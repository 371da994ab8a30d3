"""`convertkit compare`, and `bench --against`."""

import csv
import datetime
import decimal
import json
import re
from html.parser import HTMLParser

import numpy as np
import pyarrow.parquet
import pytest

import convertkit
from convertkit.comparing.tally import Accuracy
from tests.conftest import BERT_TEXT
from tests.graphs import Graph, small_net

WORDS = "good bad fine awful".split()
TOKENS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
HOSTILE = 'fine <script>alert(1)</script> <img src="x"> & [bold]'
TEXTS = ["good", "bad", HOSTILE, "awful good good"]


def classifier(folder, votes):
    """Each word votes for "no" or "yes" by its number in `votes`."""
    g = Graph()
    ids = g.input(np.ones((2, 3), np.int32), "batch,seq", "ids")
    x = g.Embedding(ids, g.weight(len(TOKENS), 2), input_dim=len(TOKENS), output_dim=2)
    lengths = g.input(np.int32([3, 2]), "batch", "length")
    g.returning(g.sum(g.SequenceMask(x, lengths, use_sequence_length=True, axis=1), axis=1))
    g.weights["w0"] = np.float32([[0, 0]] * 5 + [[0, vote] for vote in votes])
    (folder / "vocab.txt").write_text("\n".join(TOKENS))
    options = {"vocab": folder / "vocab.txt", "labels": "no,yes", "settings": BERT_TEXT}
    return g.convert(folder, head="classify", **options).bundle


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    """The second dislikes "fine"."""
    return [classifier(tmp_path_factory.mktemp("b"), [1, -1, x, -1]) for x in (0.5, -0.5)]


def table(path, labels):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(
            [("id", "sentence", "label"), *zip("abcd", TEXTS, labels, strict=True)]
        )
    return path


def test_predict_gives_each_answer_its_row_and_id(cli, bundles, tmp_path):
    code, out, _ = cli("predict", bundles[0], table(tmp_path / "rows.csv", "????"))
    found = [(x["row"], x["id"], x["label"]) for x in map(json.loads, out.splitlines())]
    assert (code, found) == (0, [(1, "a", "yes"), (2, "b", "no"), (3, "c", "yes"), (4, "d", "yes")])


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (datetime.date(2020, 1, 2), "2020-01-02"),
        (decimal.Decimal("1.50"), "1.50"),
        ({"day": [datetime.date(2020, 1, 2)]}, {"day": ["2020-01-02"]}),
    ],
)
def test_an_id_that_json_cannot_hold_is_given_as_text(cli, bundles, tmp_path, stored, shown):
    rows = tmp_path / "rows.parquet"
    columns = {"id": [stored], "text": ["good"], "label": ["no"], "score": [decimal.Decimal("0.5")]}
    pyarrow.parquet.write_table(pyarrow.table(columns), rows)
    code, report, _ = cli("compare", rows, bundles[0], "--json")
    assert (code, report["bundles"][0]["changes"][0]["id"]) == (1, shown)
    assert json.loads(cli("predict", bundles[0], rows)[1])["id"] == shown


def test_bundles_are_compared_with_the_first_and_with_true_answers(cli, bundles, tmp_path):
    rows = table(tmp_path / "rows.csv", [1, 0, 1, 0])
    code, report, _ = cli("compare", rows, *bundles, "--gold-column", "label", "--json")
    figures = [(x["agreement"], x["accuracy"], x["changed"]) for x in report["bundles"]]
    assert (code, report["ok"], figures) == (1, False, [(1, 0.75, []), (0.75, 0.5, [3])])
    assert report["bundles"][1]["largest_change"] == pytest.approx(2 / (1 + np.exp(-0.5)) - 1)
    assert cli("compare", rows, *bundles, "--gold-column", "label", "--min-agreement", 0.75)[0] == 0


def test_recorded_answers_are_the_baseline(cli, bundles, tmp_path):
    code, shown, _ = cli("compare", table(tmp_path / "a.csv", ["YES", "no", "no", "yes"]), *bundles)
    assert code == 1 and re.findall(r"recorded answers in (\d) of 4", shown) == ["3", "4"]
    assert f"row 3: no -> yes: {HOSTILE}" in shown


def test_the_report_keeps_texts_as_text_and_loads_nothing(cli, bundles, tmp_path):
    (tmp_path / "texts").write_text("\n".join(TEXTS))
    assert cli("compare", tmp_path / "texts", *bundles, "--report", tmp_path / "r.html")[0] == 1
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed((tmp_path / "r.html").read_text())
    assert HOSTILE in texts and tags.count("circle") == 4
    assert not {"script", "img", "link", "src", "href"} & {*tags}


@pytest.mark.parametrize(
    ("labels", "flags", "cause"),
    [
        (["", "", "", ""], [], "nothing to compare"),
        (["yes", "no", "maybe", "no"], [], "line 4: 'maybe' is none of the bundle's labels"),
        ([1, 0, 1, 0], ["--gold-column", "truth"], "--gold-column names 'truth'"),
        ([1, 0, 1, 0], ["--report", "rows.csv"], "must name a file that ends in .html"),
    ],
)
def test_what_cannot_be_compared_is_named(cli, bundles, tmp_path, labels, flags, cause):
    code, _, error = cli("compare", table(tmp_path / "rows.csv", labels), bundles[0], *flags)
    assert (code, cause in error) == (2, True)


@pytest.mark.parametrize(
    ("gold", "answer", "share"),
    [
        (["a cat", "the Old Bridge."], {"answer": "old bridge"}, 1),
        ([], {"answer": "old bridge"}, 0),
        ("O B-LOC", {"words": [{"label": "O"}, {"label": "B-LOC"}], "entities": []}, 1),
        ("town", {"masks": [[{"token": "city"}]]}, 0),
        ("Ein Hund.", {"text": "Ein Hund."}, 1),
    ],
)
def test_each_head_has_an_accuracy(gold, answer, share):
    accuracy = Accuracy()
    accuracy.add(gold, answer, answer)
    assert accuracy.share == share


def test_a_regression_has_a_correlation():
    accuracy, golds, scores = Accuracy(), [1, 2, 4], [1.5, 1.0, 5.0]
    for gold, score in zip(golds, scores, strict=True):
        accuracy.add(str(gold), {"score": score}, {"score": score})
    assert accuracy.correlation == pytest.approx(np.corrcoef(golds, scores)[0, 1])


@pytest.mark.slow
def test_bench_times_the_source_in_mxnet_and_refuses_another(cli, net_bundle, tmp_path):
    g = small_net()
    code, report, _ = cli(
        "bench", net_bundle, "--against", g.save(tmp_path), "--calls", 3, "--json"
    )
    timed = report["against"]
    assert code == 0 and timed["ratio"] == timed["bundle_ms"] / timed["mxnet_ms"]
    assert convertkit.load(net_bundle).library.threads == report["threads"]
    g.weights["w0"] *= -1
    code, _, error = cli("bench", net_bundle, "--against", g.save(tmp_path), "--calls", 3)
    assert (code, "it is not that bundle's model" in error) == (1, True)
