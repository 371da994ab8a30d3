"""Applies the user's `lower` and `strip_accents` to a tokenizer that came ready-made."""

from __future__ import annotations

from typing import Any

from tokenizers import Tokenizer, normalizers

from convertkit.errors import BadInput
from convertkit.sources.ledger import Ledger


def _steps(normalizer: Any) -> list[Any]:
    if isinstance(normalizer, normalizers.Sequence):
        return [step for n in range(len(normalizer)) for step in _steps(normalizer[n])]
    return [] if normalizer is None else [normalizer]


def _stated(ledger: Ledger, wanted: str) -> bool | None:
    """The user's value of a setting. No other evidence may override a tokenizer's own file."""
    return ledger.known(wanted, bool) if ledger.stated(lambda name, _: name == wanted) else None


def apply_stated(tokenizer: Tokenizer, ledger: Ledger) -> Tokenizer:
    """Changes the tokenizer's steps for case and accents, where the user has set them."""
    lower, strips = _stated(ledger, "lower"), _stated(ledger, "strip_accents")
    if lower is None and strips is None:
        return tokenizer
    steps = _steps(tokenizer.normalizer)
    if lower is False:
        steps = [x for x in steps if not isinstance(x, normalizers.Lowercase)]
    if strips is False and any(isinstance(x, normalizers.StripAccents) for x in steps):
        raise BadInput("strip_accents=false: this tokenizer's own file strips them, so change that")
    if berts := [x for x in steps if isinstance(x, normalizers.BertNormalizer)]:
        for step in berts:
            step.lowercase = step.lowercase if lower is None else lower
            step.strip_accents = step.strip_accents if strips is None else strips
    else:
        if strips:
            steps = [normalizers.NFD(), normalizers.StripAccents(), *steps]
        if lower:
            steps = [normalizers.Lowercase(), *steps]
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer
