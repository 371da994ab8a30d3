"""A catalog model that is asked for by name, with GluonNLP's weights or random ones."""

from __future__ import annotations

from pathlib import Path

from convertkit.errors import BadInput
from convertkit.sources import checkpoints, tracing
from convertkit.sources.cards import Card, Variant
from convertkit.sources.source import Provenance, Request, Source
from convertkit.sources.tracing import Checkpoint


def _checkpoint(card: Card, variant: Variant, request: Request, head: str) -> Checkpoint:
    weights = request.weights or variant.weights
    if weights == "random" or (request.structure_only and not request.weights):
        changes = checkpoints.stated_settings(card, request.model_config, request.ledger)
        settings = card.settings(request.model_config or card.name, variant.config, changes)
        if request.structure_only:
            settings = tracing.shrunk(card, settings)
        return Checkpoint("random", settings)
    if weights is None:
        raise BadInput(
            f"'{request.source}' is not on Hugging Face; name its checkpoint with --weights"
        )
    return checkpoints.of_family(card, Path(weights).expanduser(), request, head)


def load(request: Request, card: Card, variant: Variant) -> Source:
    head = tracing.chosen_head(card, request.head)
    weights = request.weights or variant.weights or "random"
    checkpoint = _checkpoint(card, variant, request, head)
    checkpoint.provenance = Provenance(Path(weights).name if Path(weights).exists() else weights)
    return tracing.trace(request.source, card, head, checkpoint, request, weights)
