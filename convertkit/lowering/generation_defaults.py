"""The options that a bundle generates with when it is given none."""

from __future__ import annotations

from typing import Any

from convertkit.sources.source import Source


def generation_defaults(source: Source, vocabulary: int, decoder_only: bool) -> dict[str, Any]:
    """The default options: the stored generation config's, over the card's.

    With no such config, the ledger comes first, then the vocabulary's special tokens.
    """
    assert source.card, "only a catalog model has the generate head"
    rules, text = source.card.generation, source.text
    defaults: dict[str, Any] = {
        name: value
        for name, value in rules.defaults.items()
        if not (name.endswith("token_id") and value >= vocabulary)
    }
    if text.generation is not None:
        stored = dict(text.generation)
        if (start := stored.pop("bos_token_id", None)) is not None and not decoder_only:
            stored.setdefault("decoder_start_token_id", start)
        return defaults | stored
    special = text.output_special
    defaults |= {name: special[token] for name, token in rules.special.items() if token in special}
    settled = {entry["setting"]: entry["value"] for entry in source.ledger.entries()}
    options = [*rules.defaults, *rules.special]
    return defaults | {name: settled[name] for name in options if name in settled}
