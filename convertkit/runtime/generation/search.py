"""Choosing the next tokens of a batch as Transformers does: greedily, by sampling, or with beams.

A step is a fixed number of NumPy calls. Only two things go text by text: sampling draws from each
text's own generator, so that batching changes no result, and stop strings need the tokenizer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from . import rules
from .hypotheses import NONE, Hypotheses, Move, best_first, extended, listed, taken
from .options import Options

Stops = Callable[[list[int]], bool]


class Search(Hypotheses):
    """Greedy search or sampling. Each start is repeated for its `draws` samples."""

    def __init__(
        self,
        starts: Sequence[list[int]],
        options: Options,
        positions: int,
        vocabulary: int,
        stops: Stops | None = None,
        draws: int = 1,
    ) -> None:
        starts = [start for start in starts for _ in range(draws)]
        self.options, self.vocabulary, self.stops = options, vocabulary, stops
        self.prompt_lengths = np.array([len(start) for start in starts])
        limits = [options.lengths(len(start), positions) for start in starts]
        limits = [(min(least, most), most) for least, most in limits]
        self.fewest_steps, self.most_steps = np.array(limits).T - self.prompt_lengths
        super().__init__(starts, int(self.most_steps.max()), np.float32)
        # The steps at which a rule applies to some text. Other steps spend no NumPy call on it.
        self._may_all_end = int(self.fewest_steps.max())
        self._last_steps = set(self.most_steps.tolist())
        self._endings = np.array(options.endings, np.int64)
        self.generators = [
            np.random.default_rng(
                np.random.SeedSequence(options.seed, spawn_key=(n % draws,) if n % draws else ())
            )
            for n in range(len(starts) if options.do_sample else 0)
        ]
        self.width = 1  # how many candidates a row can contribute
        self.bans = self.running[..., :0]

    def results(self) -> list[list[list[int]]]:
        results = list(self.settled)
        for text, rows in zip(self.texts, self.running, strict=True):
            results[text] = [listed(rows[0])]
        return results

    def wanted(self) -> int:
        options, count = self.options, self.width
        too_short = None
        if self.step < self._may_all_end:
            too_short = self.step < self.fewest_steps[self.texts]
        self.bans = rules.banned(self.running, too_short, options)
        if options.do_sample:
            count = max(options.top_k or self.vocabulary, count)
        return int(min(count + self.bans.shape[2], self.vocabulary))

    def _candidates(self, scores: np.ndarray, ids: np.ndarray) -> rules.Candidates:
        options, found = self.options, rules.allowed(scores, ids, self.bans, self.vocabulary)
        if options.do_sample:
            found = rules.nucleus(found, options, self.width // options.num_beams)
        else:
            found = rules.first(found, self.width)
        if options.forced_bos_token_id is not None and self.step == 0:
            second = self.prompt_lengths[self.texts] == 1
            found = rules.forced(found, options.forced_bos_token_id, second)
        if options.forced_eos_token_id is not None and self.step + 1 in self._last_steps:
            last = self.step + 1 == self.most_steps[self.texts]
            found = rules.forced(found, options.forced_eos_token_id, last)
        return found

    def _ranked(self, totals: np.ndarray, exists: np.ndarray) -> np.ndarray:
        """The best places. Adding Gumbel noise makes them a sample without replacement."""
        if self.generators:
            counts = zip(self.texts, exists.sum(axis=1), strict=True)
            noise = [self.generators[text].gumbel(size=count) for text, count in counts]
            totals = totals.astype(np.float64)
            totals[exists] += np.concatenate(noise)
        return best_first(totals, exists, self.width)

    def _grown(self, scores: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each text's `width` best continuations: sequences, totals, parents, and which exist."""
        scores, ids, counts = self._candidates(scores, ids)
        texts, _, columns = ids.shape
        exists = (np.arange(columns) < (counts * self.exists)[..., None]).reshape(texts, -1)
        totals = (self.totals[..., None] + scores).reshape(texts, -1)
        places = self._ranked(totals, exists)
        parents = places // columns
        sequences = extended(taken(self.running, parents), taken(ids.reshape(texts, -1), places))
        self.step += 1
        return sequences, taken(totals, places), parents, taken(exists, places)

    def _ending(self, sequences: np.ndarray, exists: np.ndarray) -> np.ndarray:
        ends: np.ndarray = (sequences[..., -1:] == self._endings).any(axis=2)
        if self.step in self._last_steps:
            ends |= (self.step == self.most_steps[self.texts])[:, None]
        if self.stops is not None:
            undecided = exists & ~ends
            ends[undecided] = [self.stops(listed(tokens)) for tokens in sequences[undecided]]
        return ends & exists

    def advance(self, scores: np.ndarray, ids: np.ndarray) -> Move:
        if self.options.do_sample:
            sequences = self._grown(scores, ids)[0]
        else:  # the one candidate that is left
            sequences = extended(self.running, self._candidates(scores, ids).ids[..., 0])
            self.step += 1
        done = self._ending(sequences, self.exists)[:, 0]
        (kept,) = (~done).nonzero()
        if len(kept) < len(done):
            for text, rows in zip(self.texts[done], sequences[done], strict=True):
                self.settled[text] = [listed(rows[0])]
            self.texts, sequences = self.texts[kept], sequences[kept]
            self.exists, self.totals = self.exists[kept], self.totals[kept]
        self.running = sequences
        return Move(kept, np.zeros((len(kept), 1), np.intp))


