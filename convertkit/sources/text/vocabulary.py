"""Vocabularies: GluonNLP's JSON of every release, a plain JSON of ids, and lists of tokens."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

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
ZOO_ORDER = ("[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]")
_STRAY = 0.002  # the share of a large list of whole words that may look like subwords by chance
_WITH_ID = re.compile(r"(?P<token>[^ \t]+)[ \t]+(?P<id>[0-9]{1,9})")
_AFTER_ID = re.compile(r"(?P<id>[0-9]{1,9})[ \t]+(?P<token>[^ \t]+)")
_WITH_SCORE = re.compile(r"(.+)\t(?:0|-[0-9][0-9.e+-]*)")  # as SentencePiece's trainer lists them

# Who wrote a file: GluonNLP 0.x, GluonNLP 1.0, SentencePiece's trainer, or someone else.
Writer = Literal["0.x", "1.0", "sentencepiece", "other"]


@dataclass(frozen=True)
class Vocabulary:
    ids: dict[str, int]
    size: int
    special: dict[str, str]  # tokens by their roles: unk, pad, bos, eos, cls, sep and mask
    writer: Writer = "other"
    path: Path | None = None  # of its file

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
    def is_for_bert(self) -> bool:
        return {"cls", "sep"} <= self.special.keys()

    @property
    def has_word_pieces(self) -> bool:
        """Whether it is WordPiece's. A list of words may have a stray ##, but has no [CLS]."""
        marked = sum(x.startswith("##") and x[2:3].isalpha() for x in self.ids)
        return marked > (0 if self.is_for_bert else len(self.ids) / 20)

    @property
    def subword_mark(self) -> str | None:
        """The marker, such as @@, that shows the tokens to be subwords; None if there is none."""
        words = self.words
        counts = {
            mark: sum(
                (x.startswith if len(mark) == 1 else x.endswith)(mark) for x in {*words} - {mark}
            )
            for mark in ("@@", "</w>", "▁", "Ġ")
        }
        mark = max(counts, key=counts.__getitem__)
        return mark if counts[mark] > _STRAY * len(words) else None

    def in_zoo_order(self) -> Vocabulary:
        """Swaps the special tokens into the first rows, as GluonNLP's BERT converter did."""
        ids = dict(self.ids)
        for row, token in enumerate(x for x in ZOO_ORDER if x in ids):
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
        found = Vocabulary.of(ids, _roles(document.get("special_token_key_value", {})))
        return replace(found, writer="1.0")
    if isinstance(document.get("idx_to_token"), list):  # 0.x
        # Before 0.7 a token could be listed twice, and `token_to_idx` says which row is in use.
        listed = {token: n for n, token in enumerate(document["idx_to_token"])}
        named = _roles(document | document.get("identifiers_to_tokens", {}))
        found = Vocabulary.of(listed | document.get("token_to_idx", {}), named)
        return replace(found, size=len(document["idx_to_token"]), writer="0.x")
    return Vocabulary.of(document)


def _listed(tokens: list[str], writer: Writer = "other") -> Vocabulary:
    """A token's id is its place in the list. A blank line takes an id too."""
    found = Vocabulary.of({token: n for n, token in enumerate(tokens) if token})
    return replace(found, size=len(tokens), writer=writer)


def _from_columns(lines: list[str], path: Path) -> Vocabulary:
    """Reads lines that each have a token and its id, or a piece and its score."""
    scored = [found[1] for line in lines if (found := _WITH_SCORE.fullmatch(line))]
    if len(scored) == len(lines):
        return _listed(scored, "sentencepiece")
    for pattern in (_WITH_ID, _AFTER_ID):
        ids = {x["token"]: int(x["id"]) for line in lines if (x := pattern.fullmatch(line))}
        # Ids may start at 1, to leave a row for padding. Counts of words have gaps or repeats.
        if sorted(ids.values()) in ([*range(len(lines))], [*range(1, len(lines) + 1)]):
            return Vocabulary.of(ids)
    raise BadInput(
        f"{path} has several columns, which are not tokens and their ids. Counts and vectors do "
        "not say which row a token has, so give the vocabulary as the script saved it."
    )


def _parsed(text: str, path: Path) -> Vocabulary:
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
    lines = [line.strip(" \t") for line in text.rstrip(" \t\n").split("\n")]
    if sum(" " in line or "\t" in line for line in lines) > len(lines) / 2:
        return _from_columns([line for line in lines if line], path)
    return _listed(lines)


def read_vocabulary(path: Path) -> Vocabulary:
    return replace(_parsed(read_text(path), path), path=path)


def is_piece_list(path: Path) -> bool:
    """Whether this is the list of pieces and scores that SentencePiece's trainer also writes."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return bool(_WITH_SCORE.fullmatch(file.readline(256).rstrip("\n")))
