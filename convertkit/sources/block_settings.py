"""Settles the settings of a checkpoint's block, by the grounds in its card's `unsaved` section.

A value comes from the weights, else the user, else a file, else the zoo model with the same sizes
or the only value that the scripts can give. With none of those, it is a question.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from convertkit.errors import BadInput
from convertkit.sources.cards.unsaved import Asked, holds
from convertkit.sources.evidence import releases
from convertkit.sources.ledger import Ground, Ledger, Question
from convertkit.sources.model_settings import Settings, flattened, nested
from convertkit.sources.recognition import Match, read_settings

_WEIGHTS = Ground("weights", "the weights")
_USUAL_HEAD_SIZE = 64


def _divisors(size: int, usual: int) -> list[int]:
    """The numbers of heads that `size` allows: the usual one first, and a single head last."""
    found = [n for n in range(2, min(size, 4096) + 1) if size % n == 0] + [1]
    return sorted(found, key=lambda n: (n != usual, n == 1 or n * _USUAL_HEAD_SIZE != size))


@dataclass(frozen=True)
class _Zoo:
    """The zoo model that a checkpoint resembles, or that it was said to be."""

    values: Settings  # all its settings, with dotted keys; the card's own if there is none
    ground: Ground | None
    is_named: bool
    has_sizes: bool

    @classmethod
    def of(cls, match: Match, named: tuple[str, Ground] | None) -> _Zoo:
        card, alike = match.card, match.zoo_models()
        ground: Ground | None = None
        if named and (named[0] in alike or not alike):
            name, ground = named
        elif alike:
            name, named = alike[0], None
            ground = Ground("only value", f"the zoo's {name}, which has the same sizes")
        changes = card.variants[name].config if ground else {}
        return cls(flattened(card.settings(card.name, changes)), ground, bool(named), bool(alike))

    def settles(self, rule: Asked) -> bool:
        return {
            "size-or-name": self.has_sizes or self.is_named,
            "size": self.has_sizes,
            "size-and-name": self.has_sizes and self.is_named,
            "none": False,
        }[rule.zoo]


def _asked(name: str, rule: Asked, zoo: _Zoo, sizes: Settings, ledger: Ledger) -> Any:
    if zoo.ground and zoo.settles(rule):
        ledger.witness(name, zoo.values[name], zoo.ground)
    choices = rule.choices
    if rule.divides:
        choices = _divisors((zoo.values | sizes)[rule.divides], zoo.values[name])
    return ledger.decide(name, Question(choices, rule.meaning), Any)


def _release(match: Match, rule: Asked, heads: int | None, zoo: _Zoo, ledger: Ledger) -> Any:
    """The release of 0.x that trained the checkpoint. `heads` is None while that is open."""
    arrays, card = match.arrays(), match.card
    if match.is_prefixed:  # such a file may be in any order, but has the names of the classes
        shown, clue = match.releases, "the names of the parameters"
    else:
        shown, clue = releases.by_order(arrays), "the order of the parameters"
    possible = [x for x in shown if x in rule.choices] or rule.choices
    if len(possible) == 1:
        ledger.witness("release", possible[0], Ground("file", clue))
    elif releases.OLDEST not in possible and releases.read_alike(arrays, heads):
        return possible[0]
    elif releases.OLDEST not in possible and heads == zoo.values["num_heads"]:
        alike = [card.variants[name] for name in match.zoo_models()]
        if found := releases.by_key_biases(arrays, zoo.values["num_heads"], alike):
            detail = f"the key biases, which are still those of the zoo's {found[1]}"
            ledger.witness("release", found[0], Ground("weights", detail))
    return ledger.decide("release", Question(possible, rule.meaning), Any)


def settled(
    match: Match,
    head: str,
    given: Settings,
    where: object,
    named: tuple[str, Ground] | None,
    ledger: Ledger,
) -> Settings:
    """All the block's settings, with stand-ins for those that are open.

    `given` are the stated ones, which an error says are from `where`. `named` is the zoo model that
    the user or a file says the checkpoint is.
    """
    card, sizes, stated = match.card, match.sizes, flattened(given)
    for name, size in sizes.items():
        if stated.get(name) not in (None, size):
            raise BadInput(f"{where} sets {name}={stated[name]}, and the weights have {size}")
        ledger.record(name, size, _WEIGHTS)
    zoo, unsaved, facts = _Zoo.of(match, named), card.unsaved, sizes | {"head": head}
    values = stated | sizes
    for name, size in read_settings(unsaved.unless_stated, match.arrays()).items():
        ledger.witness(name, size, _WEIGHTS)
        values[name] = ledger.known(name)
    for name in {**unsaved.asked, **unsaved.only}:
        if name in values or not holds(unsaved.matters.get(name, {}), facts):
            continue
        rule = unsaved.asked.get(name)
        if rule and name == "release":
            heads = values["num_heads"] if ledger.is_known("num_heads") else None
            values[name] = _release(match, rule, heads, zoo, ledger)
        elif rule and holds(rule.when, facts):
            values[name] = _asked(name, rule, zoo, sizes, ledger)
        elif name in unsaved.only and zoo.values[name] is not None:
            values[name] = zoo.values[name]
            ground = zoo.is_named and zoo.ground
            ledger.record(name, values[name], ground or Ground("only value", unsaved.only[name]))
    return card.settings(where, nested(values))
