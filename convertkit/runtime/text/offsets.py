"""Where each token lies in the user's own string. The tokenizers library does not say.

Tokens are matched to the text from left to right. Both sides are folded first, without case,
accents and white space, so that what the tokenizer's normaliser did does not matter.
"""

from __future__ import annotations

import codecs
import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from .tokenizing import Text

Span = tuple[int, int]

_UNKNOWN = ("[UNK]", "<unk>")
_MARKERS = re.compile("▁|</w>$|[\ue000\U000e0005]$")  # for the starts and ends of words
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_IDEOGRAPH = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f"
_SLACK = 4  # characters that a normaliser may have dropped before a token

# Byte-level vocabularies write printable bytes as themselves, and the others from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(x): x for x in _PRINTABLE} | {
    chr(0x100 + n): x for n, x in enumerate(sorted(set(range(0x100)) - set(_PRINTABLE)))
}


@functools.lru_cache(maxsize=2**14)
def _folded(character: str) -> str:
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    dropped = ("Mn", "Cc", "Cf", "Zs", "Zl", "Zp")
    return "".join(x for x in parts if unicodedata.category(x) not in dropped and x != "\ufffd")


def is_alone(character: str) -> bool:
    """Whether BERT's tokenizer makes a word of this character by itself."""
    symbol = character.isascii() and not character.isalnum()
    return (
        symbol
        or unicodedata.category(character)[0] == "P"
        or bool(re.match(f"[{_IDEOGRAPH}]", character))
    )


def _surfaces(reader: Text, ids: Sequence[int]) -> Iterator[tuple[str | None, bool]]:
    """Each token's folded text, or None if unknown, and whether it ends inside a character."""
    loaded, decoder = reader.loaded(), codecs.getincrementaldecoder("utf-8")("replace")
    unknown = reader.settings.get("special", {}).get("unk")
    for number in ids:
        token = loaded.tokenizer.id_to_token(number)
        if number == unknown or token in _UNKNOWN:
            yield None, False
            continue
        if loaded.byte_level and _BYTE_OF.keys() >= set(token):
            data = bytes(map(_BYTE_OF.__getitem__, token))
        elif byte := _BYTE_TOKEN.fullmatch(token):
            data = bytes.fromhex(byte[1])
        else:
            bare = token.removeprefix(loaded.continuation or "") or token
            data = _MARKERS.sub("", bare).encode()
        yield "".join(map(_folded, decoder.decode(data))), bool(decoder.getstate()[0])


def _shared_out(text: str, places: Sequence[int], count: int) -> list[tuple[int, int]]:
    """Splits the characters at `places` among `count` unknown tokens, a word to each.

    The result is ranges of `places`. If the words are not as many, each token gets them all.
    """
    starts = [
        n
        for n, at in enumerate(places)
        if not n or (at != places[n - 1] and (is_alone(text[at]) or is_alone(text[places[n - 1]])))
    ]
    if len(starts) != count or not count:
        return [(0, len(places))] * count
    return list(zip(starts, [*starts[1:], len(places)], strict=True))


def _matched(text: str, surfaces: Sequence[tuple[str | None, bool]]) -> list[Span]:
    places = [at for at, character in enumerate(text) for _ in _folded(character)]
    folded = "".join(map(_folded, text))
    ranges: list[tuple[int, int]] = []
    position = waiting = 0
    for surface, unfinished in [*surfaces, ("", False)]:
        last = len(ranges) + waiting == len(surfaces)
        found = len(folded) if last else -1
        if surface is not None and not last:
            limit = len(folded) if waiting else position + len(surface) + _SLACK
            found = folded.find(surface, min(position + waiting, len(folded)), limit)
        if found < 0:
            waiting += 1
            continue
        assert surface is not None
        ranges += [
            (position + a, position + b)
            for a, b in _shared_out(text, places[position:found], waiting)
        ]
        position, waiting = found + len(surface), 0
        ranges.append((found, min(position + unfinished, len(folded))))

    def span(start: int, stop: int) -> Span:
        begin = places[start] if start < len(places) else len(text.rstrip())
        if stop <= start:
            return begin, begin
        end = places[stop - 1] + 1
        while end < len(text) and unicodedata.category(text[end]) == "Mn":
            end += 1
        return begin, end

    return [span(*each) for each in ranges[:-1]]


def spans(reader: Text, text: str, ids: Sequence[int]) -> list[Span]:
    """The start and end of each of the text's own tokens. White space has an empty span."""
    surfaces = list(_surfaces(reader, ids))
    if any(surface is None for surface, _ in surfaces):
        # An unknown token does not say how long it is, so white space has to bound it.
        words = list(re.finditer(r"\S+", text))
        pieces = [reader.pieces(word[0]) for word in words]
        if [x for each in pieces for x in each] == list(ids):
            return [
                (word.start() + start, word.start() + end)
                for word, each in zip(words, pieces, strict=True)
                for start, end in _matched(word[0], list(_surfaces(reader, each)))
            ]
    return _matched(text, surfaces)
