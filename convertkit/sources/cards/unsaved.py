"""A card's `unsaved` section: the ground for each setting that a checkpoint does not hold."""

from __future__ import annotations

from typing import Any, Literal

import pydantic

from convertkit.sources.cards.checkpoint import Reading
from convertkit.sources.model_settings import Settings

# Values that the checkpoint's sizes, or `head`, must have. A value may name another size.
Conditions = Settings


class Asked(pydantic.BaseModel, extra="forbid"):
    """A setting that becomes a question, unless the user or a file gives it."""

    meaning: str
    choices: list[Any] = []  # the stock script's first; the user may state any other valid value
    divides: str | None = None  # the choices are the divisors of this size
    when: Conditions = {}  # otherwise another part of the section has the setting's ground
    # Which model of the zoo settles it:
    #   size-or-name   one with the checkpoint's sizes, or one that the user or a file names
    #   size           one with the checkpoint's sizes
    #   size-and-name  a named one with those sizes, because a script trains others like it
    #   none           none does
    zoo: Literal["size-or-name", "size", "size-and-name", "none"] = "size-or-name"


class Unsaved(pydantic.BaseModel, extra="forbid"):
    """How to settle the settings that `checkpoint.reads` does not read from the weights.

    Each of them is in at least one of the first five fields.
    """

    asked: dict[str, Asked] = {}
    only: dict[str, str] = {}  # why the scripts and the zoo can give no value but the card's
    shown: dict[str, str] = {}  # how the weights show it, so that no other value fits them
    elsewhere: dict[str, str] = {}  # why it is no part of what the trained block computes
    unless_stated: dict[str, Reading] = {}  # read from the weights, where nothing says otherwise
    matters: dict[str, Conditions] = {}  # for settings that only some checkpoints or heads use


def holds(conditions: Conditions, facts: Settings) -> bool:
    return all(
        facts.get(name) == (facts.get(value, value) if isinstance(value, str) else value)
        for name, value in conditions.items()
    )
