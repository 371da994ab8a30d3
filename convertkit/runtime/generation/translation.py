"""GluonNLP's beam search, for its translation models.

It differs from Transformers' in its length penalty, and in that a finished hypothesis keeps its
place in the beam until better ones push it out.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import BadInput
from .hypotheses import NONE, Hypotheses, Move, best_first, extended, listed, taken
from .options import check_returned, checked_overrides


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
    given = checked_overrides(given, TRANSLATION_KEYS, "GluonNLP", vocabulary)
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
    check_returned(options.num_return_sequences, options.num_beams)
    return options


class TranslationSearch(Hypotheses):
    """A text's beam is its running hypotheses and its `ended` ones. Each kind is best first."""

    def __init__(
        self, source_lengths: Sequence[int], options: TranslationOptions, vocabulary: int
    ) -> None:
        texts, limits = len(source_lengths), [options.steps(n) for n in source_lengths]
        super().__init__([[options.decoder_start_token_id]] * texts, max(limits), np.float64)
        self.options, self.most_steps = options, np.array(limits)
        self.width = min(options.num_beams, vocabulary)
        self.ended = np.empty((texts, 0, 1), np.int32)
        self.ended_scores, self.ended_exists = np.empty((texts, 0)), np.empty((texts, 0), bool)

    def wanted(self) -> int:
        return self.width

    def advance(self, scores: np.ndarray, ids: np.ndarray) -> Move:
        options, texts, beams = self.options, len(self.texts), self.options.num_beams
        self.step += 1
        totals = (self.totals[..., None] + scores).reshape(texts, -1)
        exists = self.exists.repeat(self.width, axis=1)
        places = best_first(totals, exists, beams)
        totals, exists, parents = taken(totals, places), taken(exists, places), places // self.width
        tokens = taken(ids.reshape(texts, -1), places)
        grown = extended(taken(self.running, parents), tokens)

        # These compete with the hypotheses that ended earlier.
        penalty = ((options.lp_k + self.step) / (options.lp_k + 1)) ** options.lp_alpha
        scores = np.hstack([totals / penalty, self.ended_scores])
        exists = np.hstack([exists, self.ended_exists])
        beam = best_first(scores, exists, beams)
        sequences = taken(np.hstack([grown, extended(self.ended, NONE)]), beam)
        scores, exists = taken(scores, beam), taken(exists, beam)
        going = exists & (sequences[..., -1] != NONE) & (sequences[..., -1] != options.eos_token_id)

        done = ~going.any(axis=1) | (self.step == self.most_steps[self.texts])
        for place in np.flatnonzero(done):
            # A hypothesis that the length limit cuts gets an unscored end token.
            self.settled[self.texts[place]] = [
                listed(sequences[place, n]) + [options.eos_token_id] * bool(going[place, n])
                for n in np.flatnonzero(exists[place])
            ]
        self.ended, self.ended_scores = sequences[~done], scores[~done]
        self.ended_exists = (exists & ~going)[~done]
        origin = np.where(going, beam, 0)
        totals, parents = taken(totals, origin), taken(parents, origin)
        return self._go_on(done, sequences, totals, parents, going, beams)
