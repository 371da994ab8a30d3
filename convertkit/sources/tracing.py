"""Has MXNet build a card's block, load its weights and trace it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from convertkit.errors import BadInput, unknown
from convertkit.graph.params import Arrays, read_params, write_arrays
from convertkit.graph.specs import InputSpec
from convertkit.graph.symbol import read_graph
from convertkit.sources.cards import Card, cards
from convertkit.sources.generation_settings import settle_generation
from convertkit.sources.ledger import Ground, Ledger
from convertkit.sources.model_settings import Settings
from convertkit.sources.source import (
    InMxnet,
    Kind,
    Provenance,
    Request,
    Role,
    Source,
    TextSide,
    Traced,
)
from convertkit.sources.text import with_text
from convertkit.sources.text.draft import Draft
from convertkit.tracer.client import JobFailed, run_job

FACTORY_ADVICE = (
    "  For a class of your own, write a function that returns the block and example inputs, then:\n"
    "  convertkit convert model.py:build --weights {}\n"
    "  If the class needs GluonNLP or MXNet 1.x, add --python with that environment's interpreter."
)
_ONE_HEAD_FOR_TEXT = "For text and labels, convert each part: --head classify, and --head tag."
# Sizes that change no operator. An audit shrinks them, to trace quickly.
_SMALL = dict.fromkeys(("units", "hidden_size", "d_model", "d_ff", "vocab_size"), 32) | {
    "num_heads": 2
}


@dataclass
class Checkpoint:
    """What a card's block is built from, and what came with its weights."""

    kind: Kind
    settings: Settings
    arrays: Arrays | None = None  # None means random
    folder: Path | None = None  # where a GluonNLP checkpoint's vocabulary may lie
    hub_folder: Path | None = None  # that of a Hugging Face model
    provenance: Provenance = field(default_factory=Provenance)
    text: TextSide = field(default_factory=TextSide)
    notes: list[str] = field(default_factory=list)
    saved_head: str | None = None  # that a GluonNLP checkpoint has
    misfit_advice: str = ""  # lines that end the error, if the weights do not fit


def shrunk(card: Card, settings: Settings) -> Settings:
    def small(values: Settings) -> Settings:
        return {k: small(v) if isinstance(v, dict) else _SMALL.get(k, v) for k, v in values.items()}

    return card.settings(card.name, settings, card.tiny) if card.tiny else small(settings)


def chosen_head(card: Card, head: str | None) -> str:
    name = (head or card.heads[0]).strip().lower()
    if name not in card.heads:
        raise unknown(f"{card.name} head", name, card.heads)
    return name


def _embedding_pooling(ledger: Ledger) -> str:
    """The embed head's pooling. The default is the mean, as no script of GluonNLP trains one."""
    ledger.witness("pooling", "mean", Ground("only value", "the embed head's definition"))
    pooling: str = ledger.known("pooling", Literal["mean", "first", "max"])
    return "cls" if pooling == "first" else pooling


def _job(
    card: Card, head: str, checkpoint: Checkpoint, folder: Path, ledger: Ledger | None = None
) -> dict[str, Any]:
    if head == "embed" and not checkpoint.settings.get("pooling"):
        checkpoint.settings["pooling"] = [_embedding_pooling(ledger or Ledger())]
    prefix = folder / f"{card.name}-{head}"
    if checkpoint.arrays is not None:
        arrays, checkpoint.arrays = checkpoint.arrays, {}  # so that they can be freed
        write_arrays(
            Path(f"{prefix}.npz"), ((k, np.asarray(x, np.float32)) for k, x in arrays.items())
        )
    return {
        "definition": card.definition,
        "config": checkpoint.settings,
        "head": head,
        "weights": f"{prefix}.npz",
        "random": checkpoint.arrays is None,
        "prefix": prefix,
    }


