"""Which entries of the attention cache hold each beam's past.

Keys and values never move. A table lists, for each beam, the entries of its past, so reordering
beams or dropping texts only changes that table. An entry that no beam lists any more is used again.
Beams soon share most of their past, so a text fills little more than one entry for each position.

A text numbers its own slots from 0, and takes the lowest that are free. The pool is dealt out to
the texts a page at a time, round robin. What one text reads thus lies together, and only the front
of the pool is ever touched.
"""

from __future__ import annotations

import numpy as np

from ..errors import BadInput
from .hypotheses import taken

PAGE = 16  # entries
_LARGEST_POOL = 2**24


class PoolTable:
    def __init__(self, texts: int, entries: int) -> None:
        """Makes room for `entries` tokens, which the texts share equally."""
        stride = max(texts, 1) * PAGE  # the entries from one page of a text to its next
        self.entries = -(-entries // stride) * stride
        if self.entries > _LARGEST_POOL:
            raise BadInput(f"texts times beams times length is over the limit of {_LARGEST_POOL:,}")
        page, within = np.divmod(np.arange(self.entries // stride * PAGE, dtype=np.int32), PAGE)
        first = np.arange(texts, dtype=np.int32)[:, None] * PAGE
        self._slots = first + page * stride + within  # the entry of each slot of each text
        self._stride, self._touched = stride, 0  # no text has used a slot past the touched ones
        self._past = np.empty((texts, 1, 0), np.int32)

    def append(self, new: int) -> tuple[np.ndarray, np.ndarray]:
        """Gives each beam `new` more tokens. Returns the entries of its past, and of those."""
        past = self._past
        texts, beams, length = past.shape
        if beams == 1 and self._touched == length:  # every touched slot is in use
            fresh = self._slots[:, length : length + new]
            self._touched += new
        else:
            fresh = self._take_free(beams * new)
        fresh = fresh.reshape(texts, beams, new)
        self._past = np.concatenate([past, fresh], axis=2)
        return past, fresh

    def _take_free(self, count: int) -> np.ndarray:
        """The entries of each text's lowest free slots."""
        reach = self._touched + count
        in_use = np.zeros(-(-reach // PAGE) * self._stride, bool)
        in_use[self._past] = True
        free = in_use[self._slots[:, :reach]].argsort(axis=1, kind="stable")[:, :count]
        self._touched = max(self._touched, int(free.max(initial=-1)) + 1)
        return taken(self._slots, free)

    def keep(self, texts: np.ndarray) -> None:
        self._slots, self._past = self._slots[texts], self._past[texts]

    def follow(self, parents: np.ndarray) -> None:
        self._past = taken(self._past, parents)
