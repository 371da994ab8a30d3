"""The benchmarks run, at tiny sizes, and count and judge rightly. No time is judged."""

import json
import os
import sys

import numpy as np
import pytest

import convertkit
from benchmarks.__main__ import BENCHMARKS, main
from benchmarks.harness import agreement, costs, peaks, workloads
from convertkit.backends.devices import backend_for
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.config.targets import find_target
from tests.conftest import python
from tests.graphs import Graph
from tests.programs import imported
from tests.sources.test_huggingface import distilbert


def kernels(g):
    function, backend = imported(g), backend_for(find_target("x86-64-v3"), "fp32")
    backend.optimize([function])
    return [launch.kernel for launch in ModuleWriter([function]).launches]


def test_a_dense_layer_costs_two_operations_for_each_weight_and_row():
    g = Graph()
    g.returning(g.dense(g.input(g.normal(3, 40), "batch,40"), 40, 32))
    (kernel,) = kernels(g)
    cost = costs.cost(kernel, (7,))
    assert cost.operations == {"float32": 2 * 7 * 40 * 32 + 7 * 32}
    assert sum(cost.touched) == 4 * (7 * 40 + 40 * 32 + 32 + 7 * 32)


def test_an_embedding_reads_only_its_rows():
    g = Graph()
    ids = g.input(np.zeros(3, np.int32), "batch")
    g.returning(g.Embedding(ids, g.weight(1000, 8), input_dim=1000, output_dim=8))
    (kernel,) = kernels(g)
    cost = costs.cost(kernel, (5,))
    assert sum(cost.touched) == 4 * (5 + 2 * 5 * 8)
    assert max(cost.whole) == 4 * 1000 * 8


def test_wrong_outputs_do_not_agree():
    def agrees(got, want, precision="fp32", ours=True):
        return agreement.judge(got, want, precision, ours)["agrees"]

    want = np.linspace(-1, 1, 50)
    assert agrees(want + 1e-6, want) and agrees(want + 1e-2, want, "int8")
    assert not agrees(want + 1e-2, want) and not agrees(want[::-1], want, "int8")
    assert not agrees(want * np.nan, want) and not agrees(want * np.nan, want, "int8")
    text = list(range(2, 40))
    assert agrees([text], [[0, *text, 1]]) and agrees([text[1:]], [text], ours=False)
    assert not agrees([text[1:]], [text]) and not agrees([text[::-1]], [text], "int8")
    labels, one_changed = ["yes"] * 20, ["no"] + ["yes"] * 19
    assert agrees(labels, labels) and agrees(one_changed, labels, "int8")
    assert not agrees(one_changed, labels) and not agrees(["no"] * 20, labels, "int8")


def test_each_row_can_be_picked_by_its_name():
    assert all(workloads.named(row.name) == [row] for row in workloads.WORKLOADS)


@pytest.fixture
def run(capfd, monkeypatch):
    """Runs `python -m benchmarks` in this process, and gives what it printed."""
    monkeypatch.setenv("CONVERTKIT_CACHE", os.environ["CONVERTKIT_CACHE"])  # to restore it

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["benchmarks", *map(str, arguments)])
        assert main() == 0
        return capfd.readouterr().out

    return run


def table(text):
    lines = (x[1:-1].split("|") for x in text.splitlines() if x.startswith("|"))
    heads, _, *rows = ([cell.strip() for cell in line] for line in lines)
    return [dict(zip(heads, row, strict=True)) for row in rows]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


@pytest.fixture
def tiny_row(work, monkeypatch):
    """Leaves one row, of a tiny classifier, and gives the flags that share its bundle."""
    head = {"pre_classifier": (8, 8), "classifier": (2, 8)}
    distilbert(work / "model", "DistilBertForSequenceClassification", head)
    row = workloads.Classification(
        model="tiny", title="Tiny", weights=str(work / "model"), per_call=2, peers=(), calls=2
    )
    monkeypatch.setattr(workloads, "WORKLOADS", [row])
    (work / "texts.csv").write_text("sentence,label\nthe cat,1\na mat,0\nthe cat sat,1\n")
    return "--work", work, "--rounds", 1, "--texts", work / "texts.csv"


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_benchmark_prints_its_help(run, name, capfd):
    with pytest.raises(SystemExit, match=r"^0$"):
        run(name, "--help")
    assert f"usage: python -m benchmarks {name}" in capfd.readouterr().out


def test_the_package_lists_its_benchmarks():
    done = python("-m", "benchmarks")
    assert all(about in done.stdout for _, about in BENCHMARKS.values())


def test_scaling_runs(run, tiny_row):
    (line,) = table(run("scaling", *tiny_row))
    assert line["Input"] == "3 texts, 2 to a call"
    assert float(line["Growth"]) > 0


@pytest.mark.slow
def test_the_server_gives_predicts_labels_under_load_and_survives_a_soak(run, tiny_row, work):
    run("scaling", *tiny_row)  # for its bundle
    direct, served = table(run("serving", work / "tiny-fp32", *tiny_row))
    assert (direct["Share"], served["Other labels"]) == ("1.00", "0")
    lines = table(run("soak", work / "tiny-fp32", "--requests", 400))
    assert all(int(x["Sent"]) > 0 and x["Wrong replies"] == "0" for x in lines)


def test_the_roofline_has_every_kernel_that_ran(run, tiny_row, work, monkeypatch):
    monkeypatch.setattr(peaks, "_ROUNDS", 1000)
    monkeypatch.setattr(peaks, "_BLOCK", 1000)
    assert table(run("roofline", *tiny_row))[-1]["Share"] == "100%"
    lines = json.loads((work / "roofline.json").read_text())["rows"]["tiny-unsorted-fp32"]
    built = convertkit.load(work / "tiny-fp32").manifest["kernels"]
    assert {x["kernel"]: x["launches"] for x in lines} == {
        name: 2 * kernel["uses"] for name, kernel in built.items()
    }


def test_a_missing_peer_is_named(run, tiny_row):
    with pytest.raises(SystemExit, match="transformers_pipeline needs no-python;"):
        run("speed", *tiny_row, "--peers", "no-python")


def test_rounding_is_zero_for_fp32_and_small_for_bf16(run, tmp_path):
    distilbert(tmp_path / "model", "DistilBertModel", {})
    fp32, bf16 = (
        convertkit.convert(tmp_path / "model", output=tmp_path / x, precision=x, verify=False)
        for x in ("fp32", "bf16")
    )
    (tmp_path / "texts.txt").write_text("the cat sat\non a mat .\n")
    same, rounded = table(run("rounding", tmp_path / "texts.txt", *[fp32.bundle] * 2, bf16.bundle))
    assert float(same["Worst"]) == 0 < float(rounded["Median"]) < 0.1


def test_conversion_runs(run):
    arguments = "--networks lstm --steps 1 --rounds 1 --no-verify".split()
    (line,) = table(run("conversion", *arguments))
    assert (line["Steps"], line["Times the first"]) == ("1", "1.0")
