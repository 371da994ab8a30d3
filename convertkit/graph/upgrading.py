"""Brings a graph from an early MXNet up to date, as MXNet itself does when it loads one."""

from __future__ import annotations

import dataclasses

from convertkit.graph.nodes import Entry, Graph, Node

UNSTATED_VERSION = 800  # 0.8.0, the last release that wrote none

# Before 0.9, a node did not list its auxiliary states among its inputs. For each operator, this has
# how many inputs it did list, and the names of the states.
_BATCH_NORM = 3, ("moving_mean", "moving_var")
_STATES = {
    **dict.fromkeys(("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm"), _BATCH_NORM),
    "IdentityAttachKLSparseReg": (1, ("moving_avg",)),
}


def _missing_states(node: Node) -> list[str]:
    """The auxiliary states that a node does not list, by their names in the .params file."""
    count, states = _STATES.get(node.op, (0, ()))
    prefix = f"{node.name}_" if node.name else ""
    return [prefix + state for state in states] if len(node.inputs) == count else []


def _with_states(graph: Graph) -> Graph:
    names = list(dict.fromkeys(name for node in graph.nodes for name in _missing_states(node)))
    numbers = {name: number for number, name in enumerate(names)}

    def moved(entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
        return tuple((number + len(names), output) for number, output in entries)

    def completed(node: Node) -> Node:
        states = ((numbers[name], 0) for name in _missing_states(node))
        return dataclasses.replace(node, inputs=(*moved(node.inputs), *states))

    variables = (Node(name, "null", {}, (), ()) for name in names)
    nodes = (*variables, *map(completed, graph.nodes))
    return Graph(nodes, moved(graph.heads), graph.numpy_shapes, added=len(names))


def _with_optional_axis(node: Node) -> Node:
    """Before 0.9.5, an axis of -1 meant all axes to argmax and argmin."""
    if node.op not in ("argmax", "argmin") or node.attrs.get("axis") != "-1":
        return node
    return dataclasses.replace(node, attrs={k: x for k, x in node.attrs.items() if k != "axis"})


def upgraded(graph: Graph, version: int) -> Graph:
    """The graph as today's MXNet reads it. `version` is the writer's, with 905 for 0.9.5."""
    if version < 900:
        graph = _with_states(graph)
    if version < 905:
        graph = dataclasses.replace(graph, nodes=tuple(map(_with_optional_axis, graph.nodes)))
    return dataclasses.replace(graph, version=version)
