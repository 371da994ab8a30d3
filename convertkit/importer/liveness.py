"""Which nodes of a graph inference needs, and which depend on others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container

from convertkit.graph.nodes import Entry, Graph, Node
from convertkit.ops.registry import converter_for


def read_inputs(node: Node) -> tuple[Entry, ...]:
    """The inputs that a node's result depends on: all but the label of a training head."""
    converter = converter_for(node)
    return node.inputs[: converter.reads] if converter else node.inputs


def live_nodes(graph: Graph) -> dict[int, Node]:
    """The nodes that the outputs need, by number."""
    needed = {number for number, _ in graph.heads}
    for number in reversed(range(len(graph.nodes))):
        if number in needed:
            needed.update(source for source, _ in read_inputs(graph.nodes[number]))
    return {number: graph.nodes[number] for number in sorted(needed)}


def live_operators(graph: Graph) -> list[Node]:
    nodes = [node for node in live_nodes(graph).values() if not node.is_variable]
    return nodes + [x for node in nodes for sub in node.subgraphs for x in live_operators(sub)]


def downstream(graph: Graph, starts: Container[int]) -> set[int]:
    """The live nodes among `starts`, and all whose results depend on them."""
    found: set[int] = set()
    for number, node in live_nodes(graph).items():
        if number in starts or any(source in found for source, _ in read_inputs(node)):
            found.add(number)
    return found


def entry_name(graph: Graph, entry: Entry) -> str:
    """What `--keep` calls an output of a node. 1.x graphs can repeat a name, hence `#2`."""
    number, output = entry
    name = graph.nodes[number].name
    if Counter(node.name for node in graph.nodes)[name] > 1:
        name += f"#{sum(node.name == name for node in graph.nodes[: number + 1])}"
    return f"{name}_output{output}" if output else name
