"""Live model code: a user's factory, or the real GluonNLP package."""

from __future__ import annotations

from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from convertkit.config.settings import read_yaml
from convertkit.errors import BadInput
from convertkit.graph.params import read_params
from convertkit.graph.specs import InputSpec
from convertkit.sources.cards import cards, find_card
from convertkit.sources.exported import traced
from convertkit.sources.ledger import Ground
from convertkit.sources.model_settings import Settings, flattened, merged, nested
from convertkit.sources.source import InMxnet, Kind, Provenance, Request, Source
from convertkit.sources.text import answers
from convertkit.tracer.client import run_job
from convertkit.tracer.environments import GLUONNLP_0

# Settings of the tokenizer and of the answers. The package would ignore them without a word.
_FOR_TEXT = ("lower", "strip_accents", "template", "release", "vocab_order", *answers.SETTINGS)


def _source(request: Request, kind: Kind, answer: dict[str, Any], python: str | None) -> Source:
    params = Path(answer["params"])
    weights = read_params(params) if params.exists() else {}
    examples = read_params(Path(answer["examples"]))
    inputs = [InputSpec(name, x.shape, x.dtype.name) for name, x in examples.items()]
    return Source(
        Path(request.source).name,
        kind,
        {"main": replace(traced(Path(answer["symbol"]), weights), inputs=inputs)},
        weights,
        provenance=Provenance(request.weights and Path(request.weights).name),
        in_mxnet=InMxnet(
            python, params_file=params if weights else None, factory=answer.get("factory")
        ),
        examples=examples,
        ledger=request.ledger,
    )


def _weights(request: Request) -> str | None:
    if request.weights in (None, "random"):
        return request.weights
    path = Path(request.weights or "").expanduser()
    read_params(path)  # for a clear message, before MXNet meets a damaged file
    return str(path)


def from_factory(request: Request, path: Path, function: str | None) -> Source:
    if not path.is_file():
        raise BadInput(f"{path}: no such file")
    if not function:
        raise BadInput(f"name the function that builds the model, as in {path}:build")
    arguments = {
        "path": path.resolve(),
        "function": function,
        "weights": _weights(request),
        "folder": request.folder,
    }
    answer = run_job("factory", arguments, request.folder, request.python)
    return _source(request, "factory", answer, request.python)


def get_model_keywords(name: str, given: Settings) -> Settings:
    """The keywords for `get_model` of GluonNLP 0.x: the user's, over the defaults of the card."""
    for rules in (card.get_model for card in cards()):
        if any(fnmatchcase(name, glob) for glob in rules.names):
            unlocking = {"hparam_allow_override": True} if given.keys() & rules.locked else {}
            return rules.keywords | given | unlocking
    return given


def _model_settings(request: Request, name: str) -> tuple[Settings, Settings]:
    """What --model-config gives the package, and what --set changes in that."""
    config = read_yaml(request.model_config) if request.model_config else {}
    found = find_card(name)

    def is_for_model(setting: str, value: object) -> bool:
        setting = setting.removeprefix("MODEL.")
        return setting not in _FOR_TEXT and (not found or found[0].takes(setting, value))

    stated = flattened(request.ledger.stated(is_for_model))
    changes = nested({key.removeprefix("MODEL."): value for key, value in stated.items()})
    if request.model_config:
        for_text = {key: config.pop(key) for key in _FOR_TEXT if key in config}
        request.ledger.state(for_text, Ground("user", request.model_config.name))
    return config, changes


def from_gluonnlp(request: Request, name: str) -> Source:
    config, changes = _model_settings(request, name)
    arguments = {
        "name": name,
        "weights": _weights(request),
        "config": merged(config, {"MODEL": changes}),
        "keywords": get_model_keywords(name, merged(config, changes)),
        "folder": request.folder,
    }
    python = request.python or GLUONNLP_0.python()
    answer = run_job("gluonnlp", arguments, request.folder, python)
    source = _source(request, "gluonnlp", answer, python)
    inputs = [_with_named_sizes(spec) for spec in source.main.inputs]
    return source.with_main(replace(source.main, inputs=inputs))


def _with_named_sizes(spec: InputSpec) -> InputSpec:
    if spec.name == "states":
        return InputSpec(spec.name, (*spec.shape[:2], "batch", "past", *spec.shape[4:]), spec.dtype)
    time = spec.name[:3] if spec.name.startswith(("src_", "tgt_")) else "seq"
    return InputSpec(spec.name, ("batch", time)[: len(spec.shape)], spec.dtype)
