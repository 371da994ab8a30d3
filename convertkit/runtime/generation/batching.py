"""Runs the search of a batch over one decoder. Batching changes no text's result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..errors import BadInput
from ..format.schema import Generation
from ..library import Library
from .decoding import Stepper, open_decoder
from .hypotheses import Hypotheses, padded
from .options import resolve
from .rules import penalized_best
from .search import BeamSearch, Search
from .stopping import StopStrings
from .translation import TranslationSearch, resolve_translation


class Batch:
    """The search of one call. `spell` decodes tokens to text, for stop_strings."""

    def __init__(
        self,
        settings: Generation,
        prompts: list[list[int]],
        given: Mapping[str, object],
        spell: Callable[[list[int]], str],
    ) -> None:
        self.settings, self.prompts, vocabulary = settings, prompts, settings["vocabulary"]
        self.search: Hypotheses
        if settings["search"] == "gluonnlp":
            chosen = resolve_translation(settings["defaults"], given, vocabulary)
            self.beams, self.returned = chosen.num_beams, chosen.num_return_sequences
            self.search = TranslationSearch([len(x) for x in prompts], chosen, vocabulary)
            return
        options = resolve(settings["defaults"], given, vocabulary)
        self.beams, self.returned = options.num_beams, options.num_return_sequences
        if settings["decoder_only"]:
            starts = prompts
        elif options.decoder_start_token_id is None:
            raise BadInput("the model needs the option decoder_start_token_id")
        else:
            starts = [[options.decoder_start_token_id]] * len(prompts)
        stops = StopStrings(options.stops, spell) if options.stops else None
        arguments = starts, options, settings["positions"], vocabulary, stops
        if self.beams > 1:
            self.search = BeamSearch(*arguments)
        else:  # each sample of a text is a text of its own
            self.search = Search(*arguments, draws=self.returned)
            self.prompts = [prompt for prompt in prompts for _ in range(self.returned)]

    def results(self) -> list[list[list[int]]]:
        """What is settled so far: `returned` results for each prompt, the best beam first."""
        found, count = self.search.results(), self.returned
        if self.beams == 1:
            return [[x[0] for x in found[n : n + count]] for n in range(0, len(found), count)]
        # Forced tokens can leave fewer different results than beams.
        return [(x + x[-1:] * count)[:count] for x in found]

    def _candidates(self, decoder: Stepper, tokens: np.ndarray) -> list[np.ndarray]:
        """The scores and the ids of each row's best tokens."""
        search, count = self.search, self.search.wanted()
        if isinstance(search, Search) and search.options.repetition_penalty != 1:
            return penalized_best(decoder.logits(tokens), search.running, count, search.options)
        if count == 1 and isinstance(search, Search) and self.beams == 1:
            ids = decoder.greedy(tokens)
            return [np.zeros(ids.shape, np.float32), ids]  # with no rival, any score will do
        return decoder.candidates(tokens, count)

    def steps(self, library: Library) -> Iterator[None]:
        """Yields after each step."""
        search, decoder_only = self.search, self.settings["decoder_only"]
        sources = padded(self.prompts, 0, on_left=decoder_only)
        lengths = np.array(list(map(len, self.prompts)), np.int32)
        context = [sources.shape[1] - lengths] if decoder_only else [sources, lengths]
        tokens = np.maximum(search.running, 0)
        later = (search.steps - 1) * len(tokens) * self.beams
        decoder = open_decoder(library, self.settings, context, tokens.size + later)
        while not search.done:
            kept, parents = search.advance(*self._candidates(decoder, tokens))
            if 0 < len(kept) < len(tokens):
                decoder.keep(kept)
            if len(kept) and self.beams > 1:
                decoder.follow(parents)
            tokens = search.running[..., -1:]
            yield
