"""What a GluonNLP training script leaves on disk: finding it, and reading it as a catalog model."""

from __future__ import annotations

import re
from pathlib import Path

from convertkit.config.settings import read_yaml
from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.graph.params import Arrays, is_params_file, read_params
from convertkit.sources import tracing
from convertkit.sources.cards import Card, Variant
from convertkit.sources.exported import only_one
from convertkit.sources.model_settings import Settings
from convertkit.sources.recognition import Match, candidates, nearest_family
from convertkit.sources.source import Assumption, Request, Source
from convertkit.sources.tracing import Checkpoint

_ZOO_FILE = re.compile(r"model(_mlm|_lm)?(-[0-9a-f]+)?\.params")
_SHOWN = 6


def is_checkpoint(path: Path) -> bool:
    if path.is_dir():
        return not any(path.glob("*symbol.json")) and any(map(is_checkpoint, path.glob("*.params")))
    return path.is_file() and (path.suffix in (".params", ".states") or is_params_file(path))


def given_settings(path: Path | None) -> Settings:
    """Reads 1.0's model.yml, or a YAML file of a constructor's keywords."""
    document = read_yaml(path) if path else {}
    section = document.get("MODEL", document)
    if not isinstance(section, dict):
        raise BadInput(f"{path}: MODEL must hold lines of `key: value`")
    return section


def _file(path: Path, head: str | None, flag: str) -> Path:
    """Picks the .params file. A zoo folder may have one with the lm head and one without."""
    if not path.is_dir():
        return path
    files = sorted(path.glob("*.params"))
    zoo = [file for file in files if _ZOO_FILE.fullmatch(file.name)]
    if flag or zoo == files:
        wanted = [file for file in zoo if ("lm" in file.name) == (head == "lm")]
        files = wanted or zoo or files
    return only_one(files, path, ".params", flag)


def _arrays(file: Path) -> Arrays:
    limits.check_file(file, limits.PARAMS_BYTES)
    if file.suffix == ".states":
        raise BadInput(
            f"{file} holds a trainer's state, and no weights. Name the .params file saved with it."
        )
    return read_params(file)


def _checkpoint(match: Match, file: Path, request: Request, named: Variant | None) -> Checkpoint:
    config = request.model_config
    beside = sorted({x for glob in match.rules.config_files for x in file.parent.glob(glob)})
    if not config and beside:
        config = only_one(beside, file.parent, "settings", "--model-config")
    where = config or f"{file}, with no --model-config"
    settings, assumed = match.settings(given_settings(config), where, named)
    return Checkpoint(settings, match.arrays(), file.parent, assumed=assumed)


def of_family(card: Card, variant: Variant, path: Path, request: Request, head: str) -> Checkpoint:
    """The checkpoint given as the --weights of a catalog model."""
    file = _file(path, head, "--weights")
    match = Match.of(card, _arrays(file))
    if not match.fits and (others := candidates(match.saved)):
        raise BadInput(
            f"{file} is a checkpoint of {others[0].card.name}, not of {card.name}. "
            f"It needs no name: convertkit convert {file}"
        )
    by_zoo_name = request.source.strip().lower() != card.name
    return _checkpoint(match, file, request, variant if by_zoo_name else None)


def _unknown(file: Path, saved: Arrays, request: Request) -> BadInput:
    family, misfits = nearest_family(saved, tracing.parameter_names(request.folder))
    more = f" and {len(misfits) - _SHOWN} more" if len(misfits) > _SHOWN else ""
    detail = f"these names do not fit it: {', '.join(misfits[:_SHOWN])}{more}"
    return BadInput(
        f"{file} is not a checkpoint of any family that `convertkit list` shows.\n"
        f"  The nearest is {family}, but {detail if misfits else 'it lacks some of its weights'}.\n"
        f"{tracing.FACTORY_ADVICE.format(file)}\n"
        "  If it is half of an export, put its -symbol.json beside it."
    )


def load(request: Request, path: Path) -> Source:
    if request.weights:
        raise BadInput(f"{path} holds the weights itself, so it does not go with --weights")
    file = _file(path, request.head, "")
    saved = _arrays(file)
    if not (matches := candidates(saved)):
        raise _unknown(file, saved, request)
    match, *others = matches
    checkpoint = _checkpoint(match, file, request, None)
    checkpoint.settings |= match.rules.as_source
    if others and not match.zoo_model():
        rivals = " or ".join(other.card.name for other in others)
        reason = f"its names; for {rivals}, give that as SOURCE and this file as --weights"
        checkpoint.assumed.insert(0, Assumption("family", match.card.name, reason))
    head = tracing.chosen_head(match.card, request.head or match.head)
    source = tracing.trace(file.name, match.card, head, checkpoint, request, str(file), match.head)
    if not request.head and "generate" in match.card.heads:
        source.notes.append(
            "This bundle gives scores. For one that writes text, add --head generate."
        )
    source.about |= {"weights": file.name, "found": match.sizes}
    return source
