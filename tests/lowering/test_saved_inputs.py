"""A `.params` file may hold the last batch beside the weights."""

import re

import numpy as np
import pytest

import convertkit
from tests.graphs import Graph, assert_close


def with_saved_inputs(names, saved):
    g = Graph()
    inputs = [g.input(g.normal(2, 4), "batch,4", name) for name in names]
    g.returning(g.dense(g.add_n(*inputs, num_args=len(names)), 4, 3))
    g.weights |= {name: np.zeros((5, 4), np.float32) for name in saved}
    return g


@pytest.mark.parametrize("name", ["data", "features"])
def test_the_only_input_is_asked_for_and_the_advice_works(tmp_path, name):
    g = with_saved_inputs([name], [name])
    with pytest.raises(convertkit.BadInput, match="--input") as refusal:
        g.convert(tmp_path, inputs=[])
    advice = re.findall(r"--input (\S+=\S+)", str(refusal.value))
    assert advice == [f"{name}=batch,4:float32"]
    assert_close(g.model(inputs=advice)(**g.inputs), g.expected())


def test_one_of_several_inputs_is_not_frozen(tmp_path):
    g = with_saved_inputs(["data0", "data1"], ["data1"])
    with pytest.raises(convertkit.BadInput, match="--input data1=batch,4:float32"):
        g.convert(tmp_path, inputs=g.specs[:1])


def test_saved_ids_that_are_named_as_an_input_keep_their_role():
    g = Graph()
    ids = g.input(np.int32([[1, 7]]), "batch,seq", "tokens")
    g.returning(g.Embedding(ids, g.weight(10, 4), input_dim=10, output_dim=4))
    g.weights["tokens"] = np.int32([[0, 0, 0]])
    assert g.check().manifest["inputs"][0]["role"] == "ids"
