"""Splits a question's passage into the overlapping windows that the model reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import BadInput
from .tokenizing import Encoded, Text

LONGEST_ANSWER = 30  # tokens. These three hold where the bundle has no settings of a SQuAD script.
_WIDEST_WINDOW = 512  # for models that have no position table
_OVERLAP = 128


@dataclass(frozen=True)
class Window:
    item: Encoded
    start: int  # its first token's number in the passage
    may_start: np.ndarray | None = None  # which of its passage's tokens may start an answer, or all


def _room(reader: Text, needed: int, truncate: bool) -> tuple[int, bool]:
    """A window's tokens of question and passage, and whether that is fewer than in training."""
    room, trained = reader.room(paired=True), reader.settings.get("max_seq_length")
    if trained is None:
        return room if needed <= room else room - max(reader.longest - _WIDEST_WINDOW, 0), False
    narrowed = trained > reader.longest and needed > room
    if narrowed and not truncate:
        raise BadInput(
            f"the passage needs windows of {trained:,} tokens, and the model takes "
            f"{reader.longest:,}. Shorten it, or pass --truncate."
        )
    return room - max(reader.longest - trained, 0), narrowed


def _most_context(parts: Sequence[range]) -> list[np.ndarray]:
    """For each window, the tokens that have more context there than in any other window.

    A token's context is its distance from the nearer edge. A tie goes to the longer window, and
    then to the earlier one.
    """
    best, owner = np.full(parts[-1].stop, -1.0), np.zeros(parts[-1].stop, int)
    for number, part in enumerate(parts):
        at, before = slice(part.start, part.stop), np.arange(len(part))
        context = np.minimum(before, before[::-1]) + 0.01 * len(part)
        owner[at][context > best[at]] = number
        best[at] = np.maximum(best[at], context)
    return [owner[part.start : part.stop] == number for number, part in enumerate(parts)]


def _may_start(reader: Text, parts: Sequence[range]) -> Sequence[np.ndarray | None]:
    if "doc_stride" not in reader.settings:
        return [None] * len(parts)
    marks = _most_context(parts)
    if reader.settings.get("context_of_next"):
        return [np.append(x[1:], False) for x in marks]
    return marks


def windows(reader: Text, question: str, passage: str | None, truncate: bool) -> list[Window]:
    if passage is None:
        raise BadInput("a question needs its passage as the pair")
    whole, pieces = reader.checked_pieces(question), reader.checked_pieces(passage)
    if not pieces:
        raise BadInput("the passage has no tokens")
    settings = reader.settings
    asked = whole[: settings.get("max_query_length")]
    room, narrowed = _room(reader, len(asked) + len(pieces), truncate)
    # The scripts let a question take all the room that it wants.
    reserved = 1 if "max_query_length" in settings else min(len(pieces), max(room // 4, 1))
    most = room - reserved
    if most < 0 or (len(asked) > most and not truncate):
        raise BadInput(
            f"the question has {len(asked):,} tokens, and beside its passage the model takes "
            f"{max(most, 0):,}. Shorten it, or pass --truncate."
        )
    asked = asked[:most]
    width = room - len(asked)
    overlap = min(_OVERLAP, max(width // 2, min(LONGEST_ANSWER, width - 1)))
    stride = min(settings.get("doc_stride", width - overlap), width)
    starts = range(0, max(len(pieces) - width, 0) + stride, stride)
    parts = [range(at, min(at + width, len(pieces))) for at in starts]
    truncated = narrowed or len(asked) < len(whole)
    items = (reader.joined(asked, pieces[part.start : part.stop]) for part in parts)
    return [
        Window(replace(item, truncated=truncated), at, may_start)
        for item, at, may_start in zip(items, starts, _may_start(reader, parts), strict=True)
    ]
