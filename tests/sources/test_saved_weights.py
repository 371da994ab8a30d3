"""An export's weights under other names: of their file, of `save_parameters`, and of RNN gates."""

import numpy as np
import pytest

import convertkit
from convertkit import sources
from convertkit.graph.params import write_arrays
from convertkit.sources.source import Request
from tests.graphs import Graph, small_net


def loaded(path):
    return sources.resolve(Request(str(path), path.parent))


@pytest.mark.parametrize("symbol", ["symbol.json", "model_algo-1-symbol.json"])
@pytest.mark.parametrize("name", ["params", "params.best"])
def test_weights_with_a_bare_name_are_found(tmp_path, symbol, name):
    g = small_net()
    g.save(tmp_path).rename(tmp_path / symbol)
    (tmp_path / "net-0000.params").rename(tmp_path / name)
    for path in (tmp_path, tmp_path / symbol, tmp_path / name):
        assert loaded(path).weights.keys() == g.weights.keys()


def test_two_bare_names_are_not_chosen_between(tmp_path):
    small_net().save(tmp_path)
    weights = (tmp_path / "net-0000.params").rename(tmp_path / "params")
    (tmp_path / "params.best").write_bytes(weights.read_bytes())
    with pytest.raises(convertkit.BadInput, match="name one with --weights"):
        loaded(tmp_path)


def dense_layers(folder, shapes):
    """The file lists the layers in reverse, so that their order cannot match them."""
    g = Graph(numpy_shapes=False)
    x, saved = g.input(g.normal(2, 7), "batch,7", "data"), {}
    for n, (rows, columns) in enumerate(shapes):
        weight = g.node("null", name=f"dense{n}_weight", __shape__=(rows, columns))
        bias = g.node("null", name=f"dense{n}_bias", __shape__=(rows,))
        x = g.FullyConnected(x, weight, bias, num_hidden=rows)
        saved = {f"at{n}.weight": g.normal(rows, columns), f"at{n}.bias": g.normal(rows)} | saved
    write_arrays(folder / "net.params", saved.items())
    return g.returning(x), saved


def test_attribute_names_are_matched_by_the_shapes_of_whole_blocks(tmp_path):
    g, saved = dense_layers(tmp_path, [(5, 7), (5, 5), (2, 5)])
    weights = loaded(g.save(tmp_path)).weights
    for name, array in saved.items():
        np.testing.assert_array_equal(weights[name.replace("at", "dense").replace(".", "_")], array)


def test_attribute_names_that_fit_in_two_ways_are_refused(tmp_path):
    g, _ = dense_layers(tmp_path, [(7, 7), (7, 7)])
    with pytest.raises(convertkit.BadInput, match="names of save_parameters"):
        g.convert(tmp_path)


def fused_cell(mode, gates, directions):
    """Two layers whose gates hold 0, 1, 2, ... in the order of the fused operator's vector."""
    g, start = Graph(numpy_shapes=False), 0
    for kind in ("weight", "bias"):
        for layer, inputs in enumerate((3, 2 * len(directions))):
            for way in directions:
                for side, columns in (("i2h", inputs), ("h2h", 2)):
                    for gate in gates:
                        shape = (2, columns) if kind == "weight" else (2,)
                        array = start + np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
                        g.weights[f"enc_{way}{layer}_{side}{gate}_{kind}"] = array
                        start += array.size
    inputs = map(g.variable, ("data", "enc_parameters", "state"))
    settings = {"state_size": 2, "num_layers": 2, "bidirectional": directions == "lr"}
    return g.returning(g.RNN(*inputs, mode=mode, **settings)), start


@pytest.mark.parametrize("directions", ["l", "lr"])
@pytest.mark.parametrize(
    ("mode", "gates"),
    [("lstm", ["_i", "_f", "_c", "_o"]), ("gru", ["_r", "_z", "_o"]), ("rnn_relu", [""])],
)
def test_gates_are_packed_for_the_fused_operator(tmp_path, mode, gates, directions):
    g, count = fused_cell(mode, gates, directions)
    packed = loaded(g.save(tmp_path)).weights["enc_parameters"]
    np.testing.assert_array_equal(packed, np.arange(count))


def test_a_missing_gate_is_named(tmp_path):
    g, _ = fused_cell("gru", ["_r", "_z", "_o"], "l")
    del g.weights["enc_l1_h2h_z_bias"]
    with pytest.raises(convertkit.BadInput, match="lacks 'enc_l1_h2h_z_bias'"):
        loaded(g.save(tmp_path))


def test_gates_are_packed_for_an_unrolled_cell(tmp_path):
    g = Graph(numpy_shapes=False)
    g.weights = {f"gru_i2h_{x}_weight": np.full((1, 3), n, "f4") for n, x in enumerate("rzo")}
    inputs = map(g.variable, ("data", "gru_i2h_weight"))
    g.returning(g.FullyConnected(*inputs, num_hidden=3, no_bias=True))
    assert loaded(g.save(tmp_path)).weights["gru_i2h_weight"][:, 0].tolist() == [0, 1, 2]
