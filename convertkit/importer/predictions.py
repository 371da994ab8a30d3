"""Tells a training graph's predictions from its losses, for the advice to use `--keep`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Container

from convertkit.graph.nodes import Entry, Graph, Node
from convertkit.graph.variables import is_parameter
from convertkit.importer.labels import likely_labels
from convertkit.importer.liveness import downstream, entry_name, live_nodes, read_inputs

_MARKS_LOSS = ("MakeLoss", "make_loss")
# What a loss does to a prediction before it meets the label, as in -log(p + eps).
_PREPARES_LOSS = re.compile(r"(_npi_)?(log|negative|abs|square|clip)|_(npi_)?\w+_scalar")


def losses(graph: Graph) -> set[int]:
    """The live nodes that are marked as a loss, and those that are computed from one."""
    return downstream(graph, {n for n, x in enumerate(graph.nodes) if x.op in _MARKS_LOSS})


def _is_step_of_loss(node: Node) -> bool:
    """Whether a node with one input belongs to a loss, going by its operator or its name.

    Gluon names a loss's nodes after it, as in `softmaxcrossentropyloss0_log_softmax0`.
    """
    is_named = re.search(r"[a-z0-9]loss\d+_", node.name)
    return len(node.inputs) == 1 and bool(is_named or _PREPARES_LOSS.fullmatch(node.op))


def _without_weights_from(graph: Graph, starts: Collection[int]) -> set[int]:
    """The nodes that are computed from `starts` alone, with no weight or other input."""
    found: set[int] = set()
    for number, node in live_nodes(graph).items():
        if node.inputs and all(x in found or x in starts for x, _ in node.inputs):
            found.add(number)
    return found


def _inner_prediction(graph: Graph, tainted: Collection[int]) -> list[Entry]:
    """The model's prediction inside a loss: the last result of the data that meets a label.

    `tainted` has the nodes that depend on labels. The list is empty if there is no such result.
    """
    variables = {n: x for n, x in enumerate(graph.nodes) if x.is_variable and n not in tainted}
    of_data = downstream(graph, {n for n, x in variables.items() if not is_parameter(x)})
    # A node that reads part of the loss only adds a term to it, such as a penalty.
    read = (read_inputs(graph.nodes[number]) for number in tainted)
    meetings = (x for x in read if not any(n in tainted and n in of_data for n, _ in x))
    feeding = {entry for entries in meetings for entry in entries}
    results = set()
    for entry in feeding:
        while _is_step_of_loss(graph.nodes[entry[0]]):
            (entry,) = graph.nodes[entry[0]].inputs
        if entry[0] in of_data and entry[0] not in tainted and entry[0] not in variables:
            results.add(entry)
    derived = _without_weights_from(graph, {number for number, _ in results})
    return sorted(entry for entry in results if entry[0] not in derived)[-1:]


def keep_flags(graph: Graph, avoided: Container[int], or_inner: bool) -> str | None:
    """The flags that keep the outputs that are no loss, and need no label and no avoided node.

    If there is none, `or_inner` takes the prediction that goes into the loss instead.
    """
    labels = likely_labels(graph)
    starts = {n for n, x in enumerate(graph.nodes) if x.name in labels and not is_parameter(x)}
    tainted = downstream(graph, avoided) | downstream(graph, starts)
    unfit = tainted | losses(graph)
    entries = [entry for entry in graph.heads if entry[0] not in unfit]
    if not entries and or_inner:
        entries = _inner_prediction(graph, tainted)
    return " ".join(f"--keep {shlex.quote(entry_name(graph, x))}" for x in entries) or None
