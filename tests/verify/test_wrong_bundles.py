"""Faults that are planted in a bundle or in a converter, each of which has to fail verification."""

import numpy as np
import pytest

import convertkit
from convertkit.ir import expr
from convertkit.runtime.model import Model
from convertkit.verify.stored import verify_bundle
from tests.graphs import Graph

PRECISIONS = ["fp32", "bf16", "int8"]


def tagger():
    g = Graph()
    hidden = g.tanh(g.dense(g.input(g.normal(2, 3, 32), "batch,seq,32", "x"), 32, 32))
    return g.returning(g.node("_copy", g.dense(hidden, 32, 24), name="last"))


@pytest.fixture(scope="module", params=PRECISIONS)
def converted(request, tmp_path_factory):
    options = {"precision": request.param, "dims": ["seq=1..512"], "strict": True}
    return tagger().convert(tmp_path_factory.mktemp("tagger"), verify=True, **options)


def with_fault(monkeypatch, fault):
    """`fault(output, *inputs)` changes the first output of every call, in place."""
    call = Model.__call__

    def faulty(model, *arrays):
        outputs = call(model, *arrays)
        fault(outputs[0], *arrays)
        return outputs

    monkeypatch.setattr(Model, "__call__", faulty)


def assign(where, value):
    return lambda output, _: output.__setitem__(where, value)


FAULTS = {
    "huge from position 256": assign(np.s_[:, 256:], 1e30),
    "zero from position 130": assign(np.s_[:, 130:], 0),
    "zero at the last position of the bound": assign(np.s_[:, 511:], 0),
    "zero at one place in the batch": assign(np.s_[515:516], 0),
    "one column": assign(np.s_[..., 7], 0),
    "rows by their values": lambda y, x: np.negative(y, out=y, where=x[..., :1] > 2.5),
    "a single position": lambda y, x: np.multiply(y, 0.5, out=y, where=x.size == 32),
    "15% too low": lambda y, _: np.multiply(y, 0.85, out=y),
}


def test_a_well_conditioned_model_has_no_outliers_to_spend(converted):
    verification = verify_bundle(converted.bundle)
    assert {row["outliers_allowed"] for row in verification["outputs"]} == {0}
    assert verification["bound"].startswith("all ")
    assert verification["unreached"] == ["batch over 521"]
    is_lower = converted.manifest["precision"] != "fp32"
    assert ("fp32_twin" in converted.manifest["verification"]) == is_lower


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_bundle_alone_fails(converted, monkeypatch, fault):
    with_fault(monkeypatch, FAULTS[fault])
    with pytest.raises(convertkit.CheckFailed, match="differ from MXNet's"):
        verify_bundle(converted.bundle)


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "int8"},
        pytest.param({"precision": "fp16", "target": "cuda"}, marks=pytest.mark.slow),
        pytest.param({"precision": "bf16"}, marks=pytest.mark.slow),
    ],
    ids=lambda options: options["precision"],
)
def test_the_fp32_twin_shows_what_a_lower_precision_would_hide(tmp_path, sabotage, options):
    sabotage("_copy", lambda x, _: x * 0.998)
    with pytest.raises(convertkit.CheckFailed, match="first to depart from MXNet is node 'last'"):
        tagger().convert(tmp_path, verify=True, **options)
    assert not (tmp_path / "bundle").exists()


def test_a_converter_that_is_wrong_only_near_a_bound_fails(tmp_path, sabotage):
    sabotage("_copy", lambda x, at: expr.select(expr.below(at[1], 300), x, x * 1.01))
    with pytest.raises(convertkit.CheckFailed, match=r"\[1, 512, 24\]: 212 of 512 rows"):
        tagger().convert(tmp_path, verify=True, dims=["seq=1..512"])


@pytest.fixture(scope="module")
def tipping(tmp_path_factory):
    """The sign of one score flips its whole row, so int8 gets about one row in a hundred wrong."""
    g = Graph()
    scores = g.dense(g.tanh(g.dense(g.input(g.normal(5, 32), "batch,32", "x"), 32, 32)), 32, 12)
    g.returning(g.broadcast_mul(scores, g.sign(g.slice_axis(scores, axis=1, begin=0, end=1))))
    return g.convert(tmp_path_factory.mktemp("tipping"), verify=True, precision="int8")


def test_rows_that_rounding_tips_over_are_counted_and_reported(tipping, monkeypatch):
    with_fault(monkeypatch, lambda y, x: np.negative(y, out=y, where=x[:, :1] > 2.5))
    verification = verify_bundle(tipping.bundle)
    (many,) = (row for row in verification["outputs"] if row["rows"] == 521)
    assert 0 < many["outliers"] <= many["outliers_allowed"] < 25
    total = sum(row["rows"] for row in verification["outputs"])
    within = total - sum(row["outliers"] for row in verification["outputs"])
    assert verification["bound"].startswith(f"{within} of {total} rows are within")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda y, x: np.multiply(y, 0.5, out=y, where=x[:, :1] > 1.5), "rows are beyond"),
        (lambda y, x: np.multiply(y, 9, out=y, where=x[:, :1] > 2.5), "rows are beyond"),
        (assign(np.s_[200:201], 0), "change with their place in a batch"),
    ],
    ids=["too many", "too far", "at one place"],
)
def test_outliers_hide_no_fault(tipping, monkeypatch, fault, words):
    with_fault(monkeypatch, fault)
    with pytest.raises(convertkit.CheckFailed, match=words):
        verify_bundle(tipping.bundle)
