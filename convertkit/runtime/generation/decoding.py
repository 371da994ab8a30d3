"""Drives the compiled encoder and one-step decoder.

Keys and values are appended to a pool and never move. A table lists, for each beam, the pool
entries of its past, so reordering beams only reorders that table.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import BadInput
from ..library import Library, magnitude
from .options import resolve
from .search import BeamSearch, Search

Settings = Mapping[str, Any]

_LARGEST_POOL = 2**24


class Decoder:
    """`context` is the sources and their lengths, or how much each prompt is padded on the left."""

    def __init__(
        self, library: Library, settings: Settings, context: Sequence[np.ndarray], entries: int
    ) -> None:
        if entries > _LARGEST_POOL:
            raise BadInput(f"texts times beams times length is over the limit of {_LARGEST_POOL:,}")
        self.library = library
        tensors = [library.tensor(x) for x in context]
        self.fixed = (
            tensors if settings["decoder_only"] else [tensors[1], *library.call("encode", *tensors)]
        )
        heads, size = settings["heads"], settings["head_size"]
        self.pools = [library.empty((heads, entries, size)) for _ in range(2 * settings["layers"])]
        self.table = np.empty((len(context[0]), 1, 0), np.int32)
        self.used = 0
        self._context_size = context[0].size

    def step(self, tokens: np.ndarray) -> Any:
        """Feeds (texts, beams, new) tokens, and gives each beam's next logits, on the device."""
        entries = np.arange(self.used, self.used + tokens.size, dtype=np.int32).reshape(
            tokens.shape
        )
        new, table, places = map(
            self.library.tensor, (tokens.astype(np.int32), self.table, entries)
        )
        (logits,) = self.library.call("step", new, *self.fixed, table, places, *self.pools)
        self.table, self.used = (
            np.concatenate([self.table, entries], axis=2),
            self.used + tokens.size,
        )
        return logits

    def best(self, logits: Any, count: int) -> list[np.ndarray]:
        results = self.library.call("rank", logits, self.library.tensor(np.empty(count, np.int8)))
        return [self.library.array(x).reshape(*self.table.shape[:2], count) for x in results]

    def candidates(self, tokens: np.ndarray, count: int) -> list[np.ndarray]:
        """`step` and then `best`, in one turn on a replica."""
        size = (
            "candidates",
            *map(magnitude, (tokens.size, self.used, self._context_size, int(count))),
        )
        return self.library.on_replica(lambda: self.best(self.step(tokens), count), size)

    def follow(self, parents: np.ndarray) -> None:
        self.table = self.table[np.arange(len(parents))[:, None], parents]


def _padded(rows: Sequence[list[int]], on_left: bool) -> np.ndarray:
    width = max(map(len, rows))
    return np.array(
        [[0] * (width - len(x)) + x if on_left else x + [0] * (width - len(x)) for x in rows],
        np.int32,
    )


def _filled(rows: list[list[int]]) -> np.ndarray:
    """A text with fewer beams than the others repeats its first."""
    width = max(map(len, rows))
    return np.array([row + row[:1] * (width - len(row)) for row in rows])


def generate(
    library: Library, settings: Settings, prompts: list[list[int]], given: Settings
) -> Iterator[list[list[int]]]:
    """After each step, what is settled of each result. Each text comes out as it would alone."""
    options = resolve(settings["defaults"], given, settings["vocabulary"])
    padded = _padded(prompts, on_left=settings["decoder_only"])
    lengths = np.array(list(map(len, prompts)), np.int32)
    if settings["decoder_only"]:
        starts, context = prompts, [padded.shape[1] - lengths]
    elif options.decoder_start_token_id is None:
        raise BadInput("the model needs the option decoder_start_token_id")
    else:
        starts, context = [[options.decoder_start_token_id]] * len(prompts), [padded, lengths]
    kind = BeamSearch if options.num_beams > 1 else Search
    searches = [
        kind(start, options, settings["positions"], settings["vocabulary"]) for start in starts
    ]
    tokens = _padded(starts, on_left=True)[:, None]
    steps = max(search.most - search.start for search in searches)
    decoder = Decoder(
        library, settings, context, tokens.size + (steps - 1) * len(prompts) * options.num_beams
    )
    while not all(search.done for search in searches):
        count = max(search.wanted() for search in searches if not search.done)
        ranked = zip(searches, *decoder.candidates(tokens, count), strict=True)
        parents = [
            [0] if search.done else search.advance(scores, ids) for search, scores, ids in ranked
        ]
        decoder.follow(_filled(parents))
        tokens = _filled(
            [
                [x[-1] for x in search.running[: len(rows)]]
                for search, rows in zip(searches, parents, strict=True)
            ]
        )[..., None]
        yield [search.result() for search in searches]


def teacher_forced(
    library: Library, settings: Settings, inputs: Sequence[np.ndarray]
) -> np.ndarray:
    """The `lm` head's logits, computed by generation's own steps. Padded positions are 0."""
    target = inputs[0] if settings["decoder_only"] else inputs[2]
    context = [np.zeros(len(target), np.int32)] if settings["decoder_only"] else inputs[:2]
    decoder = Decoder(library, settings, context, max(target.size, 1))
    logits = np.zeros((*target.shape, settings["vocabulary"]), np.float32)
    for position in range(target.shape[1]):
        logits[:, position] = library.array(decoder.step(target[:, None, position : position + 1]))
    if not settings["decoder_only"]:
        logits[np.arange(target.shape[1]) >= inputs[3][:, None]] = 0
    return logits
