"""The search of sockeye.translate, for the models of Sockeye 2.

A finished hypothesis keeps its place in the beam. Its score is then divided by the length penalty,
and competes with the plain sums of the running ones. The padding token ends a hypothesis as the end
token does, and at the length limit only the end token may follow. No token is banned otherwise. A
text that is too long is translated in chunks, whose translations are joined.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import BadInput
from ..format.schema import Generation
from ..library import Library
from ..text.tokenizing import Prompt, Text
from .batching import Batch
from .decoding import Stepper
from .hypotheses import NONE, Hypotheses, Move, best_first, extended, listed, taken
from .options import check_returned, checked_overrides

_PAD, _BOS, _EOS = 0, 2, 3  # in every vocabulary of Sockeye
_CHUNKS_AT_ONCE = 32  # unless a call has more texts. It bounds the memory that a long text takes.


@dataclass(frozen=True)
class SockeyeOptions:
    num_beams: int
    lp_alpha: float  # --length-penalty-alpha
    lp_k: float  # --length-penalty-beta
    length_ratio: float  # the most steps for each token of the source, with its end token
    max_input_length: int  # the tokens of a chunk, without its end token
    max_length: int | None = None  # --max-output-length, which replaces length_ratio
    num_return_sequences: int = 1

    def steps(self, source_length: int) -> int:
        """The most tokens of a translation, with its end token."""
        if self.max_length is not None:
            return self.max_length + 1
        return math.ceil(self.length_ratio * source_length)


SOCKEYE_KEYS = tuple(field.name for field in dataclasses.fields(SockeyeOptions))


def resolve_sockeye(
    defaults: Mapping[str, Any], given: Mapping[str, Any], vocabulary: int
) -> SockeyeOptions:
    """Merges and checks the options. A value of None keeps the bundle's default."""
    given = checked_overrides(given, SOCKEYE_KEYS, "Sockeye", vocabulary)
    values = dict(defaults)
    if "length_ratio" in given:
        values.pop("max_length", None)
    options = SockeyeOptions(**(values | given))
    if options.max_input_length > (most := defaults["max_input_length"]):
        raise BadInput(f"max_input_length can be at most this bundle's own, which is {most}")
    check_returned(options.num_return_sequences, options.num_beams)
    return options


class SockeyeSearch(Hypotheses):
    """A text's beam is its running hypotheses and its `ended` ones. Results have no start token."""

    def __init__(self, limits: Sequence[int], options: SockeyeOptions, vocabulary: int) -> None:
        texts = len(limits)
        super().__init__([[_BOS]] * texts, max(limits), np.float32)
        self.options, self.most_steps = options, np.array(limits)
        self.width = min(options.num_beams, vocabulary)
        self.ended = np.empty((texts, 0, 1), np.int32)
        self.ended_scores = np.empty((texts, 0), np.float32)
        self.ended_exists = np.empty((texts, 0), bool)

    def wanted(self) -> int:
        return self.width

    @property
    def must_end(self) -> np.ndarray:
        """Which texts take their last step next."""
        return np.asarray(self.step + 1 == self.most_steps[self.texts])

    def last_candidates(self, logits: np.ndarray) -> list[np.ndarray]:
        """Top-k on the host, because texts that must end need the end token's score at any rank."""
        scores = logits.reshape(*self.exists.shape, -1)
        scores = scores - scores.max(axis=2, keepdims=True)
        scores -= np.log(np.exp(scores).sum(axis=2, keepdims=True))
        ids = np.sort(np.argpartition(-scores, self.width - 1, axis=2)[..., : self.width])
        ids[self.must_end] = _EOS
        return [np.take_along_axis(scores, ids, axis=2), ids]

    def advance(self, scores: np.ndarray, ids: np.ndarray) -> Move:
        options, texts, beams = self.options, len(self.texts), self.options.num_beams
        allowed = ~self.must_end[:, None, None] | (np.arange(self.width) == 0)
        self.step += 1
        totals = (self.totals[..., None] + scores).reshape(texts, -1)
        exists = (self.exists[..., None] & allowed).reshape(texts, -1)
        places = best_first(totals, exists, beams)
        totals, exists, parents = taken(totals, places), taken(exists, places), places // self.width
        grown = extended(taken(self.running, parents), taken(ids.reshape(texts, -1), places))

        # These compete with the hypotheses that ended earlier, before their own length penalty.
        scores = np.hstack([totals, self.ended_scores])
        exists = np.hstack([exists, self.ended_exists])
        beam = best_first(scores, exists, beams)
        sequences = taken(np.hstack([grown, extended(self.ended, NONE)]), beam)
        scores, exists = taken(scores, beam), taken(exists, beam)
        ends = np.isin(sequences[..., -1], (_PAD, _EOS))
        going = exists & ~ends & (sequences[..., -1] != NONE)
        penalty = ((options.lp_k + self.step) / (options.lp_k + 1)) ** options.lp_alpha
        scores = np.where(ends, scores / np.float64(penalty), scores).astype(np.float32)

        done, ranks = ~going.any(axis=1), best_first(scores, exists, beams)
        for place in np.flatnonzero(done):
            self.settled[self.texts[place]] = [
                listed(sequences[place, n, 1:]) for n in ranks[place] if exists[place, n]
            ]
        self.ended, self.ended_scores = sequences[~done], scores[~done]
        self.ended_exists = (exists & ~going)[~done]
        parents = taken(parents, np.where(going, beam, 0))
        return self._go_on(done, sequences, scores, parents, going, beams)


