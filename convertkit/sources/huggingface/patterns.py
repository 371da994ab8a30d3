"""Applies the regular expressions of a card's `huggingface` section."""

from __future__ import annotations

from collections.abc import Iterable

from convertkit.sources.cards.huggingface import Pattern, Rewrites


def matches(patterns: Iterable[Pattern], text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in patterns)


def rewritten(rules: Rewrites, text: str) -> str | None:
    """The replacement of the first pattern that matches all of `text`, or None if none does."""
    for pattern, replacement in rules.items():
        if match := pattern.fullmatch(text):
            return match.expand(replacement)
    return None
