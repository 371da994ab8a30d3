"""Encoded texts as a model's inputs, and its outputs as a row for each text."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ..errors import BadInput
from ..format.manifest import batch_names
from ..format.schema import Input, Output, Size
from .tokenizing import Encoded, Text

Outputs = dict[str, np.ndarray]

_MOST_LOGITS = 2**27  # of one batch of a language model
# A CPU's dense kernel works on blocks of 192 rows, whose inputs for one K tile (192 KB) stay in a
# core's L2 cache. Each block reads all the weights, so more rows save nothing, and two blocks for
# each thread are enough to share the work evenly. With four blocks, the activations and weights of
# a BERT-base layer (24 MB) still fit an L3 cache of 32 MB.
_TOKENS_PER_THREAD, _LEAST_TOKENS = 2 * 192, 4 * 192
_STATES = ("lm", "generate")  # heads whose further inputs are a past, which starts empty


def mask_positions(reader: Text, item: Encoded) -> list[int]:
    mask = mask_id(reader)
    return [at for at, token in enumerate(item.ids) if token == mask]


def mask_id(reader: Text) -> int | None:
    named = (reader.tokenizer.token_to_id(token) for token in ("[MASK]", "<mask>"))
    first = next((number for number in named if number is not None), None)
    return reader.settings.get("special", {}).get("mask", first)


def is_causal(reader: Text) -> bool:
    """Whether this is a catalog model that reads from left to right."""
    source, inputs = reader.manifest["source"], reader.manifest["inputs"]
    has_length = any(spec.get("role") == "length" for spec in inputs)
    return "architecture" in source and source["head"] in _STATES and not has_length


def _may_answer(item: Encoded) -> list[int]:
    """Marks where an answer may be: the passage, and the first token for "no answer"."""
    return [int(n == 0 or n in item.second) for n in range(len(item.ids))]


class Batcher:
    def __init__(self, reader: Text) -> None:
        self.reader, self.manifest = reader, reader.manifest
        shape = reader.ids_input["shape"]
        self.longest, self.time_axis = reader.longest, reader.time_axis(shape)
        self.time, self.batch = shape[self.time_axis], shape[1 - self.time_axis]
        # The size along which each text's tokens lie: the text's, and that of a pair kept apart.
        self.times = [self.time]
        if pair := reader.pair_ids_input:
            self.times.append(pair["shape"][reader.time_axis(pair["shape"])])
        # With no length to tell it, a model reads the padding, unless it never looks ahead.
        lengths = sum(spec.get("role") == "length" for spec in self.manifest["inputs"])
        self.ignores_padding = lengths >= len(self.times) or is_causal(reader)
        self._batch_axes = [(x["name"], self._batch_axis(x)) for x in self.manifest["outputs"]]

    def _batch_axis(self, spec: Output) -> int | None:
        # Sizes that are fixed can be equal, and then the inputs' layout decides.
        axes = 1 - self.time_axis, self.time_axis
        return next((n for n in axes if spec["shape"][n : n + 1] == [self.batch]), None)

    def _least(self, size: Size) -> int:
        """How far an axis is padded, however short its texts are."""
        least = self.reader.bounds(size)[0]
        return max(least, self.reader.settings.get("pad_to", 0)) if size in self.times else least

    def _widths(self, item: Encoded) -> list[int]:
        texts = [item, item.apart] if item.apart else [item]
        return [max(len(x.ids), self._least(n)) for x, n in zip(texts, self.times, strict=False)]

    def most_texts(self, longest: Encoded, size: int) -> int:
        """How many texts a batch with this longest one may have, if the caller asks for `size`."""
        size = min(size, self.reader.bounds(self.batch)[1])
        if self.manifest["source"].get("head") != "lm":
            return size
        logits = self._widths(longest)[0] * self.reader.vocabulary
        return min(size, max(_MOST_LOGITS // logits, 1))

    def token_budget(self, threads: int) -> int | None:
        """How many real tokens fill a batch, if the model does no work for padding."""
        if not self.manifest.get("packs_tokens"):
            return None
        return max(threads * _TOKENS_PER_THREAD, _LEAST_TOKENS)

    def may_skip_outputs(self) -> bool:
        """Whether the model can leave out positions of its outputs, and no answer reads them."""
        specs, inputs = self.manifest["outputs"], self.manifest["inputs"]
        lengths = {x["name"] for x in inputs if x.get("role") == "length"}
        lengths -= set(self.reader.pair_inputs)
        # These heads take a text's vector whole, even one with an entry for each position.
        takes_vectors = self.manifest["source"].get("head") in ("classify", "embed")
        unread = [
            padding["lengths"] in lengths and not (takes_vectors and len(spec["shape"]) == 2)
            for spec in specs
            if (padding := spec.get("skippable"))
        ]
        return bool(unread) and all(unread)

    def batches(
        self, items: Sequence[Encoded], size: int, tokens: int | None = None
    ) -> Iterator[list[int]]:
        """The items' numbers, longest first, in groups of similar length.

        A group has at most `size` items, and ends early once it has `tokens` real tokens.
        """
        widths = [self._widths(item) for item in items]
        order = sorted(
            range(len(items)), key=lambda n: (widths[n], len(items[n].ids)), reverse=True
        )
        start = 0
        while start < len(order):
            first = order[start]
            group = order[start : start + self.most_texts(items[first], size)]
            if not self.ignores_padding:
                group = [n for n in group if widths[n] == widths[first]]
            if tokens:
                is_last = start + len(group) == len(order)
                group = group[: self._filling([items[n] for n in group], tokens, is_last)]
            yield group
            start += len(group)

    def _filling(self, items: Sequence[Encoded], tokens: int, is_last: bool) -> int:
        """How many of the items it takes to reach `tokens`.

        The last items all stay together if few tokens would be left, since a small batch spends
        its time on reading the weights.
        """
        totals = list(itertools.accumulate(len(x.ids) for x in items))
        if is_last and totals[-1] <= tokens * 3 // 2:
            return len(items)
        return max(bisect.bisect_left(totals, tokens) + 1, self.reader.bounds(self.batch)[0])

    def _shared_width(self, items: Sequence[Encoded]) -> int:
        """The width of both texts, if their inputs have one size between them, and otherwise 0."""
        if self.times != [self.time, self.time]:
            return 0
        widths = {width for item in items for width in self._widths(item)}
        if len(widths) > 1 and not self.ignores_padding:
            raise BadInput(
                f"the text and its pair differ in length, and their inputs share the size "
                f"'{self.time}'. Padding would change the answer, so convert the model with a "
                "name for each length in --input."
            )
        return max(widths)

    def _rows(self, spec: Input, items: Sequence[Encoded]) -> list[list[int]]:
        role = spec["role"]
        if role == "types":
            return [[min(x, int(spec["bound"]) - 1) for x in item.types] for item in items]
        if role == "positions":
            return [mask_positions(self.reader, item) or [0] for item in items]
        if role == "mask":  # only a head that ranks its own answers must know where the passage is
            ranks = any(x["name"] == "start_top_index" for x in self.manifest["outputs"])
            return [_may_answer(x) if ranks else [1] * len(x.ids) for x in items]
        if spec["name"] in (self.reader.ids_input["name"], *self.reader.pair_inputs):
            return [item.ids for item in items]
        if "decoder_start" not in self.reader.settings:
            raise BadInput(
                f"the input '{spec['name']}' cannot be made from text; use --head generate"
            )
        # As in Transformers, the decoder's input is the same text, shifted right by one token.
        return [[self.reader.settings["decoder_start"], *item.ids[:-1]] for item in items]

    def _array(self, spec: Input, items: Sequence[Encoded]) -> np.ndarray:
        role, shape, shared = spec.get("role"), spec["shape"], self._shared_width(items)
        if spec["name"] in self.reader.pair_inputs:
            items = [item.apart for item in items if item.apart]
        if role == "length":
            return np.array([len(item.ids) for item in items])
        if not role:
            if self.manifest["source"].get("head") not in (*_STATES, "features"):
                raise BadInput(f"the input '{spec['name']}' cannot be made from text")
            batches = batch_names(self.manifest)
            sizes = [len(items) if x in batches else self.reader.bounds(x)[0] for x in shape]
            return np.zeros(sizes, spec["dtype"])
        rows, axis = self._rows(spec, items), int(role in ("mask", "positions")) or self.time_axis
        least = max(self._least(shape[axis]), shared)
        filler = self.reader.settings.get("special", {}).get("pad", 0) if role == "ids" else 0
        padded = np.full((len(rows), max(least, *map(len, rows))), filler, spec["dtype"])
        for line, row in zip(padded, rows, strict=True):
            line[: len(row)] = row
        return padded if axis else padded.T

    def inputs(self, items: Sequence[Encoded]) -> dict[str, np.ndarray]:
        """The model's inputs. The last item is repeated to reach the model's least batch size."""
        spare = max(self.reader.bounds(self.batch)[0] - len(items), 0)
        filled = [*items, *[items[-1]] * spare]
        return {spec["name"]: self._array(spec, filled) for spec in self.manifest["inputs"]}

    def row(self, outputs: Sequence[np.ndarray], number: int) -> Outputs:
        """One item's part of each output, by name."""
        return {
            name: output if axis is None else output.swapaxes(0, axis)[number]
            for (name, axis), output in zip(self._batch_axes, outputs, strict=True)
        }
