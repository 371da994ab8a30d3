"""Running counts of one bundle's answers, which take the same memory for any number of rows."""

from __future__ import annotations

import math
import random
import re
import string
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convertkit.rows.agreement import Answer, Difference, as_answer, difference, in_words
from convertkit.rows.columns import Row

_MOST_DETAILS = 500  # changed rows that are kept with their texts
_LONGEST_SHOWN = 2000  # characters of a text
_MOST_POINTS = 1500


@dataclass(frozen=True)
class Change:
    """A row whose answer is not the baseline's."""

    row: int
    id: object
    text: str
    pair: str | None
    old: str
    new: str
    gold: str | None


@dataclass(frozen=True)
class Point:
    old: float
    new: float
    agrees: bool


def _shown(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "…"


@dataclass
class Agreement:
    """A bundle's answers against one baseline's."""

    rows: int = 0
    largest_change: float | None = None
    changed: array[int] = field(default_factory=lambda: array("q"))
    changes: list[Change] = field(default_factory=list)  # the first of them
    points: list[Point] = field(default_factory=list)  # a fair sample of the rows' scores
    _scored: int = 0
    _random: random.Random = field(default_factory=lambda: random.Random(0))

    @property
    def share(self) -> float:
        return 1 - len(self.changed) / self.rows

    def add(self, row: Row, old: Answer, new: Answer, found: Difference) -> None:
        self.rows += 1
        if found.change is not None:
            change = math.inf if math.isnan(found.change) else found.change
            self.largest_change = max(change, self.largest_change or 0)
        if found.scores:
            self._sample(Point(*found.scores[-1], found.agrees))
        if found.agrees:
            return
        self.changed.append(row.number)
        if len(self.changes) < _MOST_DETAILS:
            gold = None if row.gold is None else in_words(as_answer(row.gold, new), new)
            texts = _shown(row.text), row.pair and _shown(row.pair)
            answers = _shown(in_words(old, new)), _shown(in_words(new, new))
            self.changes.append(Change(row.number, row.id, *texts, *answers, gold))

    def _sample(self, point: Point) -> None:
        """Keeps a uniform sample of the points, by reservoir sampling."""
        self._scored += 1
        if len(self.points) < _MOST_POINTS:
            self.points.append(point)
        elif (place := self._random.randrange(self._scored)) < _MOST_POINTS:
            self.points[place] = point


def _as_squad_scores(answer: object) -> list[str]:
    """The words that SQuAD's exact match compares: no letter case, punctuation or articles."""
    bare = str(answer).lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


@dataclass
class Accuracy:
    """Answers against the true ones. For a model that gives one number, their correlation."""

    rows: int = 0
    right: int = 0
    _moments: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))

    def add(self, gold: Any, answer: Answer, like: Answer) -> None:
        """Counts one answer against the true one.

        `answer` may be a recorded one with only some keys. `like` is a bundle's whole answer to the
        same row, and shows which head gave it.
        """
        if like.keys() - {"truncated"} == {"score"}:
            given = as_answer(gold, like)["score"], float(answer.get("score", answer.get("label")))
            self._moments += np.outer([1, *given], [1, *given])
            return
        self.rows += 1
        if "answer" in like:
            allowed = gold.get("text", []) if isinstance(gold, Mapping) else gold
            allowed = (allowed or [""]) if isinstance(allowed, list) else [allowed]
            self.right += _as_squad_scores(answer.get("answer")) in map(_as_squad_scores, allowed)
        elif "scores" in like:
            self.right += in_words(as_answer(gold, like), like) == in_words(answer, like)
        elif found := difference(as_answer(gold, like), {**like, **answer}):
            self.right += found.agrees

    @property
    def share(self) -> float | None:
        return self.right / self.rows if self.rows else None

    @property
    def correlation(self) -> float | None:
        if not (count := self._moments[0, 0]):
            return None
        means = self._moments[0, 1:] / count
        (a, both), (_, b) = self._moments[1:, 1:] / count - np.outer(means, means)
        return float(both / math.sqrt(a * b)) if a > 0 and b > 0 else None
