"""Text through a bundle that scores it: the inputs for a text, and what its outputs say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convertkit.errors import BadInput
from convertkit.runtime.text import Text

_SHOWN = 5
_DECODER_START = {"bart": 2, "t5": 0}


class TextBatch:
    """A pair is the second sentence of a classifier, or the passage that holds an answer."""

    def __init__(self, reader: Text, texts: Sequence[str], pairs: Sequence[str]) -> None:
        self.manifest, self.texts = reader.manifest, list(texts)
        self.source = self.manifest["source"]
        self.tokenizer = reader.tokenizer
        if pairs and len(pairs) != len(texts):
            raise BadInput(f"{len(texts)} texts need {len(texts)} pairs, not {len(pairs)}")
        for text in (*texts, *pairs):
            reader.ids(text)
        self.encodings = [
            self.tokenizer.encode(x) for x in (zip(texts, pairs, strict=True) if pairs else texts)
        ]
        self.time_first = self.source.get("layout") == "TN"

    def _rows(self, name: str, role: str) -> list[list[int]]:
        rows = [list(x.type_ids if role == "types" else x.ids) for x in self.encodings]
        if name.startswith("tgt_"):  # as in Transformers: the same text, a step late
            return [[_DECODER_START[self.source["architecture"]], *row[:-1]] for row in rows]
        return [[1] * len(row) for row in rows] if role == "mask" else rows

    def inputs(self) -> dict[str, np.ndarray]:
        manifest, arrays = self.manifest, {}
        lengths = [len(x.ids) for x in self.encodings]
        for spec in manifest["inputs"]:
            name, role, shape = spec["name"], spec.get("role"), spec["shape"]
            if role == "length":
                arrays[name] = np.array(lengths)
            elif role:
                time = shape[0 if self.time_first and role != "mask" else 1]
                width = max(*lengths, time if isinstance(time, int) else manifest["dims"][time][0])
                padded = np.array(
                    [row + [0] * (width - len(row)) for row in self._rows(name, role)]
                )
                arrays[name] = padded.T if self.time_first and role != "mask" else padded
            else:  # GPT-2's past, which is empty
                arrays[name] = np.zeros(
                    [{"batch": len(lengths), "past": 0}.get(x, x) for x in shape], spec["dtype"]
                )
        return arrays

    def read(self, outputs: Sequence[np.ndarray]) -> list[dict[str, Any]]:
        head = self.source.get("head")
        reader = {
            "lm": self._tokens,
            "generate": self._tokens,
            "classify": self._label,
            "qa": self._answer,
        }.get(head)
        return (
            [{"text": text, **reader(row, outputs)} for row, text in enumerate(self.texts)]
            if reader
            else []
        )

    def _tokens(self, row: int, outputs: Sequence[np.ndarray]) -> dict[str, Any]:
        ids, logits = (
            self.encodings[row].ids,
            outputs[0][:, row] if self.time_first else outputs[0][row],
        )
        masks = {self.tokenizer.token_to_id(mask) for mask in ("<mask>", "[MASK]")}
        found = [(at, "mask") for at, token in enumerate(ids) if token in masks]
        if self.source["architecture"] == "gpt2":
            found = [(len(ids) - 1, "next")]
        return {
            "choices": [
                {
                    "for": what,
                    "best": _best(
                        logits[at],
                        lambda n: self.tokenizer.decode([n], skip_special_tokens=False).strip(),
                    ),
                }
                for at, what in found
            ]
        }

    def _label(self, row: int, outputs: Sequence[np.ndarray]) -> dict[str, Any]:
        labels = dict(enumerate(self.source["labels"]))
        return {
            "choices": [
                {"for": "label", "best": _best(outputs[0][row], lambda n: labels.get(n, str(n)))}
            ]
        }

    def _answer(self, row: int, outputs: Sequence[np.ndarray]) -> dict[str, Any]:
        ids = self.encodings[row].ids
        spans = np.triu(np.exp(outputs[0][row, : len(ids), None] + outputs[1][row, : len(ids)]))
        start, end = np.unravel_index(spans.argmax(), spans.shape)
        answer = {
            "value": self.tokenizer.decode(ids[start : end + 1]).strip(),
            "probability": float(spans.max()),
        }
        return {"choices": [{"for": "answer", "best": [answer]}]}


def _best(logits: np.ndarray, name: Any) -> list[dict[str, Any]]:
    weights = np.exp(logits - logits.max())
    top = np.argsort(-logits, kind="stable")[:_SHOWN].tolist()
    return [{"value": name(n), "probability": float(weights[n] / weights.sum())} for n in top]
