"""Hugging Face models: their files give the family, the head, the labels and the tokenizer."""

from __future__ import annotations

import re
from pathlib import Path

from convertkit.errors import BadInput
from convertkit.sources import hub, tracing
from convertkit.sources.cards import Card, Variant
from convertkit.sources.huggingface.folder import Folder
from convertkit.sources.source import Provenance, Request, Source

__all__ = ["Folder", "catalog_weights", "is_model", "load", "load_into"]


def is_model(source: str) -> bool:
    path = Path(source).expanduser()
    if path.is_dir():
        return (path / "config.json").is_file() and not any(path.glob("*symbol.json"))
    if path.suffix == ".safetensors":
        return True
    # An id is OWNER/NAME. What looks like a mistyped file is better reported as one.
    is_file = path.suffix in (".json", ".params", ".py", ".yml") or path.parent.exists()
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)) and not is_file


def catalog_weights(request: Request, variant: Variant) -> str | None:
    """The weights that a catalog model is asked for with, if they are Hugging Face's."""
    weights = request.weights or (None if request.structure_only else variant.weights)
    if weights is None or weights == "random":
        return None
    path = Path(weights).expanduser()
    if path.suffix == ".safetensors" or (path / "config.json").is_file():
        return weights
    return None if path.suffix in (".params", ".npz") or path.exists() else weights


def load_into(card: Card, weights: str, request: Request) -> Source:
    """Loads a catalog model with the Hugging Face weights that `catalog_weights` found."""
    head = tracing.chosen_head(card, request.head)
    if request.model_config:
        raise BadInput(
            "--model-config goes with GluonNLP or random weights; Hugging Face ones bring their own"
        )
    folder = Folder.of(weights, "--weights", request.revision)
    checkpoint = folder.checkpoint(card, head, request.ledger)
    shown = weights if folder.commit else Path(weights).name
    checkpoint.provenance = Provenance(shown, folder.commit)
    return tracing.trace(request.source, card, head, checkpoint, request, weights)


def load(request: Request) -> Source:
    if request.weights or request.model_config:
        raise BadInput(f"{request.source} brings its own weights and settings")
    folder = Folder.of(request.source, "SOURCE as", request.revision)
    if (card := folder.card) is None:
        raise BadInput(
            f"{request.source} is a '{folder.config.get('model_type')}' model. "
            f"The families that convert from Hugging Face are: {', '.join(hub.families())}."
        )
    if not request.head and folder.head not in card.heads:
        raise BadInput(
            f"{request.source} is a {folder.kind}, and that head is not implemented. "
            f"--head names another of its weights: {', '.join(card.heads)}."
        )
    head = tracing.chosen_head(card, request.head or folder.head)
    name = request.source if folder.commit else folder.path.resolve().name
    checkpoint = folder.checkpoint(card, head, request.ledger)
    checkpoint.provenance = Provenance(name, folder.commit, found={})
    return tracing.trace(name, card, head, checkpoint, request, request.source)
