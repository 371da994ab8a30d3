"""Reads a folder of cards, and resolves `extends`.

A section of a card may start from the same section of another file, and list only its changes:

    huggingface:
      extends: roberta          # models/roberta.yml; or shared/encoder, for a common part
      model_type: xlm-roberta

Mappings are merged key by key, with new keys last. Lists and single values are replaced.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

from convertkit.config.settings import read_yaml, validated
from convertkit.errors import BadInput, nearest
from convertkit.sources.cards.card import Card
from convertkit.sources.model_settings import Settings, merged


class _Files:
    """The YAML files of a folder, by their paths within it, without the suffix."""

    def __init__(self, folder: Path) -> None:
        self.paths = {
            path.relative_to(folder).with_suffix("").as_posix(): path
            for path in folder.rglob("*.yml")
        }
        self.read: Callable[[Path], Settings] = functools.cache(read_yaml)

    def section(self, name: str, key: str, heirs: tuple[str, ...] = ()) -> Settings:
        """One section of a file, merged over the one that it extends."""
        path = self.paths[name]
        own = dict(self.read(path)[key])
        if "extends" not in own:
            return own
        base, chain = str(own.pop("extends")), (*heirs, name)
        if base not in self.paths:
            hint = nearest(base, self.paths)
            raise BadInput(f"{path}: {key} extends '{base}', which does not exist.{hint}")
        if base in chain:
            raise BadInput(f"{path}: {key} extends itself: {' -> '.join([*chain, base])}")
        if not isinstance(self.read(self.paths[base]).get(key), dict):
            raise BadInput(f"{path}: {key} extends '{base}', which has no such section")
        return merged(self.section(base, key, chain), own)

    def card(self, name: str) -> Card:
        path = self.paths[name]
        document = {
            key: self.section(name, key) if isinstance(value, dict) else value
            for key, value in self.read(path).items()
        }
        return validated(Card, {"name": name, **document}, path)


def _check_model_types(cards: list[Card], folder: Path) -> None:
    """A card that forgets its `model_type` inherits one, and would take over that family."""
    owners: dict[str, str] = {}
    for card in cards:
        if card.huggingface is None:
            continue
        model_type = card.huggingface.model_type
        if (owner := owners.setdefault(model_type, card.name)) != card.name:
            raise BadInput(
                f"{folder}: the cards {owner} and {card.name} both have the model_type "
                f"'{model_type}'. Give each its own, under `huggingface`."
            )


def read_cards(folder: Path) -> list[Card]:
    """Each file directly in the folder is a card. Its subfolders hold parts to extend."""
    files = _Files(folder)
    cards = [files.card(name) for name in sorted(path.stem for path in folder.glob("*.yml"))]
    _check_model_types(cards, folder)
    return cards
