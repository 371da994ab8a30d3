"""From prompts to results: what `Model.generate` and `Model.stream` do."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import BadInput
from ..library import Library
from ..text.arguments import is_one_text, listed, text_and_pair
from ..text.tokenizing import Text
from .batching import Batch
from .sockeye import SockeyeBatch

# The end of a text from which the clean-up of spaces may yet take one, as " n'" becomes "n't".
_OPEN_ENDING = re.compile(r" [ n'vr]*\Z")


def _batch(reader: Text, prompts: Sequence[Any], truncate: bool, options: dict[str, Any]) -> Batch:
    if "generation" not in reader.manifest:
        raise BadInput(f"{reader.folder} cannot generate; convert the model with --head generate")
    if reader.manifest["generation"]["search"] == "sockeye":
        return SockeyeBatch(reader.manifest["generation"], reader, prompts, options, truncate)

    def spell(tokens: list[int]) -> str:
        return str(reader.output_tokenizer.decode(tokens, skip_special_tokens=False))

    ids = [reader.ids(x, truncate) for x in prompts]
    return Batch(reader.manifest["generation"], ids, options, spell)


def _prompt(given: Any) -> Any:
    text, pair = text_and_pair(given)
    if pair is not None:
        raise BadInput("the generate head takes no pair")
    return text


def generate(
    reader: Text, library: Library, text: Any, truncate: bool, options: dict[str, Any]
) -> Any:
    items = [] if is_one_text(text) else listed(text, "prompts")
    several = bool(items) and not isinstance(items[0], int | np.number)
    prompts = [_prompt(x) for x in items] if several else [items or _prompt(text)]
    batch = _batch(reader, prompts, truncate, options)
    for _ in batch.steps(library):
        pass
    results = []
    for prompt, found in zip(prompts, batch.results(), strict=True):
        own = [reader.decode(ids) if isinstance(prompt, str) else ids for ids in found]
        results.append(own if batch.returned > 1 else own[0])
    return results if several else results[0]


def _settled(reader: Text, ids: list[int]) -> str:
    """The start of a growing result's text, which no further token can change."""
    text = reader.decode(ids).rstrip("\ufffd")  # a character can span tokens
    if not reader.settings.get("clean_up_spaces"):
        return text
    spaced = reader.output_tokenizer.decode(ids, skip_special_tokens=True).rstrip("\ufffd")
    if not (ending := _OPEN_ENDING.search(spaced)):
        return text
    # The clean-up removes only spaces, so the ending's other characters show where it starts.
    for _ in ending[0].replace(" ", ""):
        text = text.rstrip(" ")[:-1]
    return text.rstrip(" ")


def stream(
    reader: Text, library: Library, text: str, truncate: bool, options: dict[str, Any]
) -> Iterator[str]:
    batch = _batch(reader, [_prompt(text)], truncate, options)
    if batch.returned > 1:
        raise BadInput("a stream has one result; pass num_return_sequences=1, or use generate")
    shown = whole = ""
    for _ in batch.steps(library):
        ids = batch.results()[0][0]
        whole, settled = reader.decode(ids), _settled(reader, ids)
        if settled.startswith(shown) and settled != shown:
            yield settled[len(shown) :]
            shown = settled
    if whole[len(shown) :]:
        yield whole[len(shown) :]
