"""Drives the compiled encoder and one-step decoder, whose cache or states stay on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..format.schema import Generation
from ..library import Library, Work, bucket, magnitude
from .hypotheses import taken
from .pool import PAGE, PoolTable


class Stepper:
    """A decoder that is fed one step at a time.

    `context` is the sources and their lengths, or how much each prompt is padded on the left.
    """

    def __init__(self, library: Library, context: Sequence[np.ndarray]) -> None:
        self.library, self._context_size = library, context[0].size
        self.beams: tuple[int, ...] = (len(context[0]), 1)  # the last step's texts and beams
        self.used = 0  # how many tokens the next step attends to, over all beams
        self.fixed: list[Any] = []  # the inputs of every step that have a row for each text

    def step(self, tokens: np.ndarray) -> Any:
        """Feeds (texts, beams, new) tokens, and gives each beam's next logits, on the device."""
        raise NotImplementedError

    def keep(self, texts: np.ndarray) -> None:
        """Drops all texts of the last step but these."""
        raise NotImplementedError

    def _rows(self, tensor: Any, texts: np.ndarray) -> Any:
        return self.library.tensor(self.library.array(tensor)[texts])

    def follow(self, parents: np.ndarray) -> None:
        """Says which beam of the last step each beam of the next one continues."""
        raise NotImplementedError

    def logits(self, tokens: np.ndarray) -> np.ndarray:
        """`step`, with its result on the host."""
        return self.library.array(self.step(tokens))

    def best(self, logits: Any, count: int) -> list[np.ndarray]:
        results = self.library.call("rank", logits, self.library.tensor(np.empty(count, np.int8)))
        return [self.library.array(x).reshape(*self.beams, count) for x in results]

    def _size(self, tokens: np.ndarray, count: int) -> tuple[int, ...]:
        """What decides how long the next step and its top-k take."""
        return tuple(map(magnitude, (tokens.size, self.used, self._context_size, int(count))))

    def candidates(self, tokens: np.ndarray, count: int) -> list[np.ndarray]:
        """`step` and then `best`, queued as one call."""
        size = "candidates", *self._size(tokens, count)
        return self.library.reserved(lambda: self.best(self.step(tokens), count), size)

    def greedy(self, tokens: np.ndarray) -> np.ndarray:
        """The ids of `candidates` with a count of 1, for a search that needs no scores."""
        return self.candidates(tokens, 1)[1]


