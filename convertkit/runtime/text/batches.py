"""Encoded texts as a model's inputs, and its outputs as a row for each text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..errors import BadInput
from ..manifest import batch_names
from ..schema import Input
from .tokenizing import Encoded, Text

Outputs = dict[str, np.ndarray]

_MOST_LOGITS = 2**27  # of one batch of a language model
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
        self.shortest = reader.settings.get("pad_to", reader.bounds(self.time)[0])
        # With no length to tell it, a model reads the padding, unless it never looks ahead.
        has_length = any(spec.get("role") == "length" for spec in self.manifest["inputs"])
        self.ignores_padding = has_length or is_causal(reader)

    def _width(self, item: Encoded) -> int:
        return int(max(len(item.ids), self.shortest))

    def batches(self, items: Sequence[Encoded], size: int) -> Iterator[list[int]]:
        """The items' numbers, longest first, in groups of similar length."""
        size = min(size, self.reader.bounds(self.batch)[1])
        order = sorted(range(len(items)), key=lambda n: -len(items[n].ids))
        while order:
            width, count = self._width(items[order[0]]), size
            if self.manifest["source"].get("head") == "lm":
                count = min(size, max(_MOST_LOGITS // (width * self.reader.vocabulary), 1))
            group = [
                n for n in order[:count] if self.ignores_padding or self._width(items[n]) == width
            ]
            yield group
            del order[: len(group)]

    def _rows(self, spec: Input, items: Sequence[Encoded]) -> list[list[int]]:
        role = spec["role"]
        if role == "types":
            return [[min(x, int(spec["bound"]) - 1) for x in item.types] for item in items]
        if role == "positions":
            return [mask_positions(self.reader, item) or [0] for item in items]
        if role == "mask":  # only a head that ranks its own answers must know where the passage is
            ranks = any(x["name"] == "start_top_index" for x in self.manifest["outputs"])
            return [_may_answer(x) if ranks else [1] * len(x.ids) for x in items]
        if spec["name"] == self.reader.ids_input["name"]:
            return [item.ids for item in items]
        if "decoder_start" not in self.reader.settings:
            raise BadInput(
                f"the input '{spec['name']}' cannot be made from text; use --head generate"
            )
        # As in Transformers, the decoder's input is the same text, shifted right by one token.
        return [[self.reader.settings["decoder_start"], *item.ids[:-1]] for item in items]

    def _array(self, spec: Input, items: Sequence[Encoded]) -> np.ndarray:
        role, shape = spec.get("role"), spec["shape"]
        if role == "length":
            return np.array([len(item.ids) for item in items])
        if not role:
            if self.manifest["source"].get("head") not in (*_STATES, "features"):
                raise BadInput(f"the input '{spec['name']}' cannot be made from text")
            batches = batch_names(self.manifest)
            sizes = [len(items) if x in batches else self.reader.bounds(x)[0] for x in shape]
            return np.zeros(sizes, spec["dtype"])
        rows, axis = self._rows(spec, items), int(role in ("mask", "positions")) or self.time_axis
        least = self.shortest if shape[axis] == self.time else self.reader.bounds(shape[axis])[0]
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
        found = {}
        for spec, output in zip(self.manifest["outputs"], outputs, strict=True):
            # Sizes that are fixed can be equal, and then the inputs' layout decides.
            axes = [
                n
                for n in (1 - self.time_axis, self.time_axis)
                if spec["shape"][n : n + 1] == [self.batch]
            ]
            found[spec["name"]] = output.swapaxes(0, axes[0])[number] if axes else output
        return found
