"""Settles the outputs: those that `--keep` names, or else the graph's own, less its losses."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from convertkit.errors import BadInput, nearest
from convertkit.graph.nodes import Entry, Graph
from convertkit.graph.variables import is_parameter
from convertkit.importer.labels import CTC_LOSSES, ctc_labels, likely_labels, loss_labels
from convertkit.importer.liveness import downstream, entry_name, live_nodes
from convertkit.importer.predictions import losses as marked_losses
from convertkit.sources.source import Role, Source

_REGRESSIONS = ("LinearRegressionOutput", "MAERegressionOutput")  # their values are no logits


def _named_entries(graph: Graph, names: Sequence[str]) -> list[Entry]:
    """Takes a node's name, or MXNet's for one of its outputs, such as `split_output1`."""
    numbers: defaultdict[str, list[int]] = defaultdict(list)
    for number, node in enumerate(graph.nodes):
        numbers[node.name].append(number)

    def entry(text: str) -> Entry:
        name, which, output = text, None, None
        if text not in numbers and (
            parts := re.fullmatch(r"(.*?)(?:#(\d+))?(?:_output(\d*))?", text)
        ):
            name, which, output = parts.groups()
        if not (found := numbers.get(name)):
            raise BadInput(f"--keep: the graph has no node '{text}'.{nearest(text, numbers)}")
        if not (1 <= int(which) <= len(found) if which else len(found) == 1):
            raise BadInput(
                f"--keep: the graph has {len(found)} nodes named '{name}'. "
                f"Choose from '{name}#1' to '{name}#{len(found)}', in the order of the file."
            )
        return found[int(which or 1) - 1], int(output or 0)

    return [entry(name.strip()) for name in names]


def _with_softmax_for_ctc(graph: Graph, spoilt: Collection[int]) -> Graph | None:
    """The graph with each CTC loss turned into the probabilities that a decoder takes."""
    losses = [n for n in sorted(spoilt) if graph.nodes[n].op in CTC_LOSSES]
    losses = [n for n in losses if graph.nodes[n].inputs[0][0] not in spoilt]
    nodes = list(graph.nodes)
    for n in losses:
        nodes[n] = dataclasses.replace(nodes[n], op="softmax", attrs={}, inputs=nodes[n].inputs[:1])
    heads = tuple((n, 0) for n in losses)
    return dataclasses.replace(graph, nodes=tuple(nodes), heads=heads) if losses else None


def _for_inference(source: Source, given: Collection[str]) -> Graph:
    """Without the outputs that read a label which the user did not name as an input."""
    graph = source.main.graph
    # A variable that has a value or a shape is used as it is, unless only a loss can want it.
    described = {*source.weights, *(spec.name for spec in source.main.inputs)}
    described.update(node.name for node in graph.variables() if is_parameter(node))
    labels = (likely_labels(graph) - described) | loss_labels(graph)
    labels -= {*given, *source.examples}
    starts = {
        n: node.name
        for n, node in live_nodes(graph).items()
        if node.is_variable and node.name in labels
    }
    if not (spoilt := downstream(graph, starts)):
        return graph
    names = ", ".join(f"'{name}'" for name in dict.fromkeys(starts.values()))
    how = f"To keep the training outputs, describe {names} with --input."
    heads = tuple(entry for entry in graph.heads if entry[0] not in spoilt)
    if {number for number, _ in heads} - marked_losses(graph):  # a penalty alone is no prediction
        dropped = ", ".join(f"'{entry_name(graph, x)}'" for x in graph.heads if x[0] in spoilt)
        source.notes.append(f"Dropped the training outputs {dropped}, which read a label. {how}")
        return dataclasses.replace(graph, heads=heads)
    if replaced := _with_softmax_for_ctc(graph, spoilt):
        source.notes.append(
            f"The output is the softmax of the CTC loss's scores, and not the loss. {how}"
        )
        return replaced
    return graph


def choose_outputs(source: Source, keep: Sequence[str], given: Collection[str]) -> None:
    """Changes the source's graph, and leaves out the inputs that it then no longer reads."""
    if source.card:
        if keep:
            raise BadInput(
                "--keep is for exports and factories. Choose this model's outputs with --head."
            )
        return
    main, before = source.main, source.main.graph
    if keep:
        main.graph = dataclasses.replace(before, heads=tuple(_named_entries(before, keep)))
    else:
        main.graph = _for_inference(source, given)
    main.roles |= dict.fromkeys(ctc_labels(main.graph), Role("labels"))
    live = live_nodes(main.graph).values()
    if any(node.op == "WarpCTC" for node in live):
        source.notes.append("The training head WarpCTC gives the softmax of its scores.")
    if all(main.graph.nodes[number].op in _REGRESSIONS for number, _ in main.graph.heads):
        source.text["problem"] = "regression"
    if main.graph is not before:
        needed = {*given, *(node.name for node in live if node.is_variable)}
        main.inputs = [spec for spec in main.inputs if spec.name in needed]
        source.examples = {name: x for name, x in source.examples.items() if name in needed}
        main.outputs, source.factory = [], None  # the block's own outputs are no longer these
