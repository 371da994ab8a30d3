"""GluonNLP's beam search, for its translation models.

It differs from Transformers' in its length penalty, and in that a finished hypothesis keeps its
place in the beam until better ones push it out.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import BadInput, nearest
from .options import check_value


@dataclass(frozen=True)
class TranslationOptions:
    decoder_start_token_id: int
    eos_token_id: int
    num_beams: int = 4
    lp_alpha: float = 1.0
    lp_k: float = 5
    max_length: int | None = None  # in steps; without it, a * the source's length + b
    max_length_a: int = 0
    max_length_b: int = 200
    num_return_sequences: int = 1

    def steps(self, source_length: int) -> int:
        return self.max_length or max(self.max_length_a * source_length + self.max_length_b, 1)


TRANSLATION_KEYS = tuple(field.name for field in dataclasses.fields(TranslationOptions))


def resolve_translation(
    defaults: Mapping[str, Any], given: Mapping[str, Any], vocabulary: int
) -> TranslationOptions:
    """Merges and checks the options. A value of None keeps the bundle's default."""
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        if name not in TRANSLATION_KEYS:
            raise BadInput(
                f"this model searches as GluonNLP does, which has no option {name}."
                f"{nearest(name, TRANSLATION_KEYS)} It takes: {', '.join(TRANSLATION_KEYS)}."
            )
        if name == "eos_token_id" and isinstance(value, list | tuple):
            raise BadInput("this model takes a single eos_token_id")
        check_value(name, value, vocabulary)
    values = dict(defaults)
    if given.keys() & {"max_length_a", "max_length_b"}:
        values.pop("max_length", None)
    values |= given
    if missing := [name for name in TRANSLATION_KEYS[:2] if name not in values]:
        raise BadInput(
            f"the bundle does not know its {' and '.join(missing)}. Pass them as options, or "
            "convert the model with --vocab and --target-vocab."
        )
    options = TranslationOptions(**values)
    if options.num_return_sequences > options.num_beams:
        raise BadInput(f"num_return_sequences can be at most num_beams={options.num_beams}")
    return options


class _Hypothesis(NamedTuple):
    score: float  # the total over the length penalty
    total: float  # of the log-probabilities
    tokens: list[int]
    parent: int | None  # the row that it continues; None once it has ended


class TranslationSearch:
    """The search for one text. `running` holds the hypotheses that have not ended, best first."""

    def __init__(self, source_length: int, options: TranslationOptions, vocabulary: int) -> None:
        self.options, self.steps = options, options.steps(source_length)
        self.width = min(options.num_beams, vocabulary)
        self.beam = [_Hypothesis(0.0, 0.0, [options.decoder_start_token_id], 0)]
        self.running, self.done = [self.beam[0].tokens], False

    def wanted(self) -> int:
        return self.width

    def results(self) -> list[list[int]]:
        """The hypotheses, best first. One cut by the length limit gets an unscored end token."""
        if not self.done:
            return [[self.options.decoder_start_token_id]]
        end = [self.options.eos_token_id]
        return [x.tokens + end * (x.parent is not None) for x in self.beam]

    def advance(self, scores: np.ndarray, ids: np.ndarray) -> list[int]:
        """Takes one step, and gives the row that each running hypothesis continues."""
        options, step = self.options, len(self.running[0])
        live = [x for x in self.beam if x.parent is not None]
        totals = np.array([x.total for x in live])[:, None] + scores[: len(live), : self.width]
        penalty = ((options.lp_k + step) / (options.lp_k + 1)) ** options.lp_alpha
        grown = []
        for place in np.argsort(-totals, axis=None, kind="stable")[: options.num_beams].tolist():
            row, column = divmod(place, self.width)
            total, token = float(totals[row, column]), int(ids[row, column])
            parent = None if token == options.eos_token_id else row
            grown.append(_Hypothesis(total / penalty, total, [*live[row].tokens, token], parent))
        ended = [x for x in self.beam if x.parent is None]
        self.beam = sorted(grown + ended, key=lambda x: -x.score)[: options.num_beams]
        parents = [x.parent for x in self.beam if x.parent is not None]
        self.done = not parents or step == self.steps
        if self.done:
            return [0]
        self.running = [x.tokens for x in self.beam if x.parent is not None]
        return parents
