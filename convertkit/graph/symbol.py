"""Symbol JSON, as every MXNet release writes it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.graph.nodes import Entry, Graph, Node
from convertkit.graph.upgrading import UNSTATED_VERSION, upgraded


def read_graph(path: Path) -> Graph:
    limits.check_file(path, limits.GRAPH_BYTES)
    try:
        return parse_graph(json.loads(path.read_bytes()))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except RecursionError:
        raise BadInput(f"{path}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise BadInput(f"{path}: not valid JSON; is the file cut short? {error}") from None


def parse_graph(document: Any) -> Graph:
    flags = document.get("attrs") if isinstance(document, dict) else None
    numpy_shapes = isinstance(flags, dict) and flags.get("is_np_shape") in (["int", 1], ["int", 2])
    graph = _graph(document, numpy_shapes, depth=0)
    _check_count(sum(1 for _ in graph.all_nodes()))
    match flags:
        case {"mxnet_version": [_, int(version)]}:
            return upgraded(graph, version)
    return upgraded(graph, UNSTATED_VERSION)


def _check_count(nodes: int) -> None:
    if nodes > limits.NODES:
        raise BadInput(f"{nodes:,} nodes is over the limit of {limits.NODES:,}")


def _field(holder: Any, key: str, kind: type, where: str, default: Any = None) -> Any:
    value = holder.get(key, default) if isinstance(holder, dict) else None
    if not isinstance(value, kind):
        raise BadInput(f"{where} has no valid '{key}', so this is not an MXNet symbol")
    return value


def _graph(document: Any, numpy_shapes: bool, depth: int) -> Graph:
    if depth > limits.NESTING:
        raise BadInput(f"subgraphs are nested over the limit of {limits.NESTING} levels")
    listed = _field(document, "nodes", list, "the graph")
    _check_count(len(listed))
    nodes = tuple(_node(raw, number, numpy_shapes, depth) for number, raw in enumerate(listed))
    heads = _entries(_field(document, "heads", list, "the graph"), len(nodes), "the output list")
    if not heads:
        raise BadInput("the graph has no outputs")
    return Graph(nodes, heads, numpy_shapes)


def _node(raw: Any, number: int, numpy_shapes: bool, depth: int) -> Node:
    name = _field(raw, "name", str, f"node {number}")
    where = f"node '{name}'"
    attrs: dict[str, str] = {}
    for key in ("param", "attr", "attrs"):  # 0.x used the first two
        attrs |= {k: str(v) for k, v in _field(raw, key, dict, where, {}).items()}
    inputs = _entries(_field(raw, "inputs", list, where), number, where)
    nested = _field(raw, "subgraphs", list, where, [])
    if raw.get("op") == "_CachedOp" and (text := attrs.pop("subgraph", "")):
        nested = [_embedded(text, where)]
    subgraphs = tuple(_graph(document, numpy_shapes, depth + 1) for document in nested)
    return Node(name, _field(raw, "op", str, where), attrs, inputs, subgraphs)


def _embedded(text: str, where: str) -> Any:
    """A subgraph that is written as JSON inside an attribute."""
    try:
        return json.loads(text)
    except ValueError as error:
        raise BadInput(f"the subgraph of {where} is not valid JSON: {error}") from None


def _entries(raw: list[Any], earlier: int, where: str) -> tuple[Entry, ...]:
    for entry in raw:
        is_pair = isinstance(entry, list) and len(entry) >= 2
        if not is_pair or not all(type(x) is int and x >= 0 for x in entry[:2]):
            raise BadInput(f"{where} has the malformed reference {str(entry)[:40]}")
        if entry[0] >= earlier:
            raise BadInput(
                f"{where} reads node {entry[0]}, which does not come before it: "
                "the graph has a cycle or a missing node"
            )
    return tuple((entry[0], entry[1]) for entry in raw)
