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
from convertkit.sources.ledger import Ground, Ledger
from convertkit.sources.model_settings import Settings
from convertkit.sources.own_heads import DenseHead, dense_head, with_known_prefix
from convertkit.sources.recognition import Match, candidates, nearest_family
from convertkit.sources.source import Assumption, Request, Source
from convertkit.sources.tracing import Checkpoint

_ZOO_FILE = re.compile(r"model(_mlm|_lm)?(-[0-9a-f]+)?\.params")
_SHOWN = 6


def is_checkpoint(path: Path) -> bool:
    if path.is_dir():
        return not any(path.glob("*symbol.json")) and any(map(is_checkpoint, path.glob("*.params")))
    return path.is_file() and (path.suffix in (".params", ".states") or is_params_file(path))


def stated_settings(card: Card, path: Path | None, ledger: Ledger) -> Settings:
    """The block's settings from --set, over 1.0's model.yml or a file of constructor keywords."""
    if path:
        document = read_yaml(path)
        section = document.get("MODEL", document)
        if not isinstance(section, dict):
            raise BadInput(f"{path}: MODEL must hold lines of `key: value`")
        ledger.state(section, Ground("user", path.name))
    return ledger.stated(card.takes)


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
    settings, assumed = match.settings(
        stated_settings(match.card, config, request.ledger), where, named
    )
    return Checkpoint(settings, match.arrays(), file.parent, assumed=assumed)


def _parted(match: Match, file: Path) -> tuple[Match, DenseHead | None]:
    """The checkpoint's body, and its head of dense layers if it has one."""
    try:
        found = dense_head(match)
    except BadInput as error:
        advice = tracing.FACTORY_ADVICE.format(file)
        raise BadInput(
            f"{file} has the body of {match.card.name}, but {error}.\n{advice}"
        ) from None
    return found.body if found else match, found


def _add_head(checkpoint: Checkpoint, found: DenseHead | None, head: str, ledger: Ledger) -> None:
    if found:
        checkpoint.settings |= found.settings(head, ledger)
        checkpoint.arrays = (checkpoint.arrays or {}) | found.arrays


def of_family(card: Card, variant: Variant, path: Path, request: Request, head: str) -> Checkpoint:
    """The checkpoint given as the --weights of a catalog model."""
    file = _file(path, head, "--weights")
    match = Match.of(card, with_known_prefix(_arrays(file), [card]))
    if not match.fits and (others := candidates(match.saved)):
        raise BadInput(
            f"{file} is a checkpoint of {others[0].card.name}, not of {card.name}. "
            f"It needs no name: convertkit convert {file}"
        )
    by_zoo_name = request.source.strip().lower() != card.name
    match, own_head = _parted(match, file) if match.fits else (match, None)
    checkpoint = _checkpoint(match, file, request, variant if by_zoo_name else None)
    _add_head(checkpoint, own_head, head, request.ledger)
    return checkpoint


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
    saved = with_known_prefix(_arrays(file))
    if not (matches := candidates(saved)):
        raise _unknown(file, saved, request)
    (match, own_head), others = _parted(matches[0], file), matches[1:]
    checkpoint = _checkpoint(match, file, request, None)
    checkpoint.settings |= match.rules.as_source
    if others and not match.zoo_model():
        rivals = " or ".join(other.card.name for other in others)
        reason = f"its names; for {rivals}, give that as SOURCE and this file as --weights"
        checkpoint.assumed.insert(0, Assumption("family", match.card.name, reason))
    recognised = "classify" if own_head else match.head
    head = tracing.chosen_head(match.card, request.head or recognised)
    _add_head(checkpoint, own_head, head, request.ledger)
    source = tracing.trace(file.name, match.card, head, checkpoint, request, str(file), recognised)
    if not request.head and "generate" in match.card.heads:
        source.notes.append(
            "This bundle gives scores. For one that writes text, add --head generate."
        )
    classes = {"num_classes": own_head.shapes[-1][0]} if own_head else {}
    source.about |= {"weights": file.name, "found": match.sizes | classes}
    return source
