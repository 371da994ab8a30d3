"""Settles the options with which a GluonNLP checkpoint generates: its token ids, and its search."""

from __future__ import annotations

from typing import Annotated

import pydantic

from convertkit.sources.ledger import Ground, Question
from convertkit.sources.source import Source

_FIRST_IDS = range(4)  # where vocabularies keep their special tokens


def settle_generation(source: Source) -> None:
    """Notes each option in the ledger, where lowering finds it."""
    assert source.card, "only a catalog model has the generate head"
    rules, ledger = source.card.generation, source.ledger
    size = [int(role.bound) for role in source.main.roles.values() if role.kind == "ids"][-1]
    special = source.text.output_special
    token_id = Annotated[int, pydantic.Field(ge=0, lt=size)]
    for name, token in rules.special.items():
        usual = rules.defaults.get(name, size)
        if token in special:
            ledger.witness(name, special[token], Ground("file", "the vocabulary"))
        elif size in rules.zoo_vocabularies:
            ledger.witness(name, usual, Ground("only value", "the zoo's vocabulary of this size"))
        if usual >= size:
            ledger.known(name, token_id)
            continue
        choices = [usual, *(n for n in _FIRST_IDS if n != usual and n < size)]
        meaning = f"The id of the {token} token in the output's vocabulary, which would show it."
        ledger.decide(name, Question(choices, meaning), token_id)
    for name, usual in rules.defaults.items():
        if name not in rules.special:
            ledger.known(name, Annotated[type(usual), pydantic.Field(ge=0)])
