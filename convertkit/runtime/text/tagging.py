"""The tag head: a label for each word, and the entities that those spell."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from .batches import Outputs
from .heads import Result, holds, label_names, logits_of, probabilities
from .offsets import Span, spans
from .tokenizing import Encoded, Text

# BIO, BIOES and BILOU: begin, inside, end or last, and single or unit.
_TAG = re.compile(r"([BIELSU])[-_](.+)")


def _starts_word(reader: Text, text: str, token: int, span: Span, before: Span) -> bool:
    if re.search(r"\s", text[before[1] : span[0]]):
        return True
    if reader.settings.get("whole_words") or span[0] < before[1] or span[0] == before[0]:
        return False
    if prefix := reader.loaded().continuation:
        return not reader.tokenizer.id_to_token(token).startswith(prefix)
    return text[before[0]].isalnum() != text[span[0] : span[0] + 1].isalnum()


def _words(reader: Text, text: str, count: int) -> Iterator[tuple[int, int, int]]:
    """Of each word among the first `count` tokens: its first token, its start and its end."""
    ids = reader.pieces(text)
    places = spans(reader, text, ids)
    word: list[int] = []
    for number, (token, span) in enumerate(zip(ids, places, strict=True)):
        if word and word[1] == word[2] and re.match("[ Ġ▁]", reader.tokenizer.id_to_token(token)):
            word = []  # a token of spare white space, and not the start of this word
        if not word or _starts_word(reader, text, token, span, (places[number - 1][0], word[2])):
            if word and word[1] < word[2]:
                yield word[0], word[1], word[2]
            if number >= count:
                return
            word = [number, *span]
        word[2] = max(word[2], span[1])
    if word and word[1] < word[2]:
        yield word[0], word[1], word[2]


def _entities(text: str, words: Sequence[Result]) -> list[Result]:
    """Groups tagged words into entities. As in CoNLL's scoring, a stray inside tag starts one."""
    groups: list[tuple[str, list[Result]]] = []
    open_kind = None
    for word in words:
        if not (found := _TAG.fullmatch(word["label"])):
            open_kind = None
            continue
        place, kind = found.groups()
        if place in "BSU" or kind != open_kind:
            groups.append((kind, []))
        groups[-1][1].append(word)
        open_kind = kind if place in "BI" else None
    return [
        {
            "text": text[group[0]["start"] : group[-1]["end"]],
            "label": kind,
            "score": statistics.fmean(word["score"] for word in group),
            "start": group[0]["start"],
            "end": group[-1]["end"],
        }
        for kind, group in groups
    ]


def tags(reader: Text, text: str, item: Encoded, outputs: Outputs) -> Result:
    logits = logits_of(outputs, 2)[item.first.start : item.first.stop]
    labels = label_names(reader, logits.shape[1])
    scores = probabilities(logits, holds(reader, outputs, 2))
    allowed = np.array([label != reader.settings.get("null_tag") for label in labels])
    best = np.where(allowed, scores, -1).argmax(axis=1)
    words = [
        {
            "word": text[start:end],
            "label": labels[best[n]],
            "score": float(scores[n, best[n]]),
            "start": start,
            "end": end,
        }
        for n, start, end in _words(reader, text, len(item.first))
    ]
    return {"words": words, "entities": _entities(text, words)}
