"""Graphs as MXNet 0.8 saved them. Live MXNet upgrades the same file for itself."""

import json

import numpy as np
import pytest

import convertkit
from tests.graphs import Graph, assert_close, run_mxnet


def as_saved_by(version, g):
    document = g.document()
    del document["attrs"]
    for node in document["nodes"]:
        node["param"], node["backward_source_id"] = node.pop("attrs"), -1
        node["inputs"] = [entry[:2] for entry in node["inputs"]]
        node["attr"] = {"ctx_group": "stage1", "lr_mult": "0.1"}
    return document | ({"attrs": {"mxnet_version": ["int", version]}} if version else {})


def check(g, document, folder, **options):
    symbol = g.save(folder)
    symbol.write_text(json.dumps(document))
    result = convertkit.convert(symbol, inputs=g.specs, output=folder / "bundle", **options)
    got = convertkit.load(result)(**g.inputs)
    assert_close(got, run_mxnet(document, g.inputs, g.weights))
    return got


def test_batch_norm_finds_its_statistics_in_the_params_file(tmp_path):
    g = Graph(numpy_shapes=False)
    x = g.input(g.normal(2, 3, 4), "batch,3,4")
    for name in ("first", "second"):
        g.weights |= {f"{name}_moving_mean": g.normal(3), f"{name}_moving_var": g.normal(3) ** 2}
        x = g.BatchNorm(x, g.weight(3), g.weight(3), fix_gamma=False, name=name)
    check(g, as_saved_by(None, g.returning(x)), tmp_path, strict=True)


@pytest.mark.parametrize(("version", "shape"), [(None, (1,)), (904, (1,)), (905, (2,))])
def test_an_axis_of_minus_one_once_meant_all_axes(tmp_path, version, shape):
    g = Graph(numpy_shapes=False)
    g.returning(g.argmax(g.input(np.float32([[1, 2, 0], [3, 9, 4]])), axis=-1))
    (got,) = check(g, as_saved_by(version, g), tmp_path, verify=False)
    assert got.shape == shape