def _source(
    name: str, kind: Kind, card: Card, job: dict[str, Any], answer: dict[str, Any]
) -> Source:
    functions = {
        function: Traced(
            Path(traced["symbol"]),
            read_graph(Path(traced["symbol"])),
            [InputSpec(x["name"], tuple(x["shape"]), x["dtype"]) for x in traced["inputs"]],
            {x["name"]: Role(x["role"], x["bound"]) for x in traced["inputs"] if x["role"]},
            traced["outputs"],
        )
        for function, traced in answer["functions"].items()
    }
    file = Path(job["weights"])
    return Source(
        name,
        kind,
        functions,
        read_params(file),
        job["head"],
        in_mxnet=InMxnet(weights_file=file),
        bounds=answer["bounds"],
        least=answer["least"],
        card=card,
        settings=job["config"],
        layout=answer["layout"],
    )


def _without_text(source: Source, reason: str) -> Source:
    draft = Draft(source)
    draft.takes_no_text(reason)
    return draft.finished()


def _with_text(source: Source, card: Card, checkpoint: Checkpoint, request: Request) -> Source:
    if tokenizer := card.text.foreign_tokenizer:
        reason = f"Its script splits text with {tokenizer}, which a bundle lacks."
        only_labels = replace(request, vocab=None, vocab_order=None, tokenizer=None)
        return with_text(_without_text(source, reason), only_labels)
    if card.checkpoint and source.head in card.checkpoint.joint_heads:
        return _without_text(source, _ONE_HEAD_FOR_TEXT)
    return with_text(source, request, checkpoint.folder, checkpoint.hub_folder)


def trace(
    name: str,
    card: Card,
    head: str,
    checkpoint: Checkpoint,
    request: Request,
    where: str,
    recognised: str | None = None,
) -> Source:
    """Traces the card's block with the checkpoint's settings and weights.

    `where` names the weights in an error. `recognised` is the head that they seem to have.
    """
    card = card.for_saved_head(checkpoint.saved_head or head)
    job = _job(card, head, checkpoint, request.folder, request.ledger)
    try:
        (answer,) = run_job("catalog", {"models": [job]}, request.folder, request.python)
    except JobFailed as error:
        advice, misfit = "", "do not fit" in str(error)
        if misfit and recognised not in (None, head) and head != "generate":
            advice = f"\n  Its head is {recognised}, which --head {head} contradicts."
        elif misfit and recognised:
            advice = f"\n  The nearest family is {card.name}.\n{FACTORY_ADVICE.format(where)}"
        if misfit:
            advice += checkpoint.misfit_advice
        raise BadInput(f"{where}: {error}{advice}") from None
    source = _source(name, checkpoint.kind, card, job, answer)
    source = replace(
        source,
        provenance=checkpoint.provenance,
        in_mxnet=replace(source.in_mxnet, python=request.python),
        text=checkpoint.text,
        ledger=request.ledger,
        notes=tuple(checkpoint.notes),
    )
    if answer["spare"]:
        source = source.with_notes(f"Unused by the {head} head: {', '.join(answer['spare'])}")
    source = _with_text(source, card, checkpoint, request)
    if head == "generate" and source.kind == "checkpoint":
        settle_generation(source)
    return source


def _small_jobs(among: Sequence[Card], folder: Path) -> Iterator[tuple[Card, dict[str, Any]]]:
    for card in among:
        for head in card.heads:
            checkpoint = Checkpoint("random", shrunk(card, card.settings(card.name)))
            yield card, _job(card, head, checkpoint, folder)


def every_model(folder: Path) -> list[Source]:
    """Each card with each of its heads, small and with random weights."""
    pairs = list(_small_jobs(cards(), folder))
    answers = run_job("catalog", {"models": [job for _, job in pairs]}, folder)
    return [
        _source(f"{card.name} --head {job['head']}", "random", card, job, answer)
        for (card, job), answer in zip(pairs, answers, strict=True)
    ]


def parameter_names(among: Sequence[Card], folder: Path) -> dict[str, set[str]]:
    """The names of each card's parameters, over all its heads."""
    pairs = list(_small_jobs(among, folder))
    answers = run_job("parameter_names", {"models": [job for _, job in pairs]}, folder)
    names: dict[str, set[str]] = {card.name: set() for card in among}
    for (card, _), found in zip(pairs, answers, strict=True):
        names[card.name].update(found)
    return names
