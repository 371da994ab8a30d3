"""Model cards: the YAML files in `models/`, which hold all that is known of a model family.

`card.py` documents a card's fields, and `reading.py` how one card extends another. Each other
module documents the section of its name.
"""

from __future__ import annotations

import functools

from convertkit.config.settings import shipped
from convertkit.sources.cards.card import Card, TextStyle, Variant
from convertkit.sources.cards.reading import read_cards

__all__ = ["Card", "TextStyle", "Variant", "cards", "find_card", "model_names"]


@functools.cache
def cards() -> list[Card]:
    """The catalog, in alphabetical order."""
    return read_cards(shipped("models"))


def model_names() -> list[str]:
    return [name for card in cards() for name in (card.name, *card.variants)]


def find_card(name: str) -> tuple[Card, Variant] | None:
    """Looks a model up by its card's name or by a zoo name, in any letter case."""
    wanted = name.strip().lower()
    for card in cards():
        if wanted == card.name:
            return card, card.default
        for zoo_name, variant in card.variants.items():
            if wanted == zoo_name.lower():
                return card, variant
    return None
