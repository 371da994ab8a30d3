"""Translates a config.json into a block's settings, by the rules in its card."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from convertkit.errors import BadInput
from convertkit.sources.cards.huggingface import HuggingFace, Key
from convertkit.sources.huggingface.patterns import rewritten
from convertkit.sources.model_settings import Settings, nested


def _value(config: Settings, place: Key) -> Any:
    if place.key not in config and place.otherwise:
        return _value(config, place.otherwise)
    value = config[place.key]
    if place.after:
        value = value - config[place.after] - 1
    if not place.rewrite:
        return value
    text = value if isinstance(value, str) else json.dumps(value)
    return rewritten(place.rewrite, text) or text


def translate(config: Settings, rules: HuggingFace, path: Path) -> Settings:
    """Refuses a config that would change the computation in a way that the block cannot follow."""
    for key, value in rules.fixed.items():
        if config.get(key, value) != value:
            raise BadInput(f"{path}: {key}={config[key]} is not implemented; only {value} is")
    config = rules.defaults | config
    try:
        found = {name: _value(config, place) for name, place in rules.settings.items() if place}
    except (KeyError, TypeError) as error:
        raise BadInput(f"{path}: the setting {error} is missing or malformed") from None
    return nested(
        {name: rules.synonyms.get(x, x) if isinstance(x, str) else x for name, x in found.items()}
    )
