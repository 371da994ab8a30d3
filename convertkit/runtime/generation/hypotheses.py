"""What all searches share. Their state is arrays of (texts, beams, ...), for the unfinished texts.

Texts can differ in their lengths and in their number of beams. Token arrays are filled up with
`NONE`, and every array of scores has a mask that says which of them exist.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

NONE = -1


class Move(NamedTuple):
    """How the rows of the next step follow from those of the last."""

    kept: np.ndarray  # the texts that go on, by their place in the last step
    parents: np.ndarray  # for each of those and each beam, the beam that it continues


def padded(rows: Sequence[list[int]], filler: int, on_left: bool) -> np.ndarray:
    array = np.full((len(rows), max(map(len, rows))), filler, np.int32)
    for line, row in zip(array, rows, strict=True):
        line[slice(len(line) - len(row), None) if on_left else slice(len(row))] = row
    return array


def listed(tokens: np.ndarray) -> list[int]:
    return list(tokens[tokens != NONE].tolist())


@functools.lru_cache(maxsize=256)
def _row_numbers(count: int) -> np.ndarray:
    return np.arange(count)[:, None]


def taken(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each text, these places of its second axis."""
    return array[_row_numbers(len(array)), places]


def best_first(scores: np.ndarray, exists: np.ndarray, count: int) -> np.ndarray:
    """The places of each text's `count` highest scores. Ties keep their order."""
    return np.lexsort((-scores, ~exists))[:, :count]


def extended(tokens: np.ndarray, last: np.ndarray | int) -> np.ndarray:
    """Sequences with one more token each."""
    longer = np.empty((*tokens.shape[:2], tokens.shape[2] + 1), tokens.dtype)
    longer[..., :-1], longer[..., -1] = tokens, last
    return longer


class Hypotheses:
    """The search of a whole batch. A text leaves the arrays once its results are settled."""

    def __init__(self, starts: Sequence[list[int]], steps: int, score_dtype: type) -> None:
        self.steps, self.step = steps, 0  # the most that any text takes, and those taken
        self.texts = np.arange(len(starts))  # the unfinished ones, by their place in the batch
        self.running = padded(starts, NONE, on_left=True)[:, None]
        self.exists = np.ones((len(starts), 1), bool)
        self.totals: np.ndarray = np.zeros((len(starts), 1), score_dtype)  # of log-probabilities
        self.settled = [[list(start)] for start in starts]

    @property
    def done(self) -> bool:
        return not len(self.texts)

    def results(self) -> list[list[list[int]]]:
        """For each text, what is settled so far, the best sequence first."""
        return self.settled

    def wanted(self) -> int:
        """How many of each row's best tokens the next `advance` needs."""
        raise NotImplementedError

    def advance(self, scores: np.ndarray, ids: np.ndarray) -> Move:
        """Takes one step, given the log-probabilities and ids of each row's best tokens."""
        raise NotImplementedError

    def _go_on(
        self,
        done: np.ndarray,
        sequences: np.ndarray,
        totals: np.ndarray,
        parents: np.ndarray,
        going: np.ndarray,
        beams: int,
    ) -> Move:
        """Drops the texts that are done. The others run their best candidates that are `going`."""
        (kept,) = (~done).nonzero()
        if len(kept) < len(done):
            self.texts, going, totals = self.texts[kept], going[kept], totals[kept]
        places = best_first(totals, going, beams)
        self.exists = taken(going, places)
        if not self.exists.all() or not len(kept):
            width = self.exists.sum(axis=1).max(initial=1)
            places, self.exists = places[:, :width], self.exists[:, :width]
            places = np.where(self.exists, places, places[:, :1])  # a spare row repeats the first
        rows = kept[:, None]
        self.totals, self.running = taken(totals, places), sequences[rows, places]
        return Move(kept, parents[rows, places])
