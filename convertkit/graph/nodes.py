"""A graph of MXNet's operators."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

Entry: TypeAlias = tuple[int, int]  # a node's number, and which of its outputs


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    attrs: dict[str, str]
    inputs: tuple[Entry, ...]
    subgraphs: tuple[Graph, ...]

    @property
    def is_variable(self) -> bool:
        return self.op == "null"

    def __str__(self) -> str:
        return f"node '{self.name}' ({self.op})"


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    heads: tuple[Entry, ...]
    numpy_shapes: bool  # whether a size of 0 means empty; otherwise it means unknown
    added: int = 0  # how many variables an upgrade put before the nodes that the file has
    version: int = 0  # of the MXNet that wrote the file, as in 10901; 0 in a subgraph

    def variables(self) -> list[Node]:
        return [node for node in self.nodes if node.is_variable]

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.all_nodes()
