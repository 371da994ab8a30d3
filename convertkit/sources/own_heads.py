"""An owner's own class: a known body under any prefix, and a head of dense layers under any name.

The weights show the head's layers. They show neither how the states are pooled nor what lies
between the layers, so those two are settings.
"""

from __future__ import annotations

import fnmatch
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from convertkit.errors import BadInput
from convertkit.graph.params import Arrays
from convertkit.graph.specs import natural_order
from convertkit.sources.cards import Card, cards
from convertkit.sources.ledger import Ledger, Question
from convertkit.sources.model_settings import Settings
from convertkit.sources.recognition import Match

_NAME = "dense_head"  # of the layers in the Gluon definitions, and of their setting
_DEEPEST_PREFIX = 4
_MOST_LAYERS = 6
_POOLING = (
    "How the classifier turns a text's states into one vector: through BERT's pooler, from the "
    "first token, or as their mean or maximum. For a head on every token, give --head tag."
)
_ORDER = (
    "The order in which the head's layers run. The names of collect_params().save show only the "
    "order in which they were made, which is the first choice."
)


def _prefixes(names: Iterable[str]) -> list[str]:
    """Every leading part of a dotted name, shortest first."""
    parts = {tuple(name.split(".")[:-1]) for name in names}
    found = {x[:n] for x in parts for n in range(1, min(len(x), _DEEPEST_PREFIX) + 1)}
    return [".".join(x) + "." for x in sorted(found, key=lambda x: (len(x), x))]


def _rewrapped(saved: Arrays, prefix: str, wrapper: str) -> Arrays:
    """The names as the scripts' classes have them: the body under `wrapper`, the rest beside it."""
    parents = _prefixes([prefix + "x"])[::-1]

    def renamed(name: str) -> str:
        parent = next(filter(name.startswith, parents), "")
        return (wrapper if parent == prefix else "") + name.removeprefix(parent)

    arrays = {renamed(name): array for name, array in saved.items()}
    return arrays if len(arrays) == len(saved) else saved


def with_known_prefix(saved: Arrays, among: Sequence[Card] = ()) -> Arrays:
    """The checkpoint, renamed so that a card recognises its body.

    It is unchanged if a card does so already, or if no renaming helps.
    """
    known = [card for card in among or cards() if card.checkpoint]
    if any(Match.of(card, saved).fits for card in known):
        return saved
    for prefix in _prefixes(saved):
        inner = [name.removeprefix(prefix) for name in saved if name.startswith(prefix)]
        for card in known:
            rules = card.checkpoint
            if rules and rules.wrappers and all(fnmatch.filter(inner, x) for x in rules.has):
                renamed = _rewrapped(saved, prefix, rules.wrappers[0])
                if Match.of(card, renamed).fits:
                    return renamed
    return saved


def _head_names(match: Match) -> list[str]:
    """The saved names that lie beside the body, and belong to none of the scripts' other heads."""
    heads, wrappers = match.rules.heads, tuple(match.rules.wrappers)

    def attributes(globs: Iterable[str]) -> set[str]:
        """The outermost attributes under which these globs match."""
        found = (x for x in match.saved if any(fnmatch.fnmatch(match.names[x], y) for y in globs))
        return {name.partition(".")[0] for name in found if not name.startswith(wrappers)}

    stock = attributes(heads.get("classify", []))
    others = attributes([x for head, globs in heads.items() if head != "classify" for x in globs])
    beside = [name for name in match.saved if not name.startswith(wrappers)]
    is_wrapped = all(
        not fnmatch.filter(map(match.names.__getitem__, beside), x) for x in match.rules.has
    )
    if not is_wrapped:
        return [name for name in beside if name.partition(".")[0] in stock]
    if others and not stock:
        return []
    return [name for name in beside if name.partition(".")[0] not in others]


def _orders(layers: Sequence[str], saved: Arrays, units: int) -> Iterator[Sequence[str]]:
    """Each order in which the layers' sizes fit together."""
    for order in itertools.permutations(layers):
        shapes = [saved[f"{layer}.weight"].shape for layer in order]
        if [units, *(x[0] for x in shapes[:-1])] == [x[1] for x in shapes]:
            yield order


def _keeps_numbering(order: Sequence[str]) -> bool:
    """Whether layers whose names differ only in a number come in the order of those numbers."""
    stems = [re.sub(r"\d+", "N", layer) for layer in order]
    numbered = ([x for x, y in zip(order, stems, strict=True) if y == stem] for stem in stems)
    return all(x == sorted(x, key=natural_order) for x in numbered)


def _layers(names: Sequence[str], match: Match, units: int, ledger: Ledger) -> Sequence[str]:
    """The head's dense layers, in the order in which they run."""
    saved = match.saved
    weights = [x for x in names if x.endswith(".weight") and saved[x].ndim == 2]
    layers = sorted((name.removesuffix(".weight") for name in weights), key=natural_order)
    if strange := [x for x in names if x not in weights and x.removesuffix(".bias") not in layers]:
        raise BadInput(f"its head has more than dense layers: {', '.join(strange[:6])}")
    orders = list(_orders(layers, saved, units)) if len(layers) <= _MOST_LAYERS else []
    if not match.is_prefixed:
        orders = list(filter(_keeps_numbering, orders))
    elif len(orders) > 1:
        question = Question([",".join(order) for order in orders], _ORDER)
        orders = [ledger.decide("head_order", question).split(",")]
    if len(orders) != 1:
        problem = "do not show their order" if orders else f"make no chain from {units} units"
        raise BadInput(f"the layers of its head {problem}: {', '.join(layers[:_MOST_LAYERS])}")
    return orders[0]


@dataclass(frozen=True)
class DenseHead:
    body: Match  # the checkpoint without the head
    arrays: Arrays  # the head's, under the definitions' names
    shapes: list[list[int]]  # of each layer's weight

    def settings(self, head: str, ledger: Ledger) -> Settings:
        """The block's settings for this head. Only classify and tag use its layers."""
        if head not in ("classify", "tag"):
            return {}
        pooling, activation = None, "none"
        has_pooler = self.body.has_pooler
        if head == "classify":
            choices = ["first", "mean", "max"]
            if has_pooler:
                choices.insert(0, "pooler")
            pooling = ledger.decide("pooling", Question(choices, _POOLING))
        if len(self.shapes) > 1:
            # The scripts put a tanh layer of their own on a body that has no pooler.
            choices = ["relu", "tanh"] if has_pooler else ["tanh", "relu"]
            meaning = f"The activation between the {len(self.shapes)} dense layers of the head."
            question = Question([*choices, "gelu", "none"], meaning)
            activation = ledger.decide("head_activation", question)
        layers = [
            {"shape": shape, "bias": f"{_NAME}.{n}.bias" in self.arrays}
            for n, shape in enumerate(self.shapes)
        ]
        return {_NAME: {"pooling": pooling, "activation": activation, "layers": layers}}


def dense_head(match: Match, ledger: Ledger) -> DenseHead | None:
    """The checkpoint's head, if its family takes one of dense layers and it has one."""
    if not match.rules.dense_heads or match.head in match.rules.joint_heads:
        return None
    if not (names := _head_names(match)):
        return None
    saved, body = match.saved, match.without(names)
    layers = _layers(names, match, body.sizes["units"], ledger)
    arrays = {
        f"{_NAME}.{n}.{part}": saved[f"{layer}.{part}"]
        for n, layer in enumerate(layers)
        for part in ("weight", "bias")
        if f"{layer}.{part}" in saved
    }
    return DenseHead(body, arrays, [list(saved[f"{x}.weight"].shape) for x in layers])
