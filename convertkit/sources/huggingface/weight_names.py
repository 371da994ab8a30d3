"""Selects a Hugging Face model's weights and gives them the block's names, by its card's rules."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from convertkit.errors import BadInput
from convertkit.graph.params import Arrays
from convertkit.sources.cards.huggingface import Poolers, UntrainedCopy, Weights
from convertkit.sources.huggingface.patterns import matches, rewritten

_NORM_PARAMETERS = {"weight": "gamma", "bias": "beta"}


def _unused_pooler(theirs: Arrays, poolers: Poolers | None, head: str) -> str | None:
    """Where the file has two poolers, the prefix of the one that this head does not use."""
    if poolers is None or f"{poolers.classifier}.weight" not in theirs:
        return None
    if not any(f"{poolers.backbone}." in name for name in theirs):
        return None
    module = poolers.backbone if head == "classify" else poolers.classifier.partition(".")[0]
    return f"{module}."


def _is_untrained_copy(
    name: str, value: np.ndarray, theirs: Arrays, rule: UntrainedCopy | None
) -> bool:
    if rule is None or not rule.name.fullmatch(name) or value.any():
        return False
    return sum(bool(rule.copies.fullmatch(other)) for other in theirs) > 1


def _selected(
    theirs: Arrays, rules: Weights, head: str, where: Path
) -> Iterator[tuple[str, np.ndarray]]:
    """The weights that the block can use, by their names without the backbone's prefix."""
    unused_pooler = _unused_pooler(theirs, rules.poolers, head)
    for saved, value in theirs.items():
        name = re.sub(rf"^(?:{rules.prefix.pattern})\.", "", saved) if rules.prefix else saved
        if unsupported := rules.unsupported.get(name):
            if head in unsupported.heads and value.any():
                raise BadInput(f"{where}: {name} is not zero, and {unsupported.reason}")
            continue
        if unused_pooler and name.startswith(unused_pooler):
            continue
        if _is_untrained_copy(name, value, theirs, rules.untrained_copy):
            continue
        if not matches(rules.ignore, name):
            yield name, value


def _layer_name(theirs: str, rules: Weights) -> str:
    if ours := rewritten(rules.names, theirs):
        return ours
    if layers := rules.layers:
        split = re.fullmatch(rf"(?:{layers.theirs.pattern})\.(?P<rest>.+)", theirs)
        if split and (rest := rewritten(layers.names, split["rest"])):
            return f"{split.expand(layers.ours)}.{rest}"
    return theirs


def _weight_name(theirs: str, rules: Weights) -> str:
    layer, _, parameter = theirs.rpartition(".")
    layer = _layer_name(layer, rules)
    if matches(rules.norms, layer):
        parameter = _NORM_PARAMETERS.get(parameter, parameter)
    return f"{layer}.{parameter}" if layer else parameter


def renamed(theirs: Arrays, rules: Weights, head: str, where: Path) -> Arrays:
    """The weights under the block's names.

    A name that no rule knows is kept, so that loading the block reports it as unexpected.
    """
    ours: Arrays = {}
    for name, value in _selected(theirs, rules, head, where):
        first = ours.setdefault(_weight_name(name, rules), value)
        if first is not value and not np.array_equal(first, value):
            raise BadInput(f"{where}: {name} differs from the weight that it should be tied to")
    return ours
