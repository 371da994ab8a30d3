"""How the pipeline reports progress. The command line overrides these; the API stays silent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        yield

    def advance(self, done: int, total: int) -> None:
        """Steps within the current stage."""
