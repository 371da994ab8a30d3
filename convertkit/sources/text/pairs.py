"""Exports with two texts: one input of ids for the text, and another for its pair."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection

from convertkit.graph.nodes import Graph
from convertkit.graph.specs import natural_order
from convertkit.runtime.text.tokenizing import PAIR_INPUTS
from convertkit.sources.exported import Export, is_stored
from convertkit.sources.ledger import Ground, Question
from convertkit.sources.source import Source

_MOST_COMPANIONS = 4  # a valid length and token types for each text


def _texts_met(graph: Graph, companion: str, texts: Collection[str]) -> set[str]:
    """The inputs of ids that `companion`, a length or token types, is first combined with."""
    origins: list[set[str]] = []
    met: set[str] = set()
    for node in graph.nodes:
        own = {node.name} & {companion, *texts} if node.is_variable else set()
        found = own.union(*(origins[number] for number, _ in node.inputs))
        if companion in found and len(found) > 1:
            found.remove(companion)
            if len(found) == 1:  # a node that reads both texts does not tell them apart
                met |= found
        origins.append(found)
    return met


def _in_order(source: Source, texts: list[str]) -> tuple[list[str], str | None]:
    """The text's input and then its pair's, and what shows that order, if anything does."""
    if all(re.fullmatch(r"data\d+", name) for name in texts):
        return sorted(texts, key=natural_order), "the order of the block's arguments"
    if isinstance(source, Export) and source.served:
        listed = [x.name for x in source.served.inputs if x.name in texts]
        if len(listed) == len(texts):
            return listed, source.served.file.name
    return texts, None


def _choices(graph: Graph, texts: list[str], companions: list[str]) -> list[str]:
    """The candidates for `pair_inputs`: the second text, with half of the lengths and types."""
    met = {name: _texts_met(graph, name, texts) for name in companions}
    return [
        ",".join([texts[1], *taken])
        for taken in itertools.combinations(companions[::-1], len(companions) // 2)
        if all(met[x] != {texts[0] if x in taken else texts[1]} for x in companions)
    ]


def settle_pair_inputs(source: Source) -> None:
    """Settles which inputs take the pair, for a classifier that looks up two texts."""
    head = source.head
    is_classifier = head == "classify" or (head is None and bool(source.text.labels))
    if source.card or not (source.text.tokenizer and is_classifier):
        return
    graph, roles = source.main.graph, source.main.roles
    names = dict.fromkeys(
        x.name for x in graph.variables() if x.name in roles and not is_stored(x, source.weights)
    )
    texts = [name for name in names if roles[name].kind == "ids"]
    companions = sorted(names.keys() - {*texts}, key=natural_order)
    if len(texts) != 2 or roles[texts[0]] != roles[texts[1]]:
        return
    if len(companions) % 2 or len(companions) > _MOST_COMPANIONS:
        return
    texts, evidence = _in_order(source, texts)
    likely, swapped = (_choices(graph, x, companions) for x in (texts, texts[::-1]))
    if not likely:
        return
    if evidence and len(likely) == 1:
        source.ledger.witness(PAIR_INPUTS, likely[0], Ground("file", evidence))
    meaning = "The model reads two texts. These inputs take the second, which is the pair."
    source.ledger.decide(PAIR_INPUTS, Question([*likely, *swapped], meaning))
