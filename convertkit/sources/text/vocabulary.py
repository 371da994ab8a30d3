"""Vocabularies: GluonNLP's JSON of every release, a plain JSON of ids, and vocab.txt."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from convertkit.errors import BadInput
from convertkit.graph import limits

# Where a file does not name its special tokens, these spellings do.
_USUAL = {
    "unk": ("[UNK]", "<unk>"),
    "pad": ("[PAD]", "<pad>"),
    "bos": ("<bos>", "<s>"),
    "eos": ("<eos>", "</s>", "<|endoftext|>"),
    "cls": ("[CLS]", "<cls>"),
    "sep": ("[SEP]", "<sep>"),
    "mask": ("[MASK]", "<mask>"),
}
_OLD_NAMES = {"unknown": "unk", "padding": "pad"}
_ZOO_ORDER = ("[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]")


@dataclass(frozen=True)
class Vocabulary:
    ids: dict[str, int]
    size: int
    special: dict[str, str]  # tokens by their roles: unk, pad, bos, eos, cls, sep and mask
    is_plain_list: bool = False  # a vocab.txt, which does not say whose order it has

    @classmethod
    def of(cls, ids: dict[str, int], named: dict[str, Any] | None = None) -> Vocabulary:
        usual = {
            role: token for role, tokens in _USUAL.items() for token in tokens[::-1] if token in ids
        }
        special = usual | {role: token for role, token in (named or {}).items() if token in ids}
        return cls(ids, max(ids.values(), default=-1) + 1, special)

    @property
    def special_ids(self) -> dict[str, int]:
        return {role: self.ids[token] for role, token in self.special.items()}

    @property
    def words(self) -> list[str]:
        special = set(self.special.values())
        return [token for token in self.ids if token not in special]

    @property
    def is_lower_case(self) -> bool:
        """Whether no word has a capital. Reserved tokens in brackets do not count."""
        return not any("A" <= x <= "Z" for word in self.words if word[:1] not in "[<" for x in word)

    @property
    def subword_mark(self) -> str | None:
        """The marker, such as @@, that shows the tokens to be subwords; None if there is none."""
        for word in self.words:
            for mark in ("@@", "</w>", "▁", "Ġ"):
                if word != mark and (word.startswith if len(mark) == 1 else word.endswith)(mark):
                    return mark
        return None

    def in_zoo_order(self) -> Vocabulary:
        """Swaps the special tokens into the first rows, as GluonNLP's BERT converter did."""
        ids = dict(self.ids)
        for row, token in enumerate(x for x in _ZOO_ORDER if x in ids):
            holder = next(other for other, number in ids.items() if number == row)
            ids[holder], ids[token] = ids[token], row
        return replace(self, ids=ids)


def read_text(path: Path) -> str:
    limits.check_file(path, limits.GRAPH_BYTES)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text") from None


def _roles(names: dict[str, Any]) -> dict[str, Any]:
    stems = {key.removesuffix("_token"): x for key, x in names.items() if key.endswith("_token")}
    return {_OLD_NAMES.get(stem, stem): x for stem, x in stems.items() if isinstance(x, str)}


def _from_json(document: dict[str, Any]) -> Vocabulary:
    if isinstance(document.get("all_tokens"), list):  # 1.0
        ids = {token: n for n, token in enumerate(document["all_tokens"])}
        return Vocabulary.of(ids, _roles(document.get("special_token_key_value", {})))
    if isinstance(document.get("idx_to_token"), list):  # 0.x
        # Before 0.7 a token could be listed twice, and `token_to_idx` says which row is in use.
        listed = {token: n for n, token in enumerate(document["idx_to_token"])}
        named = _roles(document | document.get("identifiers_to_tokens", {}))
        found = Vocabulary.of(listed | document.get("token_to_idx", {}), named)
        return replace(found, size=len(document["idx_to_token"]))
    return Vocabulary.of(document)


def read_vocabulary(path: Path) -> Vocabulary:
    text = read_text(path)
    if text.lstrip().startswith("{") and text.lstrip("{ \t\n").startswith('"'):
        try:
            found = _from_json(json.loads(text))
            if all(isinstance(x, str) and type(n) is int and n >= 0 for x, n in found.ids.items()):
                return found
        except json.JSONDecodeError as error:
            raise BadInput(f"{path}: not valid JSON; is the file cut short? {error}") from None
        except (TypeError, AttributeError):
            pass
        raise BadInput(
            f"{path} is JSON, but not a vocabulary. A tokenizer.json goes with --tokenizer."
        )
    # Only ASCII blanks are trimmed: some vocabularies have other white space as tokens.
    tokens = [token for line in text.split("\n") if (token := line.strip(" \t"))]
    found = Vocabulary.of({token: n for n, token in enumerate(tokens)})
    return replace(found, size=len(tokens), is_plain_list=True)


def order_question(path: Path) -> BadInput:
    cache = Path(os.environ.get("MXNET_HOME", "~/.mxnet"), "models")
    cached = "".join(f"\n    {file}" for file in sorted(cache.expanduser().glob("*.vocab")))
    return BadInput(
        f"which order of {path} was the checkpoint trained with? GluonNLP's zoo moved the special "
        f"tokens to the first rows ({', '.join(_ZOO_ORDER)}), and the wrong order gives wrong "
        "answers.\n"
        "  --vocab-order zoo    if it started from one of Google's BERTs in the zoo\n"
        "  --vocab-order file   if it was trained with this file as it is\n"
        f"  Safer still, give --vocab the zoo's own .vocab file, which it cached in {cache}{cached}"
    )
