"""Runs the searches of several texts over one decoder. Batching changes no text's result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ..errors import BadInput
from ..library import Library
from ..schema import Generation
from .decoding import Stepper, open_decoder
from .options import resolve
from .search import BeamSearch, Search
from .stopping import StopStrings
from .translation import TranslationSearch, resolve_translation


def _padded(rows: Sequence[list[int]], on_left: bool) -> np.ndarray:
    width = max(map(len, rows))
    return np.array(
        [[0] * (width - len(x)) + x if on_left else x + [0] * (width - len(x)) for x in rows],
        np.int32,
    )


def _filled(rows: list[list[int]]) -> np.ndarray:
    """Pads each text's row to the same number of beams, by repeating its first beam."""
    width = max(map(len, rows))
    return np.array([row + row[:1] * (width - len(row)) for row in rows])


class Batch:
    """The searches of one call. `spell` decodes tokens to text, for stop_strings."""

    def __init__(
        self,
        settings: Generation,
        prompts: list[list[int]],
        given: Mapping[str, object],
        spell: Callable[[list[int]], str],
    ) -> None:
        self.settings, self.prompts, vocabulary = settings, prompts, settings["vocabulary"]
        self.searches: Sequence[Search | TranslationSearch]
        self.penalized = False
        if settings.get("search") == "gluonnlp":
            chosen = resolve_translation(settings["defaults"], given, vocabulary)
            self.beams, self.returned = chosen.num_beams, chosen.num_return_sequences
            self.searches = [TranslationSearch(len(x), chosen, vocabulary) for x in prompts]
            return
        options = resolve(settings["defaults"], given, vocabulary)
        self.beams, self.returned = options.num_beams, options.num_return_sequences
        self.penalized = options.repetition_penalty != 1
        if settings["decoder_only"]:
            starts = prompts
        elif options.decoder_start_token_id is None:
            raise BadInput("the model needs the option decoder_start_token_id")
        else:
            starts = [[options.decoder_start_token_id]] * len(prompts)
        stops = StopStrings(options.stops, spell) if options.stops else None
        # Without beams, each sample of a text is a search of its own.
        kind, draws = (BeamSearch, 1) if self.beams > 1 else (Search, self.returned)
        self.prompts = [prompt for prompt in prompts for _ in range(draws)]
        self.searches = [
            kind(start, options, settings["positions"], vocabulary, stops, draw)
            for start in starts
            for draw in range(draws)
        ]

    def results(self) -> list[list[list[int]]]:
        """What is settled so far: `returned` results for each prompt, the best beam first."""
        found, count = [search.results() for search in self.searches], self.returned
        if self.beams == 1:
            return [[x[0] for x in found[n : n + count]] for n in range(0, len(found), count)]
        # Forced tokens can leave fewer different results than beams.
        return [(x + x[-1:] * count)[:count] for x in found]

    def _candidates(self, decoder: Stepper, tokens: np.ndarray) -> list[Sequence[np.ndarray]]:
        """For each search, the scores and the ids of each row's best tokens."""
        count = max(search.wanted() for search in self.searches if not search.done)
        if not self.penalized:
            return list(zip(*decoder.candidates(tokens, count), strict=True))
        logits = decoder.library.array(decoder.step(tokens)).reshape(*decoder.beams, -1)
        return [
            search.penalized_best(rows, count)
            if isinstance(search, Search) and not search.done
            else ()
            for search, rows in zip(self.searches, logits, strict=True)
        ]

    def steps(self, library: Library) -> Iterator[None]:
        """Yields after each step."""
        searches, decoder_only = self.searches, self.settings["decoder_only"]
        padded = _padded(self.prompts, on_left=decoder_only)
        lengths = np.array(list(map(len, self.prompts)), np.int32)
        context = [padded.shape[1] - lengths] if decoder_only else [padded, lengths]
        tokens = _padded([search.running[0] for search in searches], on_left=True)[:, None]
        later = (max(search.steps for search in searches) - 1) * len(searches) * self.beams
        decoder = open_decoder(library, self.settings, context, tokens.size + later)
        while not all(search.done for search in searches):
            parents = [
                [0] if search.done else search.advance(*found)
                for search, found in zip(searches, self._candidates(decoder, tokens), strict=True)
            ]
            decoder.follow(_filled(parents))
            newest = [
                [x[-1] for x in search.running[: len(rows)]]
                for search, rows in zip(searches, parents, strict=True)
            ]
            tokens = _filled(newest)[..., None]
            yield
