"""The symbol file that MXNet is given: the user's own, cut down to the compared outputs."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from convertkit.graph.nodes import Entry
from convertkit.importer.liveness import live_nodes, read_inputs
from convertkit.sources.source import Source

_STAND_INS = {"WarpCTC": "softmax"}  # no build of MXNet has it, and this is its forward pass


def reference_document(source: Source, heads: Sequence[Entry]) -> dict[str, Any]:
    """The source's symbol file, with `heads` as its outputs.

    Nodes keep the file's own text, so that MXNet does its own parsing and upgrading. Each training
    label gets a variable of its own. MXNet infers a label's shape from the head that reads it, but
    not back through a reshape.
    """
    graph, document = source.main.graph, json.loads(source.main.path.read_bytes())
    nodes: list[dict[str, Any]] = []
    places: dict[int, int] = {}
    for number, node in live_nodes(dataclasses.replace(graph, heads=tuple(heads))).items():
        if number < graph.added:
            continue
        stored = document["nodes"][number - graph.added]
        read = stored["inputs"][: len(read_inputs(node))]
        inputs = [[places[entry[0] + graph.added], *entry[1:]] for entry in read]
        if (op := _STAND_INS.get(node.op, node.op)) != stored["op"]:
            stored = {"op": op, "name": node.name, "inputs": inputs}
        for position in range(len(inputs), len(stored["inputs"])):
            inputs.append([len(nodes), 0, 0])
            nodes.append({"op": "null", "name": f"label {position} of node {number}", "inputs": []})
        places[number] = len(nodes)
        nodes.append({k: x for k, x in stored.items() if k != "control_deps"} | {"inputs": inputs})
    document.pop("node_row_ptr", None)
    return dict(document) | {
        "nodes": nodes,
        "arg_nodes": [number for number, node in enumerate(nodes) if node["op"] == "null"],
        "heads": [[places[number], output, 0] for number, output in heads],
    }
