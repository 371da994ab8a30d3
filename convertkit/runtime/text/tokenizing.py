"""Between text and token ids, with the tokenizers in the bundle."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..errors import BadInput, Unavailable
from ..format.manifest import TARGET_TOKENIZER, TOKENIZER, batch_names, read_checked
from ..format.schema import Input, Manifest, Size

Prompt: TypeAlias = "str | Sequence[int]"

# The setting of a model with two inputs of ids: the inputs that take the pair, between commas.
PAIR_INPUTS = "pair_inputs"

_PLAIN: dict[str, Any] = {
    "single": [{"seq": "A"}],
    "pair": [{"seq": "A"}, {"seq": "B", "type_id": 1}],
}
# What loses its spaces under Transformers' `clean_up_tokenization_spaces`, in its order.
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


@dataclass(frozen=True)
class Encoded:
    """A text, or a pair of texts, with its special tokens."""

    ids: list[int]
    types: list[int]
    first: range  # where the text's own tokens are
    second: range  # and those of its pair
    truncated: bool = False  # some of the text was cut off
    apart: Encoded | None = None  # the pair, for a model that has inputs of its own for it


@dataclass(frozen=True)
class _Loaded:
    tokenizer: Any
    templates: dict[str, list[dict[str, Any]]]
    continuation: str | None  # WordPiece's prefix
    byte_level: bool


def _parsed(content: bytes) -> _Loaded:
    try:
        import tokenizers
    except ImportError:
        raise Unavailable(
            "text needs the tokenizers package: pip install 'tokenizers>=1'"
        ) from None
    tokenizer: Any = tokenizers.Tokenizer.from_str(content.decode())
    tokenizer.padding = tokenizer.truncation = None
    # The templates can be read only from JSON, which is quick to write without the vocabulary.
    bare = tokenizers.Tokenizer(tokenizers.models.WordLevel({"": 0}, ""))
    bare.post_processor = tokenizer.post_processor
    stored = json.loads(bare.to_str())["post_processor"] or {}
    pieces = isinstance(tokenizer.model, tokenizers.models.WordPiece)
    return _Loaded(
        tokenizer.compile(),
        {kind: stored.get(kind) or plain for kind, plain in _PLAIN.items()},
        tokenizer.model.continuing_subword_prefix if pieces else None,
        isinstance(tokenizer.decoder, tokenizers.decoders.ByteLevel),
    )


class Text:
    """A bundle's tokenizers, and its settings for reading texts."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.settings = manifest["text"]
        # Read now, since the folder may be replaced. Parsing is slow, and waits for the first text.
        self._files: dict[str, bytes | _Loaded] = {
            name: read_checked(folder, manifest, name)
            for name in (TOKENIZER, TARGET_TOKENIZER)
            if name in manifest["checksums"]
        }

    def loaded(self, name: str = TOKENIZER) -> _Loaded:
        if name not in self.manifest["checksums"]:
            why = self.settings.get("missing", "Convert the model with --vocab or --tokenizer.")
            raise BadInput(f"{self.folder} has no tokenizer, so it takes ids and not text. {why}")
        file = self._files[name]
        if isinstance(file, bytes):
            file = self._files[name] = _parsed(file)
        return file

    @property
    def tokenizer(self) -> Any:
        return self.loaded().tokenizer

    @functools.cached_property
    def pair_inputs(self) -> list[str]:
        """The inputs that take the pair, its ids first. Empty if a pair is joined to its text."""
        settings = self.manifest["source"]["settings"]
        return next(
            (str(x["value"]).split(",") for x in settings if x["setting"] == PAIR_INPUTS), []
        )

    @functools.cached_property
    def pair_ids_input(self) -> Input | None:
        if not (names := self.pair_inputs):
            return None
        return next((spec for spec in self.manifest["inputs"] if spec["name"] == names[0]), None)

    @functools.cached_property
    def ids_input(self) -> Input:
        for spec in self.manifest["inputs"]:
            if spec.get("role") == "ids" and spec is not self.pair_ids_input:
                return spec
        raise BadInput(f"{self.folder} takes no token ids, so it cannot read text")

    @property
    def vocabulary(self) -> int:
        """How many token ids the model's input takes."""
        return int(self.ids_input["bound"])

    @property
    def _keeps_end(self) -> bool:
        """A decoder-only model continues its prompt, so truncation drops the prompt's start."""
        return "generation" in self.manifest and self.manifest["generation"]["decoder_only"]

    def time_axis(self, shape: Sequence[Size]) -> int:
        """Which of a shape's first two axes is the positions. The other is the batch."""
        return (
            0
            if self.manifest["source"].get("layout") == "TN"
            or shape[1] in batch_names(self.manifest)
            else 1
        )

    def bounds(self, size: Size) -> tuple[int, int]:
        lo, hi = (size, size) if isinstance(size, int) else self.manifest["dims"][size]
        return lo, hi

    @functools.cached_property
    def longest(self) -> int:
        """The most tokens that the model takes."""
        if "generation" in self.manifest:
            return self.manifest["generation"]["longest_prompt"]
        return self._longest_of(self.ids_input)

    def _longest_of(self, ids_input: Input) -> int:
        shape = ids_input["shape"]
        if len(shape) != 2:
            raise BadInput(
                f"{self.folder} does not take one id for each token, so it cannot read text"
            )
        most = self.bounds(shape[self.time_axis(shape)])[1]
        return int(min(most, self.settings.get("longest", most)))

    def pieces(self, text: str) -> list[int]:
        """The text's token ids, without special tokens. Some may exceed the model's vocabulary."""
        literal = self.settings.get("literal_specials", False)
        try:
            found = self.tokenizer.encode(
                text, add_special_tokens=False, encode_special_tokens=literal
            )
        except (TypeError, UnicodeError):
            raise BadInput("the text is not valid Unicode") from None
        except BadInput:
            raise
        except Exception as error:  # the library has no class of its own
            raise BadInput(f"the text cannot be tokenised: {error}") from None
        return list(found.ids)

    def checked_pieces(self, text: object) -> list[int]:
        if not isinstance(text, str):
            raise BadInput(f"a text must be a string, not {type(text).__name__}")
        if not text.strip():
            raise BadInput("the text is empty")
        return self.pieces(text)

    def _known(self, ids: list[int]) -> list[int]:
        size, unknown = self.vocabulary, self.settings.get("special", {}).get("unk")
        if max(ids, default=0) < size:
            return ids
        if unknown is None:
            piece = self.tokenizer.id_to_token(max(ids))
            raise BadInput(f"the piece '{piece}' is not in the model's vocabulary")
        return [x if x < size else unknown for x in ids]

    def joined(self, first: list[int], second: list[int] | None = None) -> Encoded:
        ids: list[int] = []
        types: list[int] = []
        places = {"A": range(0), "B": range(0)}
        for part in self.loaded().templates["single" if second is None else "pair"]:
            more = part["ids"] if "ids" in part else first if part["seq"] == "A" else second or []
            if "seq" in part:
                places[part["seq"]] = range(len(ids), len(ids) + len(more))
            ids += more
            types += [part.get("type_id", 0)] * len(more)
        return Encoded(self._known(ids), types, places["A"], places["B"])

    def room(self, paired: bool) -> int:
        """How many tokens the texts themselves may have."""
        return self.longest - len(self.joined([], [] if paired else None).ids)

    def _cut(self, first: list[int], second: list[int] | None, total: int) -> Encoded:
        """Drops the end of the longer text, or for a decoder-only model, the start."""
        room = max(total - len(self.joined([], None if second is None else []).ids), 0)
        if second is None:
            cut = self.joined(first[len(first) - room :] if self._keeps_end else first[:room])
        else:
            gets_odd_token = self.settings.get("odd_token_first") or len(first) > len(second)
            half = (room + 1) // 2 if gets_odd_token else room // 2
            kept = min(len(first), max(half, room - len(second)))
            cut = self.joined(first[:kept], second[: room - kept])
        return replace(cut, truncated=True)

    def _too_long(self, count: int, longest: int) -> BadInput:
        return BadInput(
            f"the text has {count:,} tokens, and the model takes {longest:,}. Shorten it, "
            "or pass --truncate."
        )

    def encoded(self, text: str, pair: str | None = None, truncate: bool = False) -> Encoded:
        """Tokenises a text or a pair, and adds the special tokens.

        It is cut where training cut. What is still too long for the model needs `truncate`.
        """
        if (pair_input := self.pair_ids_input) is None:
            return self._fitted(text, pair, truncate, self.longest)
        if pair is None:
            raise BadInput("the model reads two texts, so each text needs a pair")
        first = self._fitted(text, None, truncate, self.longest)
        second = self._fitted(pair, None, truncate, self._longest_of(pair_input))
        return replace(first, apart=second, truncated=first.truncated or second.truncated)

    def _fitted(self, text: str, pair: str | None, truncate: bool, longest: int) -> Encoded:
        first = self.checked_pieces(text)
        second = None if pair is None else self.checked_pieces(pair)
        whole = self.joined(first, second)
        if not whole.ids:
            raise BadInput("the text has no tokens")
        count = min(len(whole.ids), self.settings.get("max_len", len(whole.ids)))
        if count > longest and not (truncate or "pad_to" in self.settings):
            raise self._too_long(len(whole.ids), longest)
        count = min(count, longest)
        return whole if count == len(whole.ids) else self._cut(first, second, count)

    def ids(self, prompt: Prompt, truncate: bool = False) -> list[int]:
        if isinstance(prompt, str):
            return self.encoded(prompt, None, truncate).ids
        ids = _checked_ids(prompt, self.vocabulary)
        if len(ids) > self.longest and not truncate:
            raise self._too_long(len(ids), self.longest)
        return ids[-self.longest :] if self._keeps_end else ids[: self.longest]

    @property
    def output_tokenizer(self) -> Any:
        """The tokenizer that decodes results: a translation's target tokenizer, if it has one."""
        if self.settings.get("needs_target") and TARGET_TOKENIZER not in self.manifest["checksums"]:
            raise BadInput(f"{self.folder} gives ids and not text. Convert it with --target-vocab.")
        own = TARGET_TOKENIZER in self.manifest["checksums"]
        return self.loaded(TARGET_TOKENIZER if own else TOKENIZER).tokenizer

    def decode(self, ids: Sequence[int]) -> str:
        text = str(self.output_tokenizer.decode(list(ids), skip_special_tokens=True))
        if self.settings.get("clean_up_spaces"):
            for spaced in _SPACED:
                text = text.replace(spaced, spaced.strip())
        return text


def _checked_ids(prompt: Any, vocabulary: int) -> list[int]:
    is_list = isinstance(prompt, list | tuple) or (isinstance(prompt, np.ndarray) and prompt.ndim)
    if not is_list or not all(isinstance(x, int | np.integer) for x in prompt):
        raise BadInput("a prompt must be text, or a list of token ids")
    if len(prompt) == 0:
        raise BadInput("the prompt is empty")
    if outside := [x for x in prompt if not 0 <= x < vocabulary]:
        raise BadInput(f"the token id {outside[0]} is outside the vocabulary of {vocabulary:,}")
    return [int(x) for x in prompt]
