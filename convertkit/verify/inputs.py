"""The inputs of the cases: real sentences where the bundle has a tokenizer, and otherwise made up.

A trained model rounds far worse on random tokens than on text, and a verification on those would
need wide tolerances. Nothing here comes from the user, since these inputs go into the bundle.
"""

from __future__ import annotations

import itertools
from importlib import resources
from pathlib import Path

import numpy as np

from convertkit.bundle.samples import Sizes, sample_inputs
from convertkit.errors import BadInput
from convertkit.graph.params import Arrays
from convertkit.runtime.format.schema import Input, Manifest, Origin
from convertkit.runtime.text import Text
from convertkit.verify.sizes import Sizer

_RARE_EVERY = 29  # so often a token stays made up, to reach the rest of the vocabulary
_UNKNOWN_TOKENS = ("[UNK]", "<unk>")


class _Sentences:
    """The project's own sentences, as the bundle's tokenizer reads them."""

    def __init__(self, reader: Text) -> None:
        self.reader = reader
        lines = resources.files(__package__).joinpath("sentences.txt").read_text("utf-8")
        pieces = [reader.pieces(line) for line in lines.splitlines()]
        self.starts = [0, *itertools.accumulate(map(len, pieces[:-1]))]
        named = (reader.tokenizer.token_to_id(token) for token in _UNKNOWN_TOKENS)
        unknown = {*named, reader.settings.get("special", {}).get("unk")}
        # -1 stands for a token that the model does not know, and is filled with a made-up one.
        self.tokens = np.array(
            [-1 if x in unknown or x >= reader.vocabulary else x for x in itertools.chain(*pieces)]
        )
        self.specials = len(reader.joined([]).ids)

    def text(self, number: int, length: int) -> np.ndarray:
        """A text of `length` ids, special tokens included. Each `number` gives another text."""
        turn, sentence = divmod(number, len(self.starts))
        places = self.starts[sentence] + turn + np.arange(max(length - self.specials, 0))
        words = self.tokens[places % len(self.tokens)]
        words[_RARE_EVERY - 1 :: _RARE_EVERY] = -1
        return np.array(self.reader.joined(words.tolist()).ids[:length])


def _sentences(reader: Text) -> _Sentences | None:
    """The tokenized sentences. None if there is no tokenizer, or it lacks half the tokens."""
    try:
        found = _Sentences(reader) if reader.longest else None
    except BadInput:
        return None
    return found if found and len(found.tokens) and np.mean(found.tokens >= 0) > 0.5 else None


class InputMaker:
    def __init__(self, folder: Path, manifest: Manifest, examples: Arrays) -> None:
        """`examples` are the inputs that a factory returned with its block."""
        self._manifest, self._examples = manifest, examples
        self._sentences = _sentences(Text(folder, manifest))
        self.origin: Origin = "sentences" if self._sentences else "made-up"
        self.shortest_text = self._sentences.specials + 1 if self._sentences else 1

    def inputs(self, sizes: Sizes, seed: int, positive: bool) -> Arrays:
        inputs = sample_inputs(self._manifest, sizes, seed, positive=positive)
        random = np.random.default_rng(seed)
        for spec in self._manifest["inputs"]:
            made = inputs[spec["name"]]
            if "role" not in spec and (top := self._index_range(spec)):
                made[...] = random.integers(0, top, made.shape)
            if spec.get("role") == "mask" and made.ndim == 2:
                # The least length stays unmasked: a top-k over masked positions has no order.
                made[:, : self._least(spec["shape"][1])] = 1
        if self._sentences:
            self._write_sentences(self._sentences, inputs, seed)
        return inputs

    def _least(self, size: int | str) -> int:
        return self._manifest["dims"][size][0] if isinstance(size, str) else 0

    def _index_range(self, spec: Input) -> int | None:
        """An upper bound for made-up indices, if a factory's example of the input looks like them.

        It is the largest power of two that the example reaches, so every index under it is valid.
        """
        example = self._examples.get(spec["name"])
        if example is None or not example.size or example.dtype.kind not in "iuf":
            return None
        is_whole = np.isfinite(example).all() and np.array_equal(example, example.round())
        if not is_whole or example.min() < 0 or example.max() < 2:
            return None
        return 1 << (int(example.max()).bit_length() - 1)

    def _write_sentences(self, sentences: _Sentences, inputs: Arrays, seed: int) -> None:
        reader, specs = sentences.reader, self._manifest["inputs"]
        for spec in (x for x in specs if x.get("role") == "ids" and len(x["shape"]) == 2):
            is_target = spec["name"] != reader.ids_input["name"]
            if is_target and "decoder_start" not in reader.settings:
                continue  # it is in another language
            axis = reader.time_axis(spec["shape"])
            rows = inputs[spec["name"]] if axis else inputs[spec["name"]].T
            lengths = self._lengths(inputs, spec["shape"][axis], rows.shape)
            lengths[:] = np.maximum(lengths, min(self.shortest_text, rows.shape[1]))
            for n, (row, length) in enumerate(zip(rows, lengths.astype(int), strict=True)):
                ids = sentences.text(7 * seed + n, length)
                if is_target:  # the same text, shifted right as in training
                    ids = np.append(reader.settings["decoder_start"], ids)[:length]
                row[:length] = np.where((ids >= 0) & (ids < int(spec["bound"])), ids, row[:length])

    def _lengths(self, inputs: Arrays, time: int | str, shape: tuple[int, ...]) -> np.ndarray:
        """The input that holds the valid lengths along `time`, or else full lengths."""
        for spec in self._manifest["inputs"]:
            found = inputs[spec["name"]]
            counts_time = spec.get("role") == "length" and spec["bound"] in (time, 0)
            if counts_time and found.shape == shape[:1] and found.max(initial=0) <= shape[1]:
                return found
        return np.full(shape[0], shape[1])

    def examples(self, sizer: Sizer) -> list[Arrays]:
        """A case with the values of a factory's example, repeated to fit. It is never stored."""
        manifest = self._manifest
        if not self._examples:
            return []
        fitted = (sizer.fitted(manifest, plan) for plan in sizer.plans(manifest)[1:])
        if (sizes := next((x for x in fitted if x is not None), None)) is None:
            return []
        inputs = sample_inputs(manifest, sizes)
        for spec in manifest["inputs"]:
            name = spec["name"]
            if name in self._examples and spec.get("role") != "length":
                inputs[name][...] = np.resize(self._examples[name], inputs[name].shape)
        return [inputs]
