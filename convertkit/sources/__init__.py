"""Resolving SOURCE."""

from __future__ import annotations

import re
from pathlib import Path

from convertkit.errors import BadInput, nearest
from convertkit.sources import catalog, checkpoints, exported, live
from convertkit.sources.cards import find_card, model_names
from convertkit.sources.source import Request, Source


def _only_for_models(request: Request, *options: str) -> None:
    for option in options:
        if getattr(request, option):
            flag = option.replace("_", "-")
            raise BadInput(
                f"--{flag} applies to catalog models and checkpoints, not to '{request.source}'"
            )


def resolve(request: Request) -> Source:
    text = request.source
    if found := find_card(text):
        return catalog.load(request, *found)
    path = Path(text).expanduser()
    if checkpoints.is_checkpoint(path) and not exported.belongs_to_export(path):
        return checkpoints.load(request, path)
    _only_for_models(request, "head")
    if text.lower().startswith("gluonnlp:"):
        return live.from_gluonnlp(request, text.partition(":")[2])
    _only_for_models(request, "model_config")
    if factory := re.fullmatch(r"(.+\.py)(?::(\w*))?", text):
        return live.from_factory(request, Path(factory[1]).expanduser(), factory[2])
    if symbol := exported.find_symbol(path):
        return exported.load(request, symbol)
    hint = nearest(text, model_names()) or " `convertkit list` shows the catalog."
    raise BadInput(
        f"'{text}' is neither a catalog model, a checkpoint nor an exported graph.{hint}"
    )


def short_name(source: str) -> str:
    """A name for the bundle's folder."""
    name = Path(re.sub(r"\.py(:\w*)?$", "", source).rpartition(":")[2]).resolve().name
    return (
        re.sub(r"[^\w.-]+", "-", re.sub(r"(-symbol)?\.json$|\.params$", "", name)).strip(".-")
        or "model"
    )
