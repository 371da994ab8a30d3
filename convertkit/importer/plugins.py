"""Converters from Python files, and from packages with a `convertkit.converters` entry point."""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from convertkit.errors import BadInput


@functools.cache
def _load_installed() -> None:
    for entry in importlib.metadata.entry_points(group="convertkit.converters"):
        try:
            entry.load()
        except Exception as error:
            raise BadInput(
                f"the plug-in '{entry.name}' failed to load: {type(error).__name__}: {error}"
            ) from error


@functools.cache
def _load_file(path: Path) -> None:
    spec = importlib.util.spec_from_file_location(f"convertkit_plugin_{len(sys.modules)}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise BadInput(f"the plug-in {path} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise BadInput(
            f"the plug-in {path} failed to load: {type(error).__name__}: {error}"
        ) from error


def load_plugins(paths: Iterable[str]) -> None:
    _load_installed()
    for path in paths:
        _load_file(Path(path).expanduser().resolve())
