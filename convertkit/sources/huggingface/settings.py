"""Translates a config.json into a block's settings, by the rules in its card."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from convertkit.errors import BadInput
from convertkit.runtime.generation.stored import is_about_generation
from convertkit.sources.cards.huggingface import HuggingFace, Key
from convertkit.sources.hub_keys import Keys
from convertkit.sources.huggingface import scores
from convertkit.sources.huggingface.patterns import rewritten
from convertkit.sources.ledger import Ledger
from convertkit.sources.model_settings import Settings, nested

_READ_ELSEWHERE = ("model_type", "architectures", "tokenizer_class", *scores.KEYS)


def _saved_name(config: Keys, rules: HuggingFace, key: str) -> str | None:
    """The name under which the file or the user gives a key. Transformers lets an alias win."""
    aliases = [alias for alias, meant in rules.aliases.items() if meant == key]
    given = [name for name in (*aliases, key) if config.has(name)]
    return next(iter([name for name in given if config.ledger.is_known(name)] or given), None)


def _lookup(config: Keys, rules: HuggingFace, key: str, kind: Any = Any) -> Any:
    name = _saved_name(config, rules, key)
    if name is None and key not in rules.defaults:
        raise BadInput(f"{config.path} lacks the setting '{key}'. Give it with --set {key}=VALUE")
    return config.setting(name or key, rules.defaults.get(key), kind)


def _value(config: Keys, rules: HuggingFace, place: Key) -> Any:
    if place.otherwise:
        if place.key not in rules.defaults and not _saved_name(config, rules, place.key):
            return _value(config, rules, place.otherwise)
        config.pass_over(place.otherwise.key)
    if place.after:
        return _lookup(config, rules, place.key, int) - _lookup(config, rules, place.after, int) - 1
    value = saved = _lookup(config, rules, place.key)
    if place.rewrite:
        text = value if isinstance(value, str) else json.dumps(value)
        value = rewritten(place.rewrite, text) or text
    if isinstance(value, str) and value not in rules.synonyms:
        raise config.refusal(place.key, saved, rules.synonyms)
    return rules.synonyms[value] if isinstance(value, str) else value


def translate(
    values: Settings, rules: HuggingFace, path: Path, ledger: Ledger | None = None
) -> Settings:
    """The settings that the file gives. `--set` may name each by its key, or as the block does.

    A key that could change the computation in a way that the block does not follow is refused.
    """
    config = Keys(path, values, ledger or Ledger())
    found = {name: _value(config, rules, place) for name, place in rules.settings.items() if place}
    for name in found:
        if not config.is_read(name):  # a name that is also a key has the key's meaning
            found[name] = config.ledger.known(name, otherwise=found[name])
    config.pass_over(*_READ_ELSEWHERE, *filter(is_about_generation, values))
    config.refuse_others(rules.fixed, rules.no_effect)
    return nested(found)
