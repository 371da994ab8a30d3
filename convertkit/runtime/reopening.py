"""Loads a pickled model again, from the bundle that it was first loaded from.

This file imports only the standard library, because `pickling` may send it as text to a worker
that has neither convertkit nor the bundle.
"""

from __future__ import annotations

import importlib.util
import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any


def reopen(
    load: Callable[..., Any],
    error: type[Exception],
    folder: str,
    digest: str,
    options: dict[str, Any],
) -> Any:
    """Gives `load(folder, **options)`. Raises `error` unless the bundle there has this digest."""
    refusal = f"cannot unpickle the model of {folder}"
    advice = "A pickle holds only the path, so every worker needs the same bundle there."
    different = error(f"{refusal}: that folder now holds a different bundle. {advice}")
    try:
        manifest = json.loads(Path(folder, "manifest.json").read_bytes())
    except OSError as cause:
        raise error(f"{refusal}: {cause.filename}: {cause.strerror}. {advice}") from None
    except ValueError:
        raise error(f"{refusal}: its manifest.json is damaged. {advice}") from None
    if not isinstance(manifest, dict) or manifest.get("digest") != digest:
        raise different
    model = load(folder, **options)
    if model.manifest["digest"] != digest:  # it was replaced in the meantime
        raise different
    return model


def reopen_with_loader(loader: str, folder: str, digest: str, options: dict[str, Any]) -> Any:
    """The same through a bundle's `loader.py`, which runs only once the bundle is known.

    The bundle's own classes of errors are therefore not at hand for a refusal.
    """

    def load(folder: str, **options: Any) -> Any:
        spec = importlib.util.spec_from_file_location("loader", loader)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module._runtime("model").Model(folder, **options)

    return reopen(load, pickle.UnpicklingError, folder, digest, options)
