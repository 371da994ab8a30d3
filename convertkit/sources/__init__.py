"""Works out what kind of model SOURCE names, and loads it as a `Source`."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from convertkit.config.settings import read_yaml
from convertkit.errors import BadInput, nearest, unknown
from convertkit.graph import limits
from convertkit.runtime.format.schema import Head
from convertkit.sources import archives, catalog, checkpoints, exported, huggingface, live, sockeye
from convertkit.sources.cards import find_card, model_names
from convertkit.sources.export_files import belongs_to_export, find_symbol
from convertkit.sources.ledger import Ground
from convertkit.sources.source import Request, Source
from convertkit.sources.text import with_text
from convertkit.sources.unpacking import Unpacked

_HEADS_OF_EXPORTS: tuple[Head, ...] = ("features", "classify", "tag", "qa", "embed", "lm")


def _traced_elsewhere(request: Request, path: Path) -> Source:
    text = request.source
    if text.lower().startswith("gluonnlp:"):
        return live.from_gluonnlp(request, text.partition(":")[2])
    if request.model_config:
        ground = Ground("user", request.model_config.name)
        request.ledger.state(read_yaml(request.model_config), ground)
    if factory := re.fullmatch(r"(.+\.py)(?::(\w*))?", text):
        return live.from_factory(request, Path(factory[1]).expanduser(), factory[2])
    if symbol := find_symbol(path):
        return exported.load(request, symbol)
    hint = nearest(text, model_names()) or " `convertkit list` shows the catalog."
    raise BadInput(
        f"'{text}' is neither a catalog model, a checkpoint nor an exported graph.{hint}"
    )


def _check_sizes(request: Request) -> None:
    """Refuses a file that is too large now, and not after the model's download and trace."""
    labels = request.labels if len(request.labels) == 1 else ()  # one label may be a file's name
    for name in (request.vocab, request.target_vocab, request.tokenizer, *labels):
        if name:
            limits.check_size(Path(os.path.expanduser(name)), limits.GRAPH_BYTES)
    if request.model_config:
        limits.check_size(request.model_config, limits.YAML_BYTES)


def _load(request: Request) -> Source:
    text = request.source
    if found := find_card(text):
        card, variant = found
        if weights := huggingface.catalog_weights(request, variant):
            return huggingface.load_into(card, weights, request)
        if not card.checkpoint and request.weights not in (None, "random"):
            raise BadInput(
                f"{card.name} takes no GluonNLP checkpoint as --weights. "
                f"Give the model itself as SOURCE: convertkit convert {request.weights}"
            )
        return catalog.load(request, card, variant)
    path = Path(text).expanduser()
    if sockeye.is_model(path):
        return sockeye.load(request, path)
    if checkpoints.is_checkpoint(path) and not belongs_to_export(path):
        return checkpoints.load(request, path)
    if huggingface.is_model(text):
        return huggingface.load(request)
    source = _traced_elsewhere(request, path)
    if request.head:
        if request.head not in _HEADS_OF_EXPORTS:
            raise unknown("head of an export", request.head, _HEADS_OF_EXPORTS)
        source = replace(source, head=request.head)
    return with_text(source, request)


def resolve(request: Request) -> Source:
    """Loads SOURCE. Settings may still be open: `source.ledger.close` raises if any is."""
    _check_sizes(request)
    unpacked = Unpacked(request)
    with unpacked.naming_archives():
        source = _load(unpacked.request)
    if unpacked.name:
        source = replace(source, name=unpacked.name, notes=tuple(map(unpacked.shown, source.notes)))
    if request.reads_text:
        request.ledger.refuse_unused()
    if request.revision and not source.provenance.revision:
        raise BadInput("--revision goes with a model that is downloaded from Hugging Face")
    return source


def short_name(source: str) -> str:
    """A name for the bundle's folder."""
    name = Path(re.sub(r"\.py(:\w*)?$", "", source).rpartition(":")[2]).resolve().name
    name = archives.SUFFIX.sub("", name)
    return (
        re.sub(r"[^\w.-]+", "-", re.sub(r"(-symbol)?\.json$|\.params$", "", name)).strip(".-")
        or "model"
    )
