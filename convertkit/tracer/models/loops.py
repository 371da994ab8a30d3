"""Loops over time that survive an export."""

from __future__ import annotations

import json
from types import SimpleNamespace
from typing import Any, Callable, Sequence

import mxnet as mx
from mxnet import npx
from mxnet.gluon import HybridBlock

from .parts import Array, Model


def scan(
    body: Callable[..., Any],
    data: Any,
    states: list[Array],
    block: HybridBlock,
    shared: Sequence[Array] = (),
) -> tuple[Array, list[Array]]:
    """MXNet's foreach over `body(row, states, *shared)`, which gives an output and new states.

    The body may use the weights of `block`.
    foreach lets a body read nothing from outside but its parameters, so `shared` poses as some.
    """
    parameters = dict(block.collect_params())
    stand_ins = [x.copy().detach() for x in shared]
    for number, (array, stand_in) in enumerate(zip(shared, stand_ins)):
        variable = mx.sym.var(f"shared{number}").as_np_ndarray()
        mx._deferred_compute.set_variable(stand_in, variable)
        parameters[variable.name] = SimpleNamespace(
            var=lambda x=variable: x, data=lambda x=array: x
        )

    def looped(row: Any, carried: list[Array]) -> Any:
        return body(row, carried, *stand_ins)

    looped.collect_params = lambda: parameters  # type: ignore[attr-defined]
    outputs, last = npx.foreach(looped, data, states)
    return outputs, list(last)


def _without_copies(body: dict[str, Any]) -> dict[str, Any]:
    """A loop's body with each node once.

    MXNet traces a whole copy of the body for each of its results, with the same node names.
    """
    nodes = {node["name"]: node for node in body["nodes"]}
    places = {name: place for place, name in enumerate(nodes)}

    def moved(entries: list[list[int]]) -> list[list[int]]:
        return [[places[body["nodes"][number]["name"]], *rest] for number, *rest in entries]

    return {
        "nodes": [{**node, "inputs": moved(node["inputs"])} for node in nodes.values()],
        "arg_nodes": [places[name] for name, node in nodes.items() if node["op"] == "null"],
        "heads": moved(body["heads"]),
    }


def _describe_loop(node: dict[str, Any]) -> None:
    """Makes a traced loop a `_foreach` with its attributes, from the names of the body's inputs.

    The node's inputs are the data, the states and the rest, each in the order in which the body
    meets them. `_foreach` wants the states in the order in which the body returns them.
    """

    def variables(graph: dict[str, Any]) -> list[str]:
        return [graph["nodes"][number]["name"] for number in graph["arg_nodes"]]

    def kind(name: str) -> int:
        return (
            0 if name.startswith("data_subgraph") else 1 if name.startswith("state_subgraph") else 2
        )

    (traced,) = node["subgraphs"]
    inputs = dict(zip(sorted(variables(traced), key=kind), node["inputs"]))
    body = _without_copies(traced)
    names = variables(body)
    data, states, rest = ([n for n, x in enumerate(names) if kind(x) == k] for k in range(3))
    states = [names.index(f"state_subgraph{number}") for number in range(len(states))]
    attributes = {
        "num_args": len(names) + 1,
        "num_outputs": len(body["heads"]),
        "num_out_data": len(body["heads"]) - len(states),
        "in_data_locs": data,
        "in_state_locs": states,
        "remain_locs": rest,
    }
    node["op"], node["subgraphs"] = "_foreach", [body]
    node["inputs"] = [inputs[names[place]] for place in data + states + rest]
    node["attrs"] = {name: str(value) for name, value in attributes.items()}


class ModelWithLoops(Model):
    """MXNet 2.0 exports foreach with no attributes, and cannot load that itself."""

    def export(self, path: None) -> tuple[Any, Any]:
        symbol, weights = super().export(path)
        graph = json.loads(symbol.tojson())
        for node in graph["nodes"]:
            if node["op"] == "_npx_foreach":
                _describe_loop(node)
        return mx.sym.fromjson(json.dumps(graph)), weights
