"""Between text and token ids, with the tokenizer in the bundle."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .errors import BadInput, Unavailable
from .manifest import TOKENIZER, Manifest, damage

Prompt: TypeAlias = "str | Sequence[int]"


class Text:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self.manifest = manifest

    @functools.cached_property
    def tokenizer(self) -> Any:
        if TOKENIZER not in self._manifest["checksums"]:
            raise BadInput(f"{self._folder} has no tokenizer, so it takes token ids and not text")
        if problems := damage(self._folder, self._manifest, [TOKENIZER]):
            raise BadInput(f"the bundle is damaged: {problems[0]}")
        try:
            import tokenizers
        except ImportError:
            raise Unavailable(
                "text needs the tokenizers package: pip install 'tokenizers>=1'"
            ) from None
        tokenizer = tokenizers.Tokenizer.from_file(str(self._folder / TOKENIZER))
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()

    def ids(self, prompt: Prompt, truncate: bool = False) -> list[int]:
        """Cutting keeps the start and the last special token; decoder-only models keep the end."""
        generation = self._manifest.get("generation", {})
        spec = next(x for x in self._manifest["inputs"] if x.get("role") == "ids")
        most = generation.get("longest_prompt") or min(
            size if isinstance(size, int) else self._manifest["dims"][size][1]
            for size in spec["shape"]
            if size != "batch"
        )
        ids, closing = (
            self._encoded(prompt)
            if isinstance(prompt, str)
            else (_checked_ids(prompt, spec["bound"]), 0)
        )
        if len(ids) <= most:
            return ids
        if not truncate:
            raise BadInput(
                f"the text has {len(ids):,} tokens, and the model takes {most:,}. Shorten it, "
                "or pass --truncate."
            )
        if generation.get("decoder_only"):
            return ids[-most:]
        return ids[: most - closing] + ids[len(ids) - closing :]

    def _encoded(self, text: str) -> tuple[list[int], int]:
        if not text.strip():
            raise BadInput("the text is empty")
        try:
            ids = list(self.tokenizer.encode(text).ids)
        except (TypeError, UnicodeError):
            raise BadInput("the text is not valid Unicode") from None
        added = list(self.tokenizer.encode("").ids)
        return ids, int(added[-1:] == ids[-1:])

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=True))


def _checked_ids(prompt: Any, vocabulary: int) -> list[int]:
    if not isinstance(prompt, list | tuple | np.ndarray) or not all(
        isinstance(x, int | np.integer) for x in prompt
    ):
        raise BadInput("a prompt must be text, or a list of token ids")
    if len(prompt) == 0:
        raise BadInput("the prompt is empty")
    if outside := [x for x in prompt if not 0 <= x < vocabulary]:
        raise BadInput(f"the token id {outside[0]} is outside the vocabulary of {vocabulary:,}")
    return [int(x) for x in prompt]
