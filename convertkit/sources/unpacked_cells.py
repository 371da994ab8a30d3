"""Packs the weights that `mx.rnn.save_rnn_checkpoint` saved gate by gate.

lstm_l0_i2h_i_weight, lstm_l0_i2h_f_weight, ...  ->  lstm_l0_i2h_weight  (an unrolled cell)
                                                 ->  lstm_parameters     (the fused RNN)
"""

from __future__ import annotations

import itertools
import re

import numpy as np

from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.graph.nodes import Graph, Node
from convertkit.graph.params import Arrays

_GATES = {
    "lstm": ("_i", "_f", "_c", "_o"),
    "gru": ("_r", "_z", "_o"),
    "rnn_tanh": ("",),
    "rnn_relu": ("",),
}


def _gate_arrays(names: list[str], weights: Arrays, variable: str) -> list[np.ndarray]:
    if absent := [name for name in names if name not in weights]:
        raise BadInput(
            f"it holds '{variable}' gate by gate, as save_rnn_checkpoint does, "
            f"but lacks '{absent[0]}'"
        )
    return [weights[name] for name in names]


def _for_cell(variable: str, weights: Arrays) -> np.ndarray | None:
    """One matrix or bias of an unrolled cell, which has its gates' rows one after another."""
    if not (parts := re.fullmatch(r"(.*[ih]2h)(_weight|_bias)", variable)):
        return None
    for gates in (_GATES["lstm"], _GATES["gru"]):
        names = [f"{parts[1]}{gate}{parts[2]}" for gate in gates]
        if names[0] in weights:
            arrays = _gate_arrays(names, weights, variable)
            if not arrays[0].ndim or len({x.shape for x in arrays}) > 1:
                raise BadInput(f"the gates of '{variable}' differ in shape")
            return np.concatenate(arrays)
    return None


def _for_fused(rnn: Node, variable: str, weights: Arrays) -> np.ndarray | None:
    """The one vector of a fused RNN: every matrix, and then every bias."""
    prefix, gates = variable.removesuffix("parameters"), _GATES.get(rnn.attrs.get("mode", ""))
    layers, size = (rnn.attrs.get(key, "") for key in ("num_layers", "state_size"))
    if not (gates and layers.isdecimal() and size.isdecimal() and 0 < int(layers) <= limits.PARTS):
        return None  # the converter says what is wrong with the node
    if not any(name.startswith(f"{prefix}l0_i2h") for name in weights):
        return None
    directions = "lr" if rnn.attrs.get("bidirectional", "").lower() in ("1", "true") else "l"
    places = itertools.product(
        ("weight", "bias"), range(int(layers)), directions, ("i2h", "h2h"), gates
    )
    names = [f"{prefix}{way}{n}_{side}{gate}_{kind}" for kind, n, way, side, gate in places]
    arrays = _gate_arrays(names, weights, variable)
    for name, array in zip(names, arrays, strict=True):
        if array.shape[:1] != (int(size),):
            raise BadInput(f"'{name}' is {array.shape}, and {rnn} has states of {size}")
    return np.concatenate([array.ravel() for array in arrays])


def packed_cells(graph: Graph, weights: Arrays) -> Arrays:
    """The variables that `weights` holds only gate by gate."""
    found = {x.name: _for_cell(x.name, weights) for x in graph.variables() if x.name not in weights}
    for node in graph.nodes:
        if node.op == "RNN" and len(node.inputs) > 1:
            vector = graph.nodes[node.inputs[1][0]]
            if vector.is_variable and vector.name not in weights:
                found[vector.name] = _for_fused(node, vector.name, weights)
    return {name: array for name, array in found.items() if array is not None}
