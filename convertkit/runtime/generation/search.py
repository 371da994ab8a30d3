"""Choosing the next tokens of one text: greedily, by sampling, or by beam search.

The device gives each row's top-k tokens with their log-probabilities. k is raised by the number of
banned tokens, so that every rule can be applied here, to those k alone.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .options import Options

Stops = Callable[[list[int]], bool]


class Search:
    """Greedy search or sampling. `running` holds the unfinished sequences, with their prompt."""

    def __init__(
        self,
        prompt: list[int],
        options: Options,
        positions: int,
        vocabulary: int,
        stops: Stops | None = None,
        draw: int = 0,
    ) -> None:
        """`draw` tells apart the samples of one text under one seed."""
        self.options, self.vocabulary, self.start = options, vocabulary, len(prompt)
        self.least, self.most = options.lengths(len(prompt), positions)
        self.steps, self.stops = self.most - self.start, stops
        self.running, self.done = [list(prompt)], False
        seeds = np.random.SeedSequence(options.seed, spawn_key=(draw,) if draw else ())
        self.random = np.random.default_rng(seeds)
        self.width = 1  # how many candidates a row can contribute
        self.bans: list[set[int]] = []

    def results(self) -> list[list[int]]:
        return self.running[:1]

    def _ends(self, before: list[int], token: int) -> bool:
        if token in self.options.endings or len(before) + 1 >= self.most:
            return True
        return self.stops is not None and self.stops([*before, token])

    def penalized_best(self, logits: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Top-k on the host, because repetition_penalty has to be applied before it.

        Transformers penalises the logits, but under beam search the log-probabilities.
        """
        scores, penalty = logits[: len(self.running)].copy(), self.options.repetition_penalty
        if self.options.num_beams > 1:
            scores -= scores.max(axis=1, keepdims=True)
            scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
        for row, tokens in zip(scores, self.running, strict=True):
            seen = row[tokens]
            row[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
        ids = np.sort(np.argpartition(-scores, count - 1, axis=1)[:, :count], axis=1)
        order = np.argsort(-np.take_along_axis(scores, ids, axis=1), axis=1, kind="stable")
        ids = np.take_along_axis(ids, order, axis=1)
        return np.take_along_axis(scores, ids, axis=1), ids

    def _banned(self, tokens: list[int]) -> set[int]:
        banned = set(self.options.endings) if len(tokens) < self.least else set()
        if size := self.options.no_repeat_ngram_size:
            tail = tokens[len(tokens) - size + 1 :]
            banned.update(
                tokens[at]
                for at in range(size - 1, len(tokens))
                if tokens[at - size + 1 : at] == tail
            )
        return banned

    def wanted(self) -> int:
        """How many tokens of each row the next `advance` needs."""
        self.bans = list(map(self._banned, self.running))
        count = (
            max(self.options.top_k or self.vocabulary, self.width)
            if self.options.do_sample
            else self.width
        )
        return min(count + max(map(len, self.bans)), self.vocabulary)

    def _candidates(
        self, row: int, scores: np.ndarray, ids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        options, length = self.options, len(self.running[0])
        rules = ((options.forced_eos_token_id, self.most - 1), (options.forced_bos_token_id, 1))
        for token, position in rules:
            if token is not None and length == position:
                return np.zeros(1, np.float32), np.array([token])
        allowed = np.array([token not in self.bans[row] for token in ids.tolist()])
        scores, ids = (scores[allowed], ids[allowed]) if allowed.any() else (scores, ids)
        if not options.do_sample:
            return scores[: self.width], ids[: self.width]
        fewest = 1 if self.width == 1 else self.width // options.num_beams
        scores = scores[: max(options.top_k, fewest) if options.top_k else None] / np.float32(
            options.temperature
        )
        weights = np.exp(scores - scores[0], dtype=np.float64)
        count = max(
            int(np.searchsorted(np.cumsum(weights), options.top_p * weights.sum())) + 1, fewest
        )
        return scores[:count], ids[: len(scores[:count])]

    def _ranked(self, scores: np.ndarray) -> np.ndarray:
        """Indices by falling score. Adding Gumbel noise makes it a sample without replacement."""
        noise = self.random.gumbel(size=len(scores)) if self.options.do_sample else 0
        return np.argsort(-(scores + noise), kind="stable")

    def advance(self, scores: np.ndarray, ids: np.ndarray) -> list[int]:
        """Takes one step, and gives the row that each running sequence continues."""
        scores, ids = self._candidates(0, scores[0], ids[0])
        token = int(ids[self._ranked(scores)[0]])
        self.done = self._ends(self.running[0], token)
        self.running = [[*self.running[0], token]]
        return [0]


class BeamSearch(Search):
    def __init__(
        self,
        prompt: list[int],
        options: Options,
        positions: int,
        vocabulary: int,
        stops: Stops | None = None,
        draw: int = 0,
    ) -> None:
        super().__init__(prompt, options, positions, vocabulary, stops, draw)
        # Enough that a full set of beams goes on even if every beam's best tokens end it.
        self.width = max(2, 1 + len(options.endings)) * options.num_beams
        self.totals = np.zeros(1, np.float32)
        self.finished: list[tuple[float, list[int]]] = []

    def results(self) -> list[list[int]]:
        if self.done and self.finished:
            return [tokens for _, tokens in self.finished]
        return [self.running[0][: self.start]]

    def _normalized(self, total: np.float32, length: int) -> float:
        return float(total / np.float32((length - self.start) ** self.options.length_penalty))

    def advance(self, scores: np.ndarray, ids: np.ndarray) -> list[int]:
        options, length = self.options, len(self.running[0]) + 1
        found = [self._candidates(row, scores[row], ids[row]) for row in range(len(self.running))]
        totals = np.concatenate(
            [total + x for total, (x, _) in zip(self.totals, found, strict=True)]
        )
        origins = [
            (row, token) for row, (_, tokens) in enumerate(found) for token in tokens.tolist()
        ]
        going = []
        for place, number in enumerate(self._ranked(totals)[: self.width]):
            row, token = origins[number]
            if not self._ends(self.running[row], token):
                going.append(number)
            elif place < options.num_beams:
                self.finished.append(
                    (self._normalized(totals[number], length), [*self.running[row], token])
                )
        self.finished = sorted(self.finished, key=lambda entry: -entry[0])[: options.num_beams]
        going = sorted(going, key=lambda number: -totals[number])[: options.num_beams]
        if not going:
            self.done = True
            return [0]
        self.totals = totals[going]
        self.running = [[*self.running[origins[number][0]], origins[number][1]] for number in going]
        if len(self.finished) == options.num_beams:
            hopeful = options.early_stopping == "never" and options.length_penalty > 0
            best = self._normalized(self.totals[0], self.most if hopeful else length)
            self.done = options.early_stopping is True or best <= self.finished[-1][0]
        return [origins[number][0] for number in going]
