"""Tokenizers for vocabularies of words and word pieces, and for byte-pair merges."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

from convertkit.errors import BadInput
from convertkit.sources.text.cleaning import ALONE, SPACES, Cleaning, replacing
from convertkit.sources.text.vocabulary import Vocabulary, read_text

Merges = list[tuple[str, str]]

_END = "</w>"
_END_SYMBOL = "\U000e0005"  # the same as one character: an unassigned one, which no text has
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LONGEST_OLD_WORD = 200  # characters; GluonNLP 0.x reads a longer word as unknown
_UNCHANGED = Cleaning()
_STAND_INS = {"cls": "bos", "sep": "eos", "bos": "cls", "eos": "sep"}


def extended(ids: dict[str, int], size: int, tokens: Iterable[str]) -> dict[str, int]:
    """Adds the missing tokens with ids from `size` on, which a bundle reads as unknown."""
    more = [token for token in dict.fromkeys(tokens) if token not in ids]
    return ids | {token: size + n for n, token in enumerate(more)}


def _splitting_at_spaces(model: Any, steps: list[Any]) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(SPACES), "removed")
    return tokenizer


def words(vocabulary: Vocabulary, cleaning: Cleaning = _UNCHANGED) -> Tokenizer:
    unknown = vocabulary.special.get("unk", "<unk>")
    ids = extended(vocabulary.ids, vocabulary.size, [unknown])
    return _splitting_at_spaces(models.WordLevel(ids, unknown), cleaning.plain())


def word_pieces(
    vocabulary: Vocabulary, lower: bool, strip_accents: bool | None = None, longest_word: int = 100
) -> Tokenizer:
    """The WordPiece tokenizer of Hugging Face, which GluonNLP 1.0 uses too."""
    unknown = vocabulary.special.get("unk", "[UNK]")
    ids = extended(vocabulary.ids, vocabulary.size, [unknown])
    tokenizer = Tokenizer(
        models.WordPiece(ids, unk_token=unknown, max_input_chars_per_word=longest_word)
    )
    tokenizer.normalizer = normalizers.BertNormalizer(strip_accents=strip_accents, lowercase=lower)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def old_word_pieces(vocabulary: Vocabulary, cleaning: Cleaning) -> Tokenizer:
    """The `BERTTokenizer` of GluonNLP 0.x."""
    tokenizer = word_pieces(vocabulary, cleaning.lower, longest_word=_LONGEST_OLD_WORD)
    tokenizer.normalizer = normalizers.Sequence(cleaning.as_bert())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(SPACES), "removed"), pre_tokenizers.Split(Regex(ALONE))]
    )
    return tokenizer


def read_merges(path: Path) -> tuple[Merges, bool]:
    """The merges, and whether a word's end is a symbol of its own, as in subword-nmt 0.1."""
    lines = [
        (n, x) for n, line in enumerate(read_text(path).split("\n"), 1) if (x := line.strip(" "))
    ]
    header = lines.pop(0)[1] if lines and lines[0][1].startswith("#version") else ""
    merges = []
    for number, line in lines:
        parts = line.split(" ")
        if len(parts) != 2 and not (len(parts) == 3 and parts[2].isdigit()):  # fastBPE adds a count
            raise BadInput(f"{path}, line {number}: a merge is two pieces with a space between")
        merges.append((parts[0], parts[1]))
    apart = any(right == _END for _, right in merges) and "0.2" not in header
    return list(dict.fromkeys(merges)), apart


def _with_merged(ids: dict[str, int], size: int, merges: Merges, *more: str) -> dict[str, int]:
    return extended(ids, size, [*more, *(x for a, b in merges for x in (a, b, a + b))])


