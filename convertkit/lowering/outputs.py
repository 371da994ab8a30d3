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


def _with_graph(source: Source, graph: Graph, given: Collection[str]) -> Source:
    """The source with a graph that has other outputs, less the inputs that it no longer reads."""
    needed = {*given, *(node.name for node in live_nodes(graph).values() if node.is_variable)}
    inputs = [spec for spec in source.main.inputs if spec.name in needed]
    return dataclasses.replace(
        source.with_main(dataclasses.replace(source.main, graph=graph, inputs=inputs, outputs=[])),
        examples={name: x for name, x in source.examples.items() if name in needed},
        # A factory's block still returns the earlier outputs, so it can no longer check the trace.
        in_mxnet=dataclasses.replace(source.in_mxnet, factory=None),
    )


def _for_inference(source: Source, given: Collection[str]) -> Source:
    """The source without the outputs that read a label which the user did not name as an input."""
    graph = source.main.graph
    # A variable with a saved value or shape counts as a label only if a loss takes it as one.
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
        return source
    names = ", ".join(f"'{name}'" for name in dict.fromkeys(starts.values()))
    how = f"To keep the training outputs, describe {names} with --input."
    heads = tuple(entry for entry in graph.heads if entry[0] not in spoilt)
    if {number for number, _ in heads} - marked_losses(graph):  # a penalty alone is no prediction
        dropped = ", ".join(f"'{entry_name(graph, x)}'" for x in graph.heads if x[0] in spoilt)
        note = f"Dropped the training outputs {dropped}, which read a label. {how}"
        return _with_graph(source, dataclasses.replace(graph, heads=heads), given).with_notes(note)
    if replaced := _with_softmax_for_ctc(graph, spoilt):
        note = f"The output is the softmax of the CTC loss's scores, and not the loss. {how}"
        return _with_graph(source, replaced, given).with_notes(note)
    return source


def choose_outputs(source: Source, keep: Sequence[str], given: Collection[str]) -> Source:
    """The source with the outputs to compile. `given` are the inputs that the user describes."""
    if source.card:
        if keep:
            raise BadInput(
                "--keep is for exports and factories. Choose this model's outputs with --head."
            )
        return source
    if keep:
        heads = tuple(_named_entries(source.main.graph, keep))
        source = _with_graph(source, dataclasses.replace(source.main.graph, heads=heads), given)
    else:
        source = _for_inference(source, given)
    main, graph = source.main, source.main.graph
    roles = {**main.roles, **dict.fromkeys(ctc_labels(graph), Role("labels"))}
    source = source.with_main(dataclasses.replace(main, roles=roles))
    if any(node.op == "WarpCTC" for node in live_nodes(graph).values()):
        source = source.with_notes("The training head WarpCTC gives the softmax of its scores.")
    if all(graph.nodes[number].op in _REGRESSIONS for number, _ in graph.heads):
        source = source.with_text_settings({"problem": "regression"})
    return source
