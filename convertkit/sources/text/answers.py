"""Settles how a bundle turns its model's outputs into answers."""

from __future__ import annotations

from convertkit.sources.source import Source


def settle_answers(source: Source) -> None:
    """Adds to `source.text` what shapes the answers, once the source has its tokenizer."""
