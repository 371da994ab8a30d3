"""How a conversion reports what it is doing."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Protocol


class Progress(Protocol):
    def stage(self, title: str) -> AbstractContextManager[None]:
        """In force while the stage with this title runs."""

    def advance(self, done: int, total: int) -> None:
        """Counts the steps within the current stage."""


class _Silent:
    def stage(self, title: str) -> AbstractContextManager[None]:
        return nullcontext()

    def advance(self, done: int, total: int) -> None:
        pass


SILENT: Progress = _Silent()
