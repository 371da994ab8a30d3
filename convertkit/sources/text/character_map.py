"""SentencePiece's own normalisation of characters, as steps of the tokenizers library.

SentencePiece replaces the longest match among its rules. The library's `Precompiled` reads the same
rules, but applies them to whole graphemes: it loses the marks of short ones, and leaves long ones,
such as decomposed Hangul, apart. So it is given one character at a time. The rules of several
characters are Unicode's compositions, and NFC applies those between barriers:

    text        e ◌̣ ◌̂   ﬁ   ◌́
    barriers    e ◌̣ ◌̂ | ﬁ | ◌́      wherever no rule goes on
    mapped      e ◌̣ ◌̂ | fi | ◌́
    composed    ệ fi ◌́
"""

from __future__ import annotations

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sentencepiece import SentencePieceNormalizer  # type: ignore[attr-defined, unused-ignore]
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined, unused-ignore]
from tokenizers import normalizers

from convertkit.errors import BadInput
from convertkit.sources.text.cleaning import literal, replacing

# Unassigned code points that end a grapheme. The barrier also stops NFC.
_GAP, _BARRIER = "\U000e0002", "\U000e0003"
_FIRST_STAND_IN = 0xE0200  # of a long run of unassigned code points
_MAY_ATTACH = r"[\n[^\x00-\x7f]]"  # to the character before it


def _one_of(characters: Iterable[str]) -> str:
    return f"[{literal(''.join(sorted(characters)))}]"


def _by_ending(texts: Iterable[str]) -> Iterator[tuple[frozenset[str], str]]:
    """Factors texts into sets of beginnings, each with a pattern for the characters that end it."""
    beginnings: dict[str, set[str]] = defaultdict(set)
    for text in texts:
        beginnings[text[-1]].add(text[:-1])
    endings: dict[frozenset[str], list[str]] = defaultdict(list)
    for last in sorted(beginnings):
        endings[frozenset(beginnings[last])].append(last)
    return ((starts, _one_of(lasts)) for starts, lasts in endings.items())


def _matching(texts: frozenset[str]) -> str:
    """A pattern for these texts, which have one length."""
    if texts == {""}:
        return ""
    return "(?:" + "|".join(_matching(starts) + last for starts, last in _by_ending(texts)) + ")"


def _inside(rules: Iterable[str]) -> str:
    """A pattern for the places between the characters of a rule."""
    by_length: dict[int, set[str]] = defaultdict(set)
    for text in rules:
        for length in range(2, len(text) + 1):
            by_length[length].add(text[:length])
    places = [
        f"(?={last})(?<={_matching(starts)})"
        for length in sorted(by_length)
        for starts, last in _by_ending(by_length[length])
    ]
    later = _one_of({text[-1] for texts in by_length.values() for text in texts})
    return f"(?={later})(?:{'|'.join(places)})"  # the first test only saves time


def _original(character_map: bytes) -> Any:
    model = ModelProto(normalizer_spec={"precompiled_charsmap": character_map})
    return SentencePieceNormalizer(model_proto=model.SerializeToString())


@functools.cache
def _compositions(character_map: bytes) -> tuple[str, dict[str, str]] | None:
    """Reads the rules of several characters. Returns None if there are none.

    The result is a pattern for the places inside them, and corrections for the few where NFC gives
    something else, as it does after case folding.
    """
    rules = dict(_original(character_map).decompile())
    longer = {text: result for text, result in rules.items() if len(text) > 1}
    results: dict[str, str] = {}
    for text, result in longer.items():
        composed = unicodedata.normalize("NFC", "".join([rules.get(x, x) for x in text]))
        if text[-1].isascii() or results.setdefault(composed, result) != result:
            raise BadInput(
                f"the SentencePiece model has a normalisation rule of its own for {text!r}. "
                "Of rules for several characters, only those of its built-in sets are read."
            )
    corrections = {composed: result for composed, result in results.items() if composed != result}
    return (_inside(longer), corrections) if longer else None


def _applying_rules(character_map: bytes, symbols: Sequence[str]) -> list[Any]:
    mapping = [
        replacing(f"(?={_MAY_ATTACH})", _GAP),
        normalizers.Precompiled(character_map),
        normalizers.Replace(_GAP, ""),
    ]
    if (compositions := _compositions(character_map)) is None:
        return mapping
    inside, corrections = compositions
    if symbols:  # no rule goes on from a symbol's last character
        inside += f"(?<!{'|'.join(map(literal, symbols))})"
    longest_first = sorted(corrections, key=len, reverse=True)
    return [
        replacing(f"(?={_MAY_ATTACH})(?!{inside})", _BARRIER),
        *mapping,
        normalizers.NFC(),
        *(normalizers.Replace(text, corrections[text]) for text in longest_first),
        normalizers.Replace(_BARRIER, ""),
    ]


def mapping_steps(character_map: bytes, symbols: Sequence[str]) -> list[Any]:
    """The steps for a model's `precompiled_charsmap`, which leave its user's `symbols` alone."""
    if not character_map:
        return []
    original = _original(character_map)
    changed = [symbol for symbol in symbols if original.normalize(symbol) != symbol]
    stand_ins = {symbol: chr(_FIRST_STAND_IN + n) for n, symbol in enumerate(changed)}
    return [
        *(normalizers.Replace(symbol, stand_in) for symbol, stand_in in stand_ins.items()),
        *_applying_rules(character_map, symbols),
        *(normalizers.Replace(stand_in, symbol) for symbol, stand_in in stand_ins.items()),
    ]