def byte_pairs(
    vocabulary: Vocabulary, merges: Merges, cleaning: Cleaning = _UNCHANGED
) -> Tokenizer:
    """A byte-level BPE tokenizer, as GPT-2 and RoBERTa use."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144)]
    ids = _with_merged(vocabulary.ids, vocabulary.size, merges, *map(chr, printable))
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_level=True))
    if steps := cleaning.plain():
        tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_GPT2_WORDS))
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _marking_ends(vocabulary: Vocabulary, end: str) -> dict[str, int]:
    """Respells `ab@@` as `ab` and `ab` as `ab</w>`, unless word ends are marked already."""
    special = set(vocabulary.special.values())
    marks_ends = any(word.endswith(_END) for word in vocabulary.words)

    def spelt(token: str) -> str:
        if token in special or marks_ends:
            return token.replace(_END, end)
        return token.removesuffix("@@") if token.endswith("@@") and token != "@@" else token + end

    return {spelt(token): number for token, number in vocabulary.ids.items()}


def _joining_pieces(vocabulary: Vocabulary, end: str) -> Any:
    unknown = vocabulary.special.get("unk", "<unk>")
    return decoders.Sequence([decoders.Replace(unknown, unknown + end), decoders.BPEDecoder(end)])


def subword_nmt(
    vocabulary: Vocabulary, merges: Merges, end_apart: bool, cleaning: Cleaning = _UNCHANGED
) -> Tokenizer:
    unknown, end = vocabulary.special.get("unk", "<unk>"), _END_SYMBOL if end_apart else _END
    ids = _marking_ends(vocabulary, end)
    if end_apart:
        merges = [(a, b.replace(_END, end)) for a, b in merges]
        # An end that no merge took still belongs to the piece before it.
        pieces = [
            unknown,
            *(x.removesuffix(end) for x in ids),
            *(x for a, b in merges for x in (a, b, a + b)),
        ]
        merges = list(dict.fromkeys([*merges, *((x, end) for x in pieces if x and end not in x)]))
    ids = _with_merged(ids, vocabulary.size, merges, unknown)
    model = models.BPE(
        ids, merges, unk_token=unknown, end_of_word_suffix=None if end_apart else end
    )
    ending = [replacing(r"(?<=[^\s\x1c-\x1f])(?=[\s\x1c-\x1f]|$)", end)] if end_apart else []
    tokenizer = _splitting_at_spaces(model, [*cleaning.plain(), *ending])
    tokenizer.decoder = _joining_pieces(vocabulary, end)
    return tokenizer


def for_output(vocabulary: Vocabulary) -> Tokenizer:
    """A tokenizer that is only used to decode, and so needs no subword model."""
    mark = vocabulary.subword_mark
    if mark in ("@@", _END):
        tokenizer = subword_nmt(vocabulary, [], end_apart=False)
    else:
        tokenizer = words(vocabulary)
    if mark == "▁":
        tokenizer.decoder = decoders.Metaspace()
    elif mark == "Ġ":
        tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _template(text: str, vocabulary: Vocabulary) -> list[dict[str, Any]]:
    parts = []
    for word in text.split():
        name, _, kind = word.partition(":")
        if name.startswith("$"):
            parts.append({"seq": name[1], "type_id": int(kind or 0)})
            continue
        number = vocabulary.special_ids.get(
            name, vocabulary.special_ids.get(_STAND_INS.get(name, ""))
        )
        if number is None:
            raise BadInput(f"the model needs a {name} token, and the vocabulary has none")
        parts.append({"ids": [number], "type_id": int(kind or 0)})
    return parts


def finished(
    tokenizer: Tokenizer, vocabulary: Vocabulary, single: str, pair: str | None
) -> Tokenizer:
    """Adds the special tokens and their templates. An unknown word stays visible in the output."""
    tokens = {token: role for role, token in vocabulary.special.items() if role != "unk"}
    tokenizer.add_special_tokens(
        [AddedToken(token, special=True, lstrip=role == "mask") for token, role in tokens.items()]
    )
    templates = (_template(text, vocabulary) for text in (single, pair or f"{single} $B"))
    tokenizer.post_processor = processors.TemplateProcessing(*templates)
    return tokenizer
