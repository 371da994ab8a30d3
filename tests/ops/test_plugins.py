"""`Custom` operators, the skeleton that the audit prints, and plug-ins for built-in operators."""

import importlib
import inspect
import re

import numpy as np
import pytest

import convertkit
from convertkit.ir import build
from convertkit.ir.printer import function_text
from convertkit.ops.registry import CONVERTERS, converter
from tests.conftest import ROOT
from tests.graphs import Graph, assert_close
from tests.ops import fused_cases
from tests.programs import imported


@pytest.fixture(autouse=True)
def own_registry():
    before = dict(CONVERTERS)
    yield
    CONVERTERS.clear()
    CONVERTERS.update(before)


def test_the_names_that_the_manual_lists_for_plug_ins_exist_with_those_parameters():
    section = (ROOT / "docs/operators.md").read_text().split("## Plug-ins")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \|", section, re.M)
    assert {module for module, _ in rows} == {"build", "expr", "program", "tensor"}
    for module, names in rows:
        for name, listed in re.findall(r"`(\w+)(?:\((.*?)\))?`", names):
            found = getattr(importlib.import_module(f"convertkit.ir.{module}"), name)
            if parameters := re.findall(r"\w+", listed):
                assert list(inspect.signature(found).parameters)[: len(parameters)] == parameters


def shifted_twice():
    g = Graph(numpy_shapes=False)
    x = g.input(g.normal(2, 3), "n,3", "x")
    for _ in range(2):
        x = g.Custom(x, op_type="shift", by=1.0, axes=(0, 1), mode="it's\nfast", **{"lambda": 2})
    return g.returning(x)


def test_the_skeleton_of_a_custom_operator_loads_and_can_be_completed(cli, tmp_path):
    g = shifted_twice()
    options = g.save(tmp_path), "--input", *g.specs
    code, text, _ = cli("audit-ops", *options)
    assert (code, text.count("needs a plug-in"), "2 nodes have this" in text) == (1, 1, True)
    skeleton = re.search(r"from convertkit.*written\"\)", text, re.S).group()
    assert all(x in skeleton for x in ("by: float", "axes: tuple[int, ...]", "mode: str"))

    body = "return build.elementwise(lambda x: x + by, input0)"
    (tmp_path / "plugin.py").write_text(re.sub("raise Refusal.*", body, skeleton))
    result = g.convert(tmp_path, plugins=[tmp_path / "plugin.py"], verify=True)
    assert_close(convertkit.load(result)(**g.inputs), [g.inputs["x"] + 2])
    verification = result.manifest["verification"]
    assert (verification["status"], "--samples" in verification["reason"]) == ("unverified", True)


def test_one_converter_for_every_custom_operator_is_given_the_type():
    @converter("Custom", ignore=["by", "axes", "mode", "lambda"])
    def any_custom(x, *, op_type: str):
        return build.elementwise(lambda value: value + len(op_type), x)

    g = shifted_twice()
    assert_close(g.model()(**g.inputs), [g.inputs["x"] + 10])


def test_a_plug_in_keeps_an_operator_that_has_since_been_built_in():
    def add_one(x):
        return build.elementwise(lambda value: value + 1, x)

    converter("WarpCTC")(add_one)
    g = Graph()
    g.returning(g.WarpCTC(g.input(np.float32([1, 2]))))
    assert_close(g.model()(**g.inputs), [np.float32([2, 3])])
    with pytest.raises(convertkit.BadInput, match="already has a converter"):
        converter("WarpCTC")(add_one)


def test_a_plug_in_does_not_change_the_operators_that_are_built_on_its_own():
    g = Graph(numpy_shapes=False)
    x = g.input(g.normal(2, 3))
    g.returning(g.nansum(x, axis=1), g.argmax_channel(x), g.moments(x, axes=(1,)))
    fused = fused_cases.dense_layers(fused_cases.Cases(mxnet_1=False))
    before = [function_text(imported(graph)) for graph in (g, fused)]
    replaced = "sum", "mean", "argmax", "FullyConnected", "Activation"
    attributes = "axis", "num_hidden", "no_bias", "flatten", "act_type"
    converter(*replaced, ignore=attributes)(lambda *inputs: inputs[0])
    assert [function_text(imported(graph)) for graph in (g, fused)] == before


def test_the_audit_gives_each_cause_once_and_only_advice_that_works(cli, tmp_path):
    g = Graph()
    x = g.input(g.normal(3))
    for op in ("WrapXYZ", "WrapXYZ", "WrapXYZ", "_contrib_foo"):
        x = g.node(op, x)
    (report,) = cli("audit-ops", g.returning(x).save(tmp_path), "--json")[1]["sources"]
    causes = [(x["op"], x["count"], x["node"]) for x in report["causes"]]
    assert causes == [("WrapXYZ", 3, "WrapXYZ1"), ("_contrib_foo", 1, "_contrib_foo4")]
    assert len(report["problems"]) == 4
    assert not re.search("Did you mean|--keep", str(report))

    g = Graph()
    g.returning(g.Dropout(g.input(g.normal(3)), mode="always"))
    assert cli("audit-ops", g.save(tmp_path), "--json")[1]["sources"][0]["advice"] == []
