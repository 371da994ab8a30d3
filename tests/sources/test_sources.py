import json
import os
import re
import shlex
import sys

import numpy as np
import pytest

import convertkit
from convertkit.importer import plugins
from convertkit.ir import build
from convertkit.ops.registry import CONVERTERS, converter
from tests.conftest import ROOT
from tests.graphs import Graph, launches, small_net

FACTORY = """
import numpy as np
from mxnet.gluon import nn

def build():
    block = nn.HybridSequential()
    block.add(nn.Conv1D(4, 3, activation="relu"), nn.GlobalMaxPool1D(), nn.Dense(2))
    block.initialize()
    return block, [np.random.rand(2, 3, 8).astype("float32")]
"""


@pytest.fixture
def registry():
    before = dict(CONVERTERS)
    yield CONVERTERS
    CONVERTERS.clear()
    CONVERTERS.update(before)


def test_a_factory_is_traced_and_verified(tmp_path):
    (tmp_path / "my net.py").write_text(FACTORY)
    result = convertkit.convert(
        f"{tmp_path}/my net.py:build",
        output=tmp_path / "out",
        inputs=["data=batch,3,width"],
        python=sys.executable,
    )
    assert result.manifest["verification"]["status"] == "passed"
    assert convertkit.load(result)(np.ones((5, 3, 30)))[0].shape == (5, 2)


def test_an_error_in_a_factory_names_its_line(tmp_path):
    (tmp_path / "net.py").write_text("def build():\n    return 1 / 0\n")
    with pytest.raises(convertkit.BadInput, match=r"net.py, line 2: ZeroDivisionError"):
        convertkit.convert(f"{tmp_path}/net.py:build", output=tmp_path / "out")


@pytest.mark.network
@pytest.mark.slow
def test_the_real_gluonnlp_package_and_the_fusions_of_its_export(tmp_path):
    result = convertkit.convert(
        "gluonnlp:bert_12_768_12",
        weights="random",
        model_config=ROOT / "configs/gluonnlp-0.10-tiny-bert.yml",
        output=tmp_path / "out",
        settings={"max_length": 23},
        skip_padding=True,
    )
    assert result.manifest["verification"]["status"] == "passed"
    assert result.manifest["dims"]["seq"][1] == 23
    counts = launches(result.manifest)
    assert (counts["attention"], counts["dense"], result.notes) == (2, 2 * 4 + 1, [])


@pytest.mark.parametrize("form", ["net-symbol.json", "net", "", "net-0000.params"])
def test_an_export_by_file_prefix_or_folder(cli, tmp_path, form):
    small_net().save(tmp_path)
    code, report, _ = cli("audit-ops", tmp_path / form, "--input", "ids=2,3:int32", "--json")
    assert (code, report["sources"][0]["shapes_checked"]) == (0, True)


def test_the_command_that_an_error_suggests_works(cli, tmp_path):
    code, _, error = cli("convert", small_net().save(tmp_path), "-o", tmp_path / "out")
    assert code == 2
    _, *command = shlex.split(error.splitlines()[-1])
    assert cli(*command, "-o", tmp_path / "out", "--no-verify")[0] == 0


def test_stored_sizes_are_used_and_labels_dropped(tmp_path):
    g = Graph(numpy_shapes=False)
    data = g.node("null", name="data", __shape__=(0, 6), __dtype__=0)
    g.returning(g.SoftmaxOutput(g.dense(data, 6, 3), g.variable("softmax_label")))
    manifest = g.convert(tmp_path, verify=True).manifest
    assert manifest["inputs"] == [{"name": "data", "shape": ["batch", 6], "dtype": "float32"}]
    assert manifest["verification"]["status"] == "passed"


def test_an_audit_needs_no_shapes_or_weights_and_lists_every_cause(cli, tmp_path):
    g = Graph()
    x = g.FullyConnected(g.variable("data"), g.variable("fc_weight"), num_hidden=2, no_bias=True)
    g.returning(g.softmax(g.Warp(g.Warp(x, name="first"), name="second"), name="third", colour=1))
    code, out, _ = cli("audit-ops", g.save(tmp_path))
    assert code == 1
    assert re.findall(r"error: node '(\w+)'", out) == ["first", "third"]
    assert "2 nodes have this problem" in out
    assert re.search(r"Warp +unsupported +2", out)


def test_the_documented_plugin_converts_what_mxnet_cannot_load(registry, cli, tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/operators.md").read_text(), re.S)[1]
    (tmp_path / "swish.py").write_text(example)
    g = Graph()
    g.returning(g.Swish(g.input(g.normal(9)), beta=2))
    code, out, _ = cli(
        "convert",
        g.save(tmp_path),
        "--input",
        "x0=n",
        "--plugin",
        tmp_path / "swish.py",
        "-o",
        tmp_path / "out",
    )
    assert code == 0
    assert "Unverified: MXNet cannot run this graph" in out
    x = g.inputs["x0"]
    np.testing.assert_allclose(
        convertkit.load(tmp_path / "out")(x)[0], x / (1 + np.exp(-2 * x)), rtol=1e-5
    )


def test_an_entry_point_adds_converters(registry, tmp_path, monkeypatch):
    (tmp_path / "extra_ops.py").write_text(
        "from convertkit.ops import converter\nconverter('Same')(lambda x: x)\n"
    )
    (metadata := tmp_path / "extra_ops-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: extra-ops\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[convertkit.converters]\nextra = extra_ops\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins._load_installed.cache_clear()
    g = Graph()
    assert g.returning(g.Same(g.input([1.0, 2.0]))).model()([3, 4])[0].tolist() == [3, 4]


def test_a_mismatch_names_the_first_wrong_node_and_leaves_no_bundle(registry, cli, tmp_path):
    del registry["tanh"]
    converter("tanh")(lambda data: build.elementwise(lambda x: x * 0.9, data))
    g = Graph()
    g.returning(g.exp(g.tanh(g.sin(g.input(g.normal(4))), name="guilty")))
    code, report, error = cli(
        "convert", g.save(tmp_path), "--input", "x0=n", "-o", tmp_path / "out", "--json"
    )
    assert (code, report["ok"], report["verification"]["status"]) == (1, False, "failed")
    assert "The first to depart from MXNet is node 'guilty' (tanh)" in error
    assert os.listdir(tmp_path) == ["net-symbol.json"]


def test_sample_sizes_meet_the_conditions_of_the_model(tmp_path):
    g = Graph()
    a, b = g.input(g.normal(2, 16), "n,i"), g.input(g.normal(2, 16), "m,j")
    result = g.returning(g.Reshape(g.elemwise_add(a, b), shape=(0, -1, 8))).convert(
        tmp_path, verify=True
    )
    assert (
        len({json.dumps(row["shape"]) for row in result.manifest["verification"]["outputs"]}) >= 4
    )
    with pytest.raises(convertkit.BadInput, match="sizes i and j must be equal"):
        convertkit.load(result)(np.ones((2, 8)), np.ones((2, 16)))
