"""Catalog models: gathers settings and weights, and has MXNet build and trace the block."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from convertkit.errors import BadInput, unknown
from convertkit.graph.params import Arrays, read_params, write_arrays
from convertkit.graph.specs import InputSpec
from convertkit.graph.symbol import read_graph
from convertkit.settings import read_yaml
from convertkit.sources import huggingface
from convertkit.sources.cards import Card, cards, find_card
from convertkit.sources.exported import only_one
from convertkit.sources.source import Request, Role, Source, Traced
from convertkit.tracer.client import JobFailed, run_job

# Sizes that change no operator. An audit shrinks them, to trace quickly.
_SMALL = dict.fromkeys(("units", "hidden_size", "d_model", "d_ff", "vocab_size"), 32) | {
    "num_heads": 2
}


@dataclass
class _Checkpoint:
    settings: dict[str, Any]
    arrays: Arrays | None = None  # None means random
    tokenizer: Path | None = None
    text: dict[str, Any] = field(default_factory=dict)


def _model_settings(path: Path | None) -> dict[str, Any]:
    document = read_yaml(path) if path else {}
    section = document.get("MODEL", document)
    if not isinstance(section, dict):
        raise BadInput(f"{path}: MODEL must hold lines of `key: value`")
    return section


def _shrunk(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: _shrunk(v) if isinstance(v, dict) else _SMALL.get(k, v) for k, v in settings.items()}


def _zoo_weights(folder: Path, head: str) -> Path:
    """A zoo folder holds the backbone, and often the same with its language-model head."""
    files = sorted(folder.glob("*.params"))
    with_head = [path for path in files if path.name.startswith(("model_mlm", "model_lm"))]
    backbone = [path for path in files if path.stem.partition("-")[0] == "model"]
    return only_one(
        (with_head if head == "lm" else []) or backbone or files, folder, ".params", "--weights"
    )


def _gluonnlp(card: Card, variant: str, path: Path, request: Request, head: str) -> _Checkpoint:
    file = _zoo_weights(path, head) if path.is_dir() else path
    config = request.model_config
    if not config and (beside := sorted(file.parent.glob("model*.yml"))):
        config = only_one(beside, file.parent, "model*.yml", "--model-config")
    settings = card.settings(
        config or variant, card.variants[variant].config, _model_settings(config)
    )
    tokenizer = file.with_name("tokenizer.json")
    return _Checkpoint(settings, read_params(file), tokenizer if tokenizer.is_file() else None)


def _checkpoint(card: Card, variant: str, request: Request, head: str) -> _Checkpoint:
    weights = request.weights or card.variants[variant].weights
    if weights == "random" or (request.structure_only and not request.weights):
        changes = _model_settings(request.model_config)
        settings = card.settings(
            request.model_config or variant, card.variants[variant].config, changes
        )
        return _Checkpoint(_shrunk(settings) if request.structure_only else settings)
    if weights is None:
        raise BadInput(
            f"'{variant}' is not on Hugging Face; name its GluonNLP checkpoint with --weights"
        )
    path = Path(weights).expanduser()
    if path.suffix == ".safetensors":
        path = path.parent
    if path.suffix in (".params", ".npz") or (
        path.exists() and not (path / "config.json").is_file()
    ):
        return _gluonnlp(card, variant, path, request, head)
    if request.model_config:
        raise BadInput(
            "--model-config goes with GluonNLP or random weights; Hugging Face ones bring their own"
        )
    folder = path if path.is_dir() else huggingface.download(weights)
    changes, arrays = huggingface.translate(folder, card.architecture, head)
    tokenizer = folder / "tokenizer.json"
    settings = card.settings(weights, changes)
    return _Checkpoint(
        settings,
        arrays,
        tokenizer if tokenizer.is_file() else None,
        huggingface.text_settings(folder),
    )


def _job(card: Card, head: str, checkpoint: _Checkpoint, folder: Path) -> dict[str, Any]:
    prefix, settings = folder / f"{card.name}-{head}", dict(checkpoint.settings)
    if checkpoint.arrays is not None:
        arrays, checkpoint.arrays = checkpoint.arrays, {}
        write_arrays(
            Path(f"{prefix}.npz"), ((k, np.asarray(x, np.float32)) for k, x in arrays.items())
        )
        settings["pooler"] = any(name.endswith("pooler.weight") for name in arrays)
        settings["num_classes"] = arrays["out_proj.bias"].size if "out_proj.bias" in arrays else 2
    return {
        "family": card.architecture,
        "config": settings,
        "head": head,
        "weights": f"{prefix}.npz",
        "random": checkpoint.arrays is None,
        "prefix": prefix,
    }


def _source(name: str, job: dict[str, Any], answer: dict[str, Any]) -> Source:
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
    layout = "NT" if job["head"] == "generate" else job["config"]["layout"]
    about = {"architecture": job["family"], "head": job["head"], "layout": layout}
    return Source(name, functions, read_params(file), about, answer["bounds"], file)


def load(request: Request) -> Source:
    found = find_card(request.source)
    assert found is not None
    card, variant = found
    head = (request.head or card.heads[0]).strip().lower()
    if head not in card.heads:
        raise unknown(f"{card.name} head", head, card.heads)
    checkpoint = _checkpoint(card, variant, request, head)
    weights = request.weights or card.variants[variant].weights
    job = _job(card, head, checkpoint, request.folder)
    try:
        (answer,) = run_job("catalog", {"models": [job]}, request.folder, request.python)
    except JobFailed as error:
        raise BadInput(f"{weights}: {error}") from None
    source = _source(request.source, job, answer)
    source.about["weights"] = Path(weights).name if weights and Path(weights).exists() else weights
    source.python, source.tokenizer, source.text = (
        request.python,
        checkpoint.tokenizer,
        checkpoint.text,
    )
    if answer["spare"]:
        source.notes.append(f"Unused by the {head} head: {', '.join(answer['spare'])}")
    return source


def every_model(folder: Path) -> list[Source]:
    """Each card with each of its heads, small and with random weights."""
    pairs = [(card, head) for card in cards() for head in card.heads]
    jobs = [
        _job(card, head, _Checkpoint(_shrunk(card.settings(card.name))), folder)
        for card, head in pairs
    ]
    answers = run_job("catalog", {"models": jobs}, folder)
    names = (f"{card.name} --head {head}" for card, head in pairs)
    return list(map(_source, names, jobs, answers))