class Decoder(Stepper):
    """A transformer decoder, whose keys and values lie in pools. `PoolTable` says where.

    The encoder's results stay whole when texts are dropped, and a step is told which rows to read.
    Without `paged_cache` a step has no such input, so the remaining rows are copied.
    """

    def __init__(
        self, library: Library, settings: Generation, context: Sequence[np.ndarray], entries: int
    ) -> None:
        super().__init__(library, context)
        self.table = PoolTable(self.beams[0], entries)
        tensors, paged = [library.tensor(x) for x in context], settings["paged_cache"]
        self.fixed, self.memory = tensors[-1:], []
        if not settings["decoder_only"]:
            encoded = library.call("encode", *tensors)
            if paged:
                self.memory = encoded
                self.fixed.append(library.tensor(np.arange(self.beams[0], dtype=np.int32)))
            else:
                self.fixed += encoded
        heads, size, entries = settings["heads"], settings["head_size"], self.table.entries
        shape = (entries // PAGE, heads, PAGE, size) if paged else (heads, entries, size)
        dtype = settings["cache_dtype"]
        self.pools = [library.empty(shape, dtype) for _ in range(2 * settings["layers"])]

    def step(self, tokens: np.ndarray) -> Any:
        past, fresh = self.table.append(tokens.shape[2])
        new, table, places = map(self.library.tensor, (tokens.astype(np.int32), past, fresh))
        inputs = new, *self.fixed, *self.memory, table, places, *self.pools
        (logits,) = self.library.call("step", *inputs)
        self.beams, self.used = tokens.shape[:2], past.size + fresh.size
        return logits

    def keep(self, texts: np.ndarray) -> None:
        self.fixed = [self._rows(x, texts) for x in self.fixed]
        self.table.keep(texts)

    def follow(self, parents: np.ndarray) -> None:
        self.table.follow(parents)


class ScreenedDecoder(Decoder):
    """A decoder whose compiled step ends before the product with the vocabulary.

    Greedy search then asks for the best token alone, which takes less work than all the logits.
    """

    _features: Any  # the last step's

    def step(self, tokens: np.ndarray) -> Any:
        self._features = super().step(tokens)
        return self.library.call("logits", self._features)[0]

    def argmax(self) -> np.ndarray:
        """Each beam's best token after the last step."""
        (ids,) = self.library.call("argmax", self._features)
        return self.library.array(ids).reshape(*self.beams, 1)

    def greedy(self, tokens: np.ndarray) -> np.ndarray:
        def work() -> np.ndarray:
            self._features = Decoder.step(self, tokens)
            return self.argmax()

        return self.library.reserved(work, ("greedy", *self._size(tokens, 1)))


class ReplayedDecoder(Stepper):
    """A transformer decoder on a GPU, where a step with its top-k is one CUDA graph.

    A graph has fixed shapes, so each size that changes is padded to a bucket. The past is padded on
    the left with its first entry, which the step masks. The last text is repeated, and writes its
    keys and values twice. Sources and pools are rounded up too, so that calls share their graphs.
    """

    def __init__(
        self, library: Library, settings: Generation, context: Sequence[np.ndarray], entries: int
    ) -> None:
        super().__init__(library, context)
        self._settings, self._texts = settings, self.beams[0]
        self._top_k = np.zeros(1, np.int8)  # `rank` takes k as the length of an array
        self.table = PoolTable(self._texts, bucket(entries, largest_step=1024))
        self.fixed, self._memory = [context[-1].astype(np.int32)], []
        if not settings["decoder_only"]:
            sources, lengths = context
            longest = sources.shape[1]
            width = min(bucket(longest, 32, 32), max(settings["longest_prompt"], longest))
            sources = np.pad(sources, ((0, 0), (0, width - longest)))
            self.fixed = [np.minimum(self.fixed[0], longest), np.arange(len(lengths), dtype="i4")]
            encoded = library.call("encode", *map(library.tensor, (sources, self.fixed[0])))
            self._memory = list(map(library.pooled, encoded))
        shape = self.table.entries // PAGE, settings["heads"], PAGE, settings["head_size"]
        dtype = settings["cache_dtype"]
        self._pools = [library.empty(shape, dtype) for _ in range(2 * settings["layers"])]
        # Part of each step's key. A string, because Python caches a string's hash.
        self._addresses = repr([(x.data_ptr(), x.shape) for x in (*self._memory, *self._pools)])

    def _inputs(self, tokens: np.ndarray, texts: int) -> list[np.ndarray]:
        """Takes the step's entries, and gives its inputs from the host, with `texts` rows."""
        past, fresh = self.table.append(tokens.shape[2])
        self.beams, self.used = tokens.shape[:2], past.size + fresh.size
        length = past.shape[2]
        # With the new token, the keys then fill whole tiles of attention.
        skipped = bucket(length + 1, 32, 256) - 1 - length if length else 0
        table = np.empty((*self.beams, skipped + length), np.int32)
        table[..., :skipped], table[..., skipped:] = past[..., :1], past
        arrays = [tokens.astype(np.int32, copy=False), *self.fixed, table, fresh]
        if texts > len(tokens):
            rows = np.minimum(np.arange(texts), len(tokens) - 1)
            arrays = [x[rows] for x in arrays]
        if self._settings["decoder_only"]:
            arrays[1] = arrays[1] + np.int32(skipped)
        else:
            arrays.insert(2, np.array([skipped], np.int32))
        return arrays

    def _step(self, *tensors: Any) -> list[Any]:
        *first, table, places = tensors
        return self.library.call("step", *first, *self._memory, table, places, *self._pools)

    def _step_and_rank(self, count: Any, *tensors: Any) -> list[Any]:
        return self.library.call("rank", *self._step(*tensors), count)

    def _replayed(self, work: Work, tokens: np.ndarray, *first: np.ndarray) -> list[np.ndarray]:
        recurs = self.used > 0  # the first step has shapes of its own
        arrays = self._inputs(tokens, min(bucket(len(tokens)), self._texts))
        key = work.__name__, self._addresses
        results = self.library.replay(work, [*first, *arrays], key, recurs)
        return [x[: self.beams[0] * self.beams[1]] for x in results]

    def step(self, tokens: np.ndarray) -> Any:
        return self._step(*map(self.library.tensor, self._inputs(tokens, len(tokens))))[0]

    def logits(self, tokens: np.ndarray) -> np.ndarray:
        return self._replayed(self._step, tokens)[0]

    def candidates(self, tokens: np.ndarray, count: int) -> list[np.ndarray]:
        if count > len(self._top_k):
            self._top_k = np.zeros(min(bucket(int(count)), self._settings["vocabulary"]), np.int8)
        results = self._replayed(self._step_and_rank, tokens, self._top_k)
        return [x[:, :count].reshape(*self.beams, count) for x in results]

    def keep(self, texts: np.ndarray) -> None:
        self.fixed = [x[texts] for x in self.fixed]
        self.table.keep(texts)

    def follow(self, parents: np.ndarray) -> None:
        self.table.follow(parents)


class RecurrentDecoder(Stepper):
    """A recurrent decoder. States have a row for each beam, and a step reads its parent's row."""

    def __init__(
        self, library: Library, settings: Generation, context: Sequence[np.ndarray]
    ) -> None:
        super().__init__(library, context)
        texts, sizes = self.beams[0], settings["states"]
        if settings["decoder_only"]:
            self.padding = library.tensor(context[0])
            self.states = [library.tensor(np.zeros((texts, size), np.float32)) for size in sizes]
        else:
            sources, lengths = map(library.tensor, context)
            encoded = library.call("encode", sources, lengths)
            self.fixed, self.states = [lengths, *encoded[: -len(sizes)]], encoded[-len(sizes) :]
        self.rows = np.arange(texts)[:, None]

    def step(self, tokens: np.ndarray) -> Any:
        library, tokens = self.library, tokens.astype(np.int32)
        if tokens.shape[2] > 1:  # prompts, of which only the last tokens need logits
            self.states = library.call("read", library.tensor(tokens[:, 0, :-1]), self.padding)
        last, rows = library.tensor(tokens[..., -1]), library.tensor(self.rows.astype(np.int32))
        logits, *self.states = library.call("step", last, *self.fixed, rows, *self.states)
        self.beams = tokens.shape[:2]
        self.rows = np.arange(self.rows.size).reshape(self.beams)
        return logits

    def keep(self, texts: np.ndarray) -> None:
        self.fixed, self.rows = [self._rows(x, texts) for x in self.fixed], self.rows[texts]

    def follow(self, parents: np.ndarray) -> None:
        self.rows = taken(self.rows, parents)


def open_decoder(
    library: Library, settings: Generation, context: Sequence[np.ndarray], entries: int
) -> Stepper:
    """The bundle's kind of decoder, with room for `entries` tokens over all steps and beams."""
    if "states" in settings:
        return RecurrentDecoder(library, settings, context)
    if settings["padded_past"]:
        return ReplayedDecoder(library, settings, context, entries)
    if settings["screened"]:
        return ScreenedDecoder(library, settings, context, entries)
    return Decoder(library, settings, context, entries)


def in_usual_order(settings: Generation, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A model's arguments as the source, its lengths, the target, and its lengths."""
    return [inputs[number] for number in settings["argument_order"]]


def teacher_forced(
    library: Library, settings: Generation, inputs: Sequence[np.ndarray]
) -> np.ndarray:
    """The `lm` head's logits, computed by generation's own steps. Padded positions are 0."""
    inputs = in_usual_order(settings, inputs)
    target = inputs[0] if settings["decoder_only"] else inputs[2]
    context = [np.zeros(len(target), np.int32)] if settings["decoder_only"] else inputs[:2]
    decoder = open_decoder(library, settings, context, max(target.size, 1))
    logits = np.zeros((*target.shape, settings["vocabulary"]), np.float32)
    for position in range(target.shape[1]):
        logits[:, position] = library.array(decoder.step(target[:, None, position : position + 1]))
    if not settings["decoder_only"]:
        logits[np.arange(target.shape[1]) >= inputs[3][:, None]] = 0
    return logits
