"""The qa head: the span of a passage that answers a question. Long passages are read in windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import BadInput
from .batches import Outputs
from .heads import Result, logits_of
from .offsets import spans
from .tokenizing import Encoded, Text

_LONGEST_ANSWER = 30  # pieces
_WIDEST_WINDOW = 512  # for models that have no position table
_OVERLAP = 128


@dataclass(frozen=True)
class Window:
    item: Encoded
    start: int  # its first token's number in the passage


@dataclass(frozen=True, order=True)
class Span:
    total: float  # the start's score plus the end's
    probability: float
    first: int
    last: int


def windows(reader: Text, question: str, passage: str | None, truncate: bool) -> list[Window]:
    if passage is None:
        raise BadInput("a question needs its passage as the pair")
    asked, pieces = reader.checked_pieces(question), reader.checked_pieces(passage)
    if not pieces:
        raise BadInput("the passage has no tokens")
    room = reader.room(paired=True)
    if len(asked) + len(pieces) > room:
        room -= max(reader.longest - _WIDEST_WINDOW, 0)
    most = room - min(len(pieces), max(room // 4, 1))
    if len(asked) > most and not truncate:
        raise BadInput(
            f"the question has {len(asked):,} tokens, and beside its passage the model takes "
            f"{most:,}. Shorten it, or pass --truncate."
        )
    asked = asked[:most]
    width = room - len(asked)
    overlap = min(_OVERLAP, max(width // 2, min(_LONGEST_ANSWER, width - 1)))
    starts = range(0, max(len(pieces) - overlap, 1), width - overlap)
    return [Window(reader.joined(asked, pieces[at : at + width]), at) for at in starts]


def _ranked(outputs: Outputs, size: int) -> np.ndarray:
    """The score of each start with each end, for a head that gives only its top-k of each."""
    starts, ends = outputs["start_top_index"].astype(int), outputs["end_top_index"].astype(int)
    scores = outputs["start_top_logits"][:, None] + outputs["end_top_logits"]
    totals = np.full((size, size), -np.inf)
    inside = (starts[:, None] < size) & (ends < size)
    totals[np.broadcast_to(starts[:, None], ends.shape)[inside], ends[inside]] = scores[inside]
    return totals


def _totals(outputs: Outputs, item: Encoded) -> tuple[np.ndarray, float]:
    """The score of each start with each end, and the log of their softmax's denominator."""
    size = len(item.ids)
    if "start_top_index" in outputs:
        return _ranked(outputs, size), 0
    both = logits_of(outputs, 2)
    sides = both.T if both.size else [x for x in outputs.values() if x.ndim == 1][:2]
    start, end = (np.asarray(side[:size], np.float64) for side in sides)
    rivals = [0, *item.second]  # the first token stands for "no answer"
    normaliser = float(sum(np.logaddexp.reduce(side[rivals]) for side in (start, end)))
    if "start" in outputs:  # log-probabilities, which windows can only compare once renormalised
        return start[:, None] + end - normaliser, 0
    return start[:, None] + end, normaliser


def best_span(window: Window, outputs: Outputs) -> Span:
    totals, normaliser = _totals(outputs, window.item)
    passage = slice(window.item.second.start, window.item.second.stop)
    totals = totals[passage, passage]
    length = np.arange(len(totals)) - np.arange(len(totals))[:, None]
    totals = np.where((length >= 0) & (length < _LONGEST_ANSWER), totals, -np.inf)
    first, last = map(int, np.unravel_index(totals.argmax(), totals.shape))
    total = float(totals[first, last])
    return Span(total, float(np.exp(total - normaliser)), window.start + first, window.start + last)


def answer(reader: Text, passage: str, found: Sequence[Span]) -> Result:
    best = max(found)
    if best.total == -np.inf:
        return {"answer": "", "score": 0.0, "start": 0, "end": 0}
    places = spans(reader, passage, reader.pieces(passage))[best.first : best.last + 1]
    filled = [span for span in places if span[0] < span[1]] or places
    start, end = filled[0][0], filled[-1][1]
    return {"answer": passage[start:end], "score": best.probability, "start": start, "end": end}
