"""Settles which vocabulary a translation model writes in."""

from __future__ import annotations

import os

import numpy as np

from convertkit.sources.ledger import Ground, Question
from convertkit.sources.source import Source

_QUESTION = Question(
    ["source", "none"],
    "Whether translations are written in the source's vocabulary, which has the same size. If they "
    "have their own, give it with --target-vocab; with none, the bundle gives ids.",
)


def _shares_table(source: Source) -> bool:
    """Whether the source's and the target's tokens are looked up in the same weights."""
    nodes = source.main.graph.nodes
    lookups = [node for node in nodes if node.op.lower().endswith("embedding")]
    sizes = {str(role.bound) for role in source.main.roles.values() if role.kind == "ids"}
    tables = [
        source.weights.get(nodes[node.inputs[1][0]].name)
        for node in lookups
        if node.attrs.get("input_dim") in sizes
    ]
    found = [table for table in tables if table is not None]
    return len(found) == len(tables) > 1 and all(np.array_equal(x, found[0]) for x in found)


def target_vocabulary(source: Source, sizes: list[int], can_share: bool) -> str | None:
    """The path of the target's vocabulary, "source" if that is the same, or None if there is none.

    `sizes` are those of the model's tables, and `can_share` is whether the source's is at hand.
    """
    ledger, may_be_same = source.ledger, can_share and len(set(sizes)) == 1
    if may_be_same and not ledger.is_known("target_vocab") and _shares_table(source):
        ledger.witness("target_vocab", "source", Ground("weights", "the table that both share"))
    if may_be_same and source.head == "generate":
        value = ledger.decide("target_vocab", _QUESTION, str)
    else:
        value = ledger.known("target_vocab", str, "none")
    return None if value == "none" else os.path.expanduser(value)
