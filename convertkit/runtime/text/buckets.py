"""Pads a batch of texts to one of a few shapes, so that a GPU can replay a CUDA graph for it.

Only the sizes in the manifest's `paddable` grow. For those, the compiler has proved that no result
at a valid position changes. The inputs of lengths keep the texts' real lengths.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..format.schema import Paddable, Size
from ..library import bucket
from .batches import Batcher

# Batches are of 1, 2, 4, 8, 16, 24... texts, and of 32, 64, 96... tokens.
_TEXTS_STEP, _TOKENS_STEP = 8, 32


class BucketedBatch:
    """A batch's `inputs`, padded to at most `most_texts` texts by repeating their last entries."""

    def __init__(self, batcher: Batcher, inputs: dict[str, np.ndarray], most_texts: int) -> None:
        self._manifest = manifest = batcher.manifest
        self.inputs = inputs
        self._unpadded: dict[Size, int] = {}  # the former value of each size that is in a bucket
        sizes = manifest["paddable"] if manifest["replayable"] else {}
        for name, paddable in sizes.items():
            size = self._size(name)
            if name == batcher.batch:
                wanted = min(bucket(size, largest_step=_TEXTS_STEP), most_texts)
            elif self._counts_tokens(name, paddable) and "pad_to" not in batcher.reader.settings:
                wanted = bucket(size, _TOKENS_STEP, _TOKENS_STEP)
            else:
                continue
            self._unpadded[name] = size
            self._pad(name, size, min(wanted, paddable["largest"]))
        # With every size in a bucket there are few shapes, so each is worth a graph at once.
        named = {x for spec in manifest["inputs"] for x in spec["shape"] if isinstance(x, str)}
        self.recurs = named <= self._unpadded.keys()

    def _size(self, name: str) -> int:
        spec = next(spec for spec in self._manifest["inputs"] if name in spec["shape"])
        return self.inputs[spec["name"]].shape[spec["shape"].index(name)]

    def _counts_tokens(self, name: str, paddable: Paddable) -> bool:
        """Whether a text's tokens lie along this size, and any lengths it relies on are theirs."""
        specs = self._manifest["inputs"]
        if not any(spec.get("role") == "ids" and name in spec["shape"] for spec in specs):
            return False
        if "lengths" not in paddable:
            return True
        (role,) = (spec.get("role") for spec in specs if spec["name"] == paddable["lengths"])
        return role == "length" and self.inputs[paddable["lengths"]].max() <= self._size(name)

    def _pad(self, name: str, size: int, wanted: int) -> None:
        if wanted <= size:
            return
        places = np.arange(wanted)
        for spec in self._manifest["inputs"]:
            for axis, own in enumerate(spec["shape"]):
                if own == name:
                    array = self.inputs[spec["name"]]
                    self.inputs[spec["name"]] = array.take(places, axis, mode="clip")

    def trimmed(self, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The outputs in the shapes that they would have had without this padding."""
        return [
            output[(*(slice(self._unpadded.get(size)) for size in spec["shape"]), ...)]
            for spec, output in zip(self._manifest["outputs"], outputs, strict=True)
        ]
