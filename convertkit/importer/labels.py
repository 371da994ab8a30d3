"""What a checkpoint that was saved in training has besides the model: labels and loss heads."""

from __future__ import annotations

import re

from convertkit.graph.nodes import Graph, Node
from convertkit.importer.liveness import read_inputs

CTC_LOSSES = frozenset("CTCLoss ctc_loss _contrib_CTCLoss _contrib_ctc_loss _npx_ctc_loss".split())
# Losses whose result depends on their labels, unlike `SoftmaxOutput`'s. For each, this has which
# inputs are labels or their lengths.
_LABEL_INPUTS = {
    **dict.fromkeys(CTC_LOSSES, slice(1, None)),
    "_contrib_MultiBoxTarget": slice(1, 2),
    "softmax_cross_entropy": slice(1, 2),
}


def _origin(graph: Graph, number: int) -> Node:
    """The node whose values reach this one through reshapes, casts and the like."""
    while len(graph.nodes[number].inputs) == 1:
        ((number, _),) = graph.nodes[number].inputs
    return graph.nodes[number]


def loss_labels(graph: Graph) -> set[str]:
    """The variables that a loss compares its prediction with."""
    entries = (x for node in graph.nodes for x in node.inputs[_LABEL_INPUTS.get(node.op, slice(0))])
    return _variables([_origin(graph, number) for number, _ in entries])


def ctc_labels(graph: Graph) -> set[str]:
    entries = (x for node in graph.nodes if node.op in CTC_LOSSES for x in node.inputs[1:2])
    return _variables([_origin(graph, number) for number, _ in entries])


def likely_labels(graph: Graph) -> set[str]:
    """`loss_labels`, the labels that heads ignore in inference, and variables named as labels."""
    unread = (x for node in graph.nodes for x in node.inputs[len(read_inputs(node)) :])
    named = [node for node in graph.nodes if re.search(r"(?i)(\b|_)labels?\d*(\b|_)", node.name)]
    return loss_labels(graph) | _variables([*named, *(_origin(graph, n) for n, _ in unread)])


def _variables(nodes: list[Node]) -> set[str]:
    """The names of the variables among `nodes`, without `data`, an autoencoder's label."""
    return {x.name for x in nodes if x.is_variable and not re.fullmatch(r"data\d*", x.name)}
