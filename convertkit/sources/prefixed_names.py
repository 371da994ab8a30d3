"""Reads checkpoints that `collect_params().save` wrote, under Gluon 1's prefixed names.

    bertencoder9_transformer0_proj_weight  ->  bert.encoder.transformer_cells.0.proj.weight

A prefix is a class's name and a count of its instances, or whatever the owner chose. So a card
names one parameter of each block, and the text before that name is the block's prefix.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from convertkit.graph.params import Arrays
from convertkit.sources.cards import Card, cards
from convertkit.sources.cards.checkpoint import PrefixedNames
from convertkit.sources.recognition import Match, likeliest_first

ADVICE = (
    "  It has Gluon 1's prefixed names, as `collect_params().save` writes them. Load it into its\n"
    "  network with `net.collect_params().load`, then convert what `net.save_parameters` or\n"
    "  `net.export` writes."
)
_PARAMETER = re.compile(r"(.+)_(weight|bias|gamma|beta)")


def are_prefixed(names: Collection[str]) -> bool:
    """Whether these look like prefixed names. Those of `save_parameters` have dots."""
    return any(map(_PARAMETER.fullmatch, names)) and not any("." in name for name in names)


def _replaced(name: str, rules: Mapping[str, str]) -> str | None:
    for pattern, replacement in rules.items():
        if found := re.fullmatch(pattern, name):
            return found.expand(replacement)
    return None


def _structural(saved: Arrays, rules: PrefixedNames) -> Arrays | None:
    """The arrays under the names of `save_parameters`. None unless each block is there once."""
    names: dict[str, str] = {}
    for anchor, renaming in rules.blocks.items():
        prefixes = [name.removesuffix(anchor) for name in saved if name.endswith(anchor)]
        if len(prefixes) != 1:
            return None
        for name in (name for name in saved if name.startswith(prefixes[0])):
            if inner := _replaced(name.removeprefix(prefixes[0]), renaming):
                names[name] = rules.body + inner
    for name in saved.keys() - names.keys():
        names[name] = _replaced(name, rules.heads) or _PARAMETER.sub(r"\1.\2", name)
    arrays = {names[name]: array for name, array in saved.items()}
    return arrays if len(arrays) == len(saved) else None


def _match(card: Card, saved: Arrays) -> Match | None:
    rules = card.checkpoint and card.checkpoint.prefixed
    if not rules or any(fnmatch.filter(saved, glob) for glob in rules.lacks):
        return None
    if (arrays := _structural(saved, rules)) is None:
        return None
    shown = [
        x for glob, found in rules.releases.items() if fnmatch.filter(saved, glob) for x in found
    ]
    return replace(Match.of(card, arrays), is_prefixed=True, releases=shown)


def candidates(saved: Arrays, among: Sequence[Card] = ()) -> list[Match]:
    """The families that fit once the names are translated, likeliest first."""
    matches = (_match(card, saved) for card in among or cards()) if are_prefixed(saved) else ()
    return likeliest_first(match for match in matches if match and match.fits)