def _chunks(reader: Text, prompt: Prompt, size: int, truncate: bool) -> list[list[int]]:
    """The sources that a prompt is translated as. Ids are one source, with their own end token."""
    if not isinstance(prompt, str):
        return [reader.ids(prompt, truncate)]
    tokens = reader.pieces(prompt)
    if truncate:
        tokens = tokens[: min(size, reader.room(paired=False))]
    starts = range(0, len(tokens), size)
    return [reader.ids(reader.joined(tokens[n : n + size]).ids) for n in starts]


class SockeyeBatch(Batch):
    """The search of one call, over the chunks of all its prompts. An empty text has no chunk."""

    search: SockeyeSearch

    def __init__(
        self,
        settings: Generation,
        reader: Text,
        prompts: Sequence[Prompt],
        given: Mapping[str, object],
        truncate: bool,
    ) -> None:
        self.settings = settings
        self.options = options = resolve_sockeye(
            settings["defaults"], given, settings["vocabulary"]
        )
        self.beams, self.returned = options.num_beams, options.num_return_sequences
        self.chunks = [
            (number, chunk)
            for number, prompt in enumerate(prompts)
            for chunk in _chunks(reader, prompt, options.max_input_length, truncate)
        ]
        most = max((options.steps(len(chunk)) for _, chunk in self.chunks), default=0)
        if most > settings["positions"]:
            raise BadInput(
                f"the result could have {most:,} tokens, and the bundle has "
                f"{settings['positions']:,} positions; pass a lower max_length"
            )
        self.joined: list[list[list[int]]] = [[[] for _ in range(self.returned)] for _ in prompts]

    def results(self) -> list[list[list[int]]]:
        return self.joined

    def _candidates(self, decoder: Stepper, tokens: np.ndarray) -> list[np.ndarray]:
        if self.search.must_end.any():
            return self.search.last_candidates(decoder.logits(tokens))
        return decoder.candidates(tokens, self.search.wanted())

    def steps(self, library: Library) -> Iterator[None]:
        size = max(_CHUNKS_AT_ONCE, len(self.joined))
        for start in range(0, len(self.chunks), size):
            group = self.chunks[start : start + size]
            self.prompts = [chunk for _, chunk in group]
            limits = [self.options.steps(len(chunk)) for chunk in self.prompts]
            self.search = SockeyeSearch(limits, self.options, self.settings["vocabulary"])
            yield from super().steps(library)
            for (number, _), found in zip(group, self.search.results(), strict=True):
                for rank, tokens in enumerate(self.joined[number]):
                    # The chunk's translation replaces the end token of the one before. A short
                    # limit can leave fewer translations than were asked for.
                    tokens[-1:] = found[min(rank, len(found) - 1)]
            yield
