"""The qa head: the span of a passage that answers a question, or that there is none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .batches import Outputs
from .heads import Result, holds, logits_of
from .offsets import spans
from .tokenizing import Encoded, Text
from .windows import LONGEST_ANSWER, Window


@dataclass(frozen=True, order=True)
class Span:
    total: float  # the start's score plus the end's
    probability: float
    first: int
    last: int


@dataclass(frozen=True, order=True)
class NoAnswer:
    score: float  # the first token's start and end scores, or the head's own log-probability
    probability: float
    is_own: bool  # whether the head gave it, so that it is not compared with a span's total


@dataclass(frozen=True)
class Reading:
    """What one window says."""

    span: Span
    no_answer: NoAnswer


def _ranked(outputs: Outputs, size: int) -> np.ndarray:
    """The score of each start with each end, for a head that gives only its top-k of each."""
    starts, ends = outputs["start_top_index"].astype(int), outputs["end_top_index"].astype(int)
    scores = outputs["start_top_logits"][:, None] + outputs["end_top_logits"]
    totals = np.full((size, size), -np.inf)
    inside = (starts[:, None] < size) & (ends < size)
    totals[np.broadcast_to(starts[:, None], ends.shape)[inside], ends[inside]] = scores[inside]
    return totals


def _among_best(scores: np.ndarray, count: int | None) -> np.ndarray:
    """The scores, with minus infinity for all but the `count` highest."""
    kept = np.full_like(scores, -np.inf)
    best = np.argsort(-scores, kind="stable")[:count]
    kept[best] = scores[best]
    return kept


def _totals(reader: Text, outputs: Outputs, item: Encoded) -> tuple[np.ndarray, float, NoAnswer]:
    """The score of each start with each end, the log of their softmax's denominator, and none's."""
    size = len(item.ids)
    if "start_top_index" in outputs:
        none = float(outputs["answerable_logits"][1])
        return _ranked(outputs, size), 0, NoAnswer(none, float(np.exp(none)), is_own=True)
    both = logits_of(outputs, 2)
    sides = both.T if both.size else [x for x in outputs.values() if x.ndim == 1][:2]
    start, end = (np.asarray(side[:size], np.float64) for side in sides)
    held = holds(reader, outputs, 2 if both.size else 1)
    if held == "probabilities":
        start, end = (np.log(np.maximum(side, np.finfo(float).tiny)) for side in (start, end))
    rivals = [0, *item.second]  # the first token stands for "no answer"
    normaliser = float(sum(np.logaddexp.reduce(side[rivals]) for side in (start, end)))
    if held or "start" in outputs:  # log-probabilities, which windows compare once renormalised
        start, normaliser = start - normaliser, 0
    none = float(start[0] + end[0])
    start, end = (_among_best(side, reader.settings.get("n_best_size")) for side in (start, end))
    no_answer = NoAnswer(none, float(np.exp(none - normaliser)), is_own=False)
    return start[:, None] + end, normaliser, no_answer


def read(reader: Text, window: Window, outputs: Outputs) -> Reading:
    totals, normaliser, no_answer = _totals(reader, outputs, window.item)
    passage = slice(window.item.second.start, window.item.second.stop)
    totals = totals[passage, passage]
    length = np.arange(len(totals)) - np.arange(len(totals))[:, None]
    allowed = (length >= 0) & (length < reader.settings.get("max_answer_length", LONGEST_ANSWER))
    if window.may_start is not None:
        allowed &= window.may_start[:, None]
    totals = np.where(allowed, totals, -np.inf)
    first, last = map(int, np.unravel_index(totals.argmax(), totals.shape))
    total = float(totals[first, last])
    probability = float(np.exp(total - normaliser))
    return Reading(Span(total, probability, window.start + first, window.start + last), no_answer)


def answer(reader: Text, passage: str, readings: Sequence[Reading]) -> Result:
    """The best span of all windows. One window that sees an answer outvotes those that see none."""
    best, none = max(x.span for x in readings), min(x.no_answer for x in readings)
    threshold = reader.settings.get("null_score_diff_threshold")
    lead = none.score if none.is_own else none.score - best.total
    if threshold is not None and lead > threshold:
        return {"answer": "", "score": none.probability, "start": 0, "end": 0}
    if best.total == -np.inf:
        return {"answer": "", "score": 0.0, "start": 0, "end": 0}
    places = spans(reader, passage, reader.pieces(passage))[best.first : best.last + 1]
    filled = [span for span in places if span[0] < span[1]] or places
    start, end = filled[0][0], filled[-1][1]
    return {"answer": passage[start:end], "score": best.probability, "start": start, "end": end}
