"""Transformers' rules for which tokens may come next, on arrays of (texts, beams, tokens).

The device gives each row's top-k tokens with their log-probabilities. k is raised by the number of
banned tokens, so that every rule but the repetition penalty can be applied to those k alone.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .hypotheses import NONE, taken
from .options import Options

_MOST_PAIRS = 2**14  # of tokens and bans to compare one by one. For more, `np.isin` is faster.


class Candidates(NamedTuple):
    """Each row's tokens by falling score, of which the first `counts` may be chosen."""

    scores: np.ndarray
    ids: np.ndarray
    counts: np.ndarray


def _repeating(running: np.ndarray, size: int) -> np.ndarray:
    """The tokens that would complete an n-gram for the second time."""
    length = running.shape[2]
    if not 0 < size <= length:
        return running[..., :0]
    count = length - size + 1  # of n-grams so far. The next one starts at this position.
    repeats = running[..., size - 1 :] != NONE
    for n in range(size - 1):
        repeats &= running[..., n : n + count] == running[..., count + n, None]
    if not repeats.any():
        return running[..., :0]
    tokens = np.sort(np.where(repeats, running[..., size - 1 :], NONE))
    tokens[..., :-1][tokens[..., :-1] == tokens[..., 1:]] = NONE
    most = (tokens != NONE).sum(axis=2).max()
    return np.sort(tokens)[..., tokens.shape[2] - most :]


def banned(running: np.ndarray, too_short: np.ndarray | None, options: Options) -> np.ndarray:
    """Each row's forbidden tokens, filled up with `NONE`. A text that is `too_short` cannot end."""
    tokens = _repeating(running, options.no_repeat_ngram_size)
    if too_short is None or not options.endings or not too_short.any():
        return tokens
    endings = np.where(too_short[:, None, None], options.endings, NONE)
    return np.concatenate([tokens, endings.repeat(running.shape[1], axis=1)], axis=2)


def _is_banned(ids: np.ndarray, bans: np.ndarray, vocabulary: int) -> np.ndarray:
    if ids.size * bans.shape[2] <= _MOST_PAIRS:
        return (ids[..., None] == bans[:, :, None]).any(axis=3)
    apart = np.arange(ids[..., 0].size).reshape(*ids.shape[:2], 1) * (vocabulary + 1)
    return np.isin(ids + apart, bans + apart)


def allowed(scores: np.ndarray, ids: np.ndarray, bans: np.ndarray, vocabulary: int) -> Candidates:
    """The tokens that are not banned. A row that would have none keeps them all."""
    if not bans.size or not (forbidden := _is_banned(ids, bans, vocabulary)).any():
        return Candidates(scores, ids, np.full(ids.shape[:2], ids.shape[2]))
    forbidden &= ~forbidden.all(axis=2, keepdims=True)
    order = forbidden.argsort(axis=2, kind="stable").reshape(-1, ids.shape[2])
    scores, ids = (taken(x.reshape(order.shape), order).reshape(x.shape) for x in (scores, ids))
    return Candidates(scores, ids, (~forbidden).sum(axis=2))


def first(found: Candidates, count: int) -> Candidates:
    scores, ids, counts = found
    if count >= ids.shape[2]:
        return found
    return Candidates(scores[..., :count], ids[..., :count], np.minimum(counts, count))


def nucleus(found: Candidates, options: Options, fewest: int) -> Candidates:
    """What sampling chooses among, after top_k, temperature and top_p."""
    scores, ids, counts = first(found, max(options.top_k, fewest)) if options.top_k else found
    scores = scores / np.float32(options.temperature)
    exists = np.arange(ids.shape[2]) < counts[..., None]
    weights = np.exp(np.where(exists, scores - scores[..., :1], -np.inf), dtype=np.float64)
    short = np.cumsum(weights, axis=2) < options.top_p * weights.sum(axis=2, keepdims=True)
    counts = np.minimum(np.maximum(short.sum(axis=2) + 1, fewest), counts)
    return first(Candidates(scores, ids, counts), counts.max())


def forced(found: Candidates, token: int, texts: np.ndarray) -> Candidates:
    """Leaves only `token`, at no cost, to the rows of the texts that are marked."""
    rows = texts[:, None, None]
    return Candidates(
        np.where(rows, np.float32(0), found.scores),
        np.where(rows, token, found.ids),
        np.where(rows[..., 0], 1, found.counts),
    )


def penalized_best(
    logits: np.ndarray, running: np.ndarray, count: int, options: Options
) -> list[np.ndarray]:
    """Top-k on the host, because repetition_penalty has to be applied before it.

    Transformers penalises the logits, but under beam search the log-probabilities.
    """
    scores, penalty = logits.reshape(*running.shape[:2], -1).copy(), options.repetition_penalty
    if options.num_beams > 1:
        scores -= scores.max(axis=2, keepdims=True)
        scores -= np.log(np.exp(scores).sum(axis=2, keepdims=True))
    tokens = np.where(running == NONE, running[..., -1:], running)
    seen = np.take_along_axis(scores, tokens, axis=2)
    np.put_along_axis(scores, tokens, np.where(seen < 0, seen * penalty, seen / penalty), axis=2)
    ids = np.sort(np.argpartition(-scores, count - 1, axis=2)[..., :count])
    order = np.argsort(-np.take_along_axis(scores, ids, axis=2), kind="stable")
    ids = np.take_along_axis(ids, order, axis=2)
    return [np.take_along_axis(scores, ids, axis=2), ids]
