"""Recognises a graph that MXNet has quantised."""

from __future__ import annotations

import re

from convertkit.graph.nodes import Graph


def multiplies_codes(graph: Graph) -> bool:
    """Whether MXNet runs some convolution or matrix product of the graph in int8."""
    return any(
        node.attrs.get("quantized", "").lower() in ("true", "1")
        or re.search("(quantized|intgemm)_(conv|fully_connected)", node.op)
        for node in graph.all_nodes()
    )
