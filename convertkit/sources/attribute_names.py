"""Matches the weights of `save_parameters` with the variables of a symbol.

`save_parameters` names a weight by the attributes that lead to it, as in `encoder.0.weight`, and
the symbol by its block's prefix, as in `dense3_weight`. Only the last word and the shape connect
the two. The order proves nothing, since blocks need not run in the order that they were made in.
"""

from __future__ import annotations

from collections import defaultdict

from convertkit.graph.nodes import Graph, Node
from convertkit.graph.params import Arrays
from convertkit.graph.variables import allows_shape, is_parameter


def has_attribute_names(graph: Graph, weights: Arrays) -> bool:
    """Whether the weights have names like those of `save_parameters`, and none of the graph's."""
    is_foreign = weights.keys().isdisjoint(node.name for node in graph.variables())
    return is_foreign and any("." in name or name == "weight" for name in weights)


def _prefixes(block: Arrays, variables: dict[str, Node]) -> set[str]:
    """The prefixes under which the graph has a fitting variable for each of a block's weights."""
    return set.intersection(
        *(
            {
                name.removesuffix(word)
                for name, node in variables.items()
                if name.endswith(word) and allows_shape(node, array.shape)
            }
            for word, array in block.items()
        )
    )


def under_graph_names(graph: Graph, weights: Arrays) -> Arrays:
    """The weights under the graph's names. Empty unless they pair off in exactly one way."""
    variables = {node.name: node for node in graph.variables() if is_parameter(node)}
    if len(variables) != len(weights) or not has_attribute_names(graph, weights):
        return {}
    blocks: defaultdict[str, Arrays] = defaultdict(dict)
    for name, array in weights.items():
        path, _, word = name.rpartition(".")
        blocks[path][word] = array
    places = {path: _prefixes(block, variables) for path, block in blocks.items()}
    matched: Arrays = {}
    while places:
        # Every block is in the graph, so one that has a single place left must take it.
        path = min(places, key=lambda x: len(places[x]))
        if len(prefixes := places.pop(path)) != 1:
            return {}
        (prefix,) = prefixes
        matched |= {prefix + word: array for word, array in blocks[path].items()}
        places = {
            other: {x for x in left if not any(x + word in matched for word in blocks[other])}
            for other, left in places.items()
        }
    return matched