class BeamSearch(Search):
    """`finished` holds each text's best ended sequences, by falling `finished_scores`."""

    def __init__(
        self,
        starts: Sequence[list[int]],
        options: Options,
        positions: int,
        vocabulary: int,
        stops: Stops | None = None,
    ) -> None:
        super().__init__(starts, options, positions, vocabulary, stops)
        # Enough that a full set of beams goes on even if every beam's best tokens end it.
        self.width = max(2, 1 + len(options.endings)) * options.num_beams
        shape = len(starts), options.num_beams
        self.finished = np.full((*shape, self.running.shape[2]), NONE, np.int32)
        self.finished_scores = np.zeros(shape, np.float32)
        self.finished_exists = np.zeros(shape, bool)
        self.longest_penalty = np.array([self._penalty(n) for n in self.most_steps.tolist()])

    def results(self) -> list[list[list[int]]]:
        return self.settled

    def _penalty(self, steps: int) -> np.float32:
        with np.errstate(over="ignore"):
            return np.float32(steps**self.options.length_penalty)

    def _finish(self, sequences: np.ndarray, totals: np.ndarray, ends: np.ndarray) -> None:
        self.finished = extended(self.finished, NONE)
        if not ends.any():
            return
        scores = np.hstack([self.finished_scores, totals / self._penalty(self.step)])
        exists = np.hstack([self.finished_exists, ends])
        places = best_first(scores, exists, self.options.num_beams)
        self.finished = taken(np.hstack([self.finished, sequences]), places)
        self.finished_scores, self.finished_exists = taken(scores, places), taken(exists, places)

    def _is_decided(self, best: np.ndarray) -> np.ndarray:
        """Which texts can stop, given the `best` total among their running beams.

        Transformers stops once all its beams have finished, and by default only if the best running
        one now scores below them. Totals only fall, so a text can stop sooner, with the same
        results, if no length would lift that beam above the sequences that are returned.
        """
        options, scores, exists = self.options, self.finished_scores, self.finished_exists
        with np.errstate(all="ignore"):
            present = highest = best / self._penalty(self.step)
            if options.length_penalty > 0:
                highest = best / self.longest_penalty[self.texts]
        hope = highest if options.early_stopping == "never" else present
        stops = exists[:, -1] & ((options.early_stopping is True) | (hope <= scores[:, -1]))
        last = options.num_return_sequences - 1
        return np.asarray(stops | (exists[:, last] & (highest <= scores[:, last])))

    def advance(self, scores: np.ndarray, ids: np.ndarray) -> Move:
        beams = self.options.num_beams
        sequences, totals, parents, exists = self._grown(scores, ids)
        ends = self._ending(sequences, exists)
        self._finish(sequences[:, :beams], totals[:, :beams], ends[:, :beams])
        going = exists & ~ends
        done = ~going.any(axis=1)
        if self.finished_exists.any():
            done |= self._is_decided(np.where(going, totals, -np.inf).max(axis=1))
        if done.any():
            for place in np.flatnonzero(done):
                found = self.finished[place][self.finished_exists[place]]
                self.settled[self.texts[place]] = [listed(tokens) for tokens in found]
            self.finished, self.finished_scores, self.finished_exists = (
                x[~done] for x in (self.finished, self.finished_scores, self.finished_exists)
            )
        return self._go_on(done, sequences, totals, parents, going, beams)
