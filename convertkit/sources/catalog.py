"""A catalog model that is asked for by name, with weights from wherever --weights says."""

from __future__ import annotations

from pathlib import Path

from convertkit.errors import BadInput
from convertkit.sources import checkpoints, huggingface, tracing
from convertkit.sources.cards import Card, Variant
from convertkit.sources.source import Request, Source
from convertkit.sources.tracing import Checkpoint


def _checkpoint(card: Card, variant: Variant, request: Request, head: str) -> Checkpoint:
    weights = request.weights or variant.weights
    if weights == "random" or (request.structure_only and not request.weights):
        changes = checkpoints.stated_settings(card, request.model_config, request.ledger)
        settings = card.settings(request.model_config or card.name, variant.config, changes)
        return Checkpoint(tracing.shrunk(card, settings) if request.structure_only else settings)
    if weights is None:
        raise BadInput(
            f"'{request.source}' is not on Hugging Face; name its checkpoint with --weights"
        )
    path = Path(weights).expanduser()
    from_hub = path.suffix == ".safetensors" or (path / "config.json").is_file()
    if path.suffix in (".params", ".npz") or (path.exists() and not from_hub):
        return checkpoints.of_family(card, path, request, head)
    if request.model_config:
        raise BadInput(
            "--model-config goes with GluonNLP or random weights; Hugging Face ones bring their own"
        )
    return huggingface.Folder.of(weights, "--weights").checkpoint(card, head)


def load(request: Request, card: Card, variant: Variant) -> Source:
    head = tracing.chosen_head(card, request.head)
    weights = request.weights or variant.weights or "random"
    checkpoint = _checkpoint(card, variant, request, head)
    source = tracing.trace(request.source, card, head, checkpoint, request, weights)
    source.about["weights"] = Path(weights).name if Path(weights).exists() else weights
    return source
