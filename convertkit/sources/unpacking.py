"""Replaces each archive in a request by the files in it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from convertkit.errors import ConvertkitError
from convertkit.sources import archives
from convertkit.sources.source import Request

_VOCABULARIES = ("*.vocab", "*vocab*")
_GLOBS = {
    "vocab": _VOCABULARIES,
    "target_vocab": _VOCABULARIES,
    "tokenizer": ("tokenizer.json", "*.spiece", "*.model", "*.bpe", "*merges*"),
}


class Unpacked:
    """Unpacks a request's archives. Its own `request` names the unpacked files instead."""

    def __init__(self, request: Request) -> None:
        self._scratch, self._archives = request.folder, dict[Path, Path]()
        changes: dict[str, Any] = {}
        model = None
        if opened := self._opened(request.source):
            model = archives.model_in(*opened)
            changes["source"] = str(model)
        for option in ("weights", "model_config", *_GLOBS):
            if (given := getattr(request, option)) and (found := self._file(option, given, model)):
                changes[option] = type(given)(found)
        if model and len(request.labels) == 1 and (found := _within(model, request.labels[0])):
            changes["labels"] = (str(found),)
        self.request = replace(request, **changes)
        self.name = Path(request.source).name if model else None

    def _opened(self, given: str | Path) -> tuple[Path, Path] | None:
        """If `given` is an archive: the folder that it is now unpacked in, and itself."""
        archive = Path(given).expanduser()
        if not archives.is_archive(archive):
            return None
        folder = self._scratch / f"archive{len(self._archives)}"
        archives.unpack(archive, folder)
        self._archives[folder] = Path(given)
        return folder, archive

    def _file(self, option: str, given: str | Path, model: Path | None) -> Path | None:
        if option != "model_config" and (opened := self._opened(given)):
            if option == "weights":
                return archives.model_in(*opened)
            return archives.file_in(*opened, *_GLOBS[option])
        return model and _within(model, given)

    def shown(self, text: str) -> str:
        """A message with the archives' names in place of the scratch folder's."""
        for folder, archive in self._archives.items():
            text = text.replace(str(folder), str(archive))
        return text

    @contextmanager
    def naming_archives(self) -> Iterator[None]:
        try:
            yield
        except ConvertkitError as error:
            error.args = (self.shown(str(error)), *error.args[1:])
            raise


def _within(model: Path, given: str | Path) -> Path | None:
    """A file of the model's archive may be named alone, or as an error names it."""
    path = Path(given)
    inner = model / path.name
    return inner if len(path.name) < 256 and not path.exists() and inner.is_file() else None
