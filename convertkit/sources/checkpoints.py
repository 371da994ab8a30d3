"""What a GluonNLP training script leaves on disk: finding it, and reading it as a catalog model."""

from __future__ import annotations

import re
from pathlib import Path

from convertkit.config.settings import read_yaml
from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.graph.params import Arrays, is_params_file, read_params
from convertkit.runtime.format.schema import SettingOrigin
from convertkit.sources import block_settings, evidence, prefixed_names, tracing
from convertkit.sources.cards import Card
from convertkit.sources.export_files import only_one
from convertkit.sources.ledger import Ground, Ledger, Question
from convertkit.sources.model_settings import Settings, flattened
from convertkit.sources.own_heads import DenseHead, dense_head, with_known_prefix
from convertkit.sources.recognition import Match, candidates
from convertkit.sources.source import Provenance, Request, Source, TextSide
from convertkit.sources.text.labels import check_order, read_labels
from convertkit.sources.tracing import Checkpoint
from convertkit.sources.unknown_files import foreign_kind, refuse_foreign, unknown_checkpoint

_ZOO_FILE = re.compile(r"model(_mlm|_lm)?(-[0-9a-f]+)?\.params")
_TEXT_FILES = ("*vocab*", "*merges*", "*.model", "*.spiece", "tokenizer.json")


def is_checkpoint(path: Path) -> bool:
    if path.is_dir():
        return not any(path.glob("*symbol.json")) and any(map(is_checkpoint, path.glob("*.params")))
    if not path.is_file() or path.suffix == ".safetensors":
        return False
    # Another library's file counts, so that `load` can say what it is.
    return path.suffix in (".params", ".states") or is_params_file(path) or bool(foreign_kind(path))


def stated_settings(
    card: Card, path: Path | None, ledger: Ledger, origin: SettingOrigin = "user"
) -> Settings:
    """The block's settings from --set, over 1.0's model.yml or a file of constructor keywords."""
    if path:
        document = read_yaml(path)
        section = document.get("MODEL", document)
        if not isinstance(section, dict):
            raise BadInput(f"{path}: MODEL must hold lines of `key: value`")
        used = {key: x for key, x in flattened(section).items() if not card.is_training_only(key)}
        ledger.state(used, Ground(origin, path.name))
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
    refuse_foreign(file)
    return read_params(file)


def _stated(match: Match, file: Path, request: Request) -> tuple[Settings, object]:
    """The settings from the user or from a file beside the checkpoint, and where they are."""
    card, config = match.card, request.model_config
    beside = sorted({x for glob in match.rules.config_files for x in file.parent.glob(glob)})
    if config or not beside:
        return stated_settings(card, config, request.ledger), config or f"{file}, with --set"
    config = only_one(beside, file.parent, "settings", "--model-config")
    return stated_settings(card, config, request.ledger, "file"), config


def _labels(left: evidence.Evidence, request: Request) -> tuple[str, ...]:
    """The labels that the script's files give."""
    if not left.labels:
        return ()
    labels, ground = left.labels
    if request.labels:
        check_order(read_labels(request.labels), labels, ground.detail)
    elif not request.ledger.is_known("labels"):  # --set labels=... stays unused, and is refused
        request.ledger.record("labels", labels, ground)
    return tuple(labels)


def _advice_on_names(match: Match) -> str:
    is_prefixed = match.is_prefixed or prefixed_names.are_prefixed(match.saved)
    return f"\n{prefixed_names.ADVICE}" if is_prefixed else ""


def _candidates(saved: Arrays) -> list[Match]:
    return prefixed_names.candidates(saved) or candidates(with_known_prefix(saved))


def _checkpoint(
    found: evidence.Found,
    own_head: DenseHead | None,
    head: str,
    request: Request,
    zoo_name: str | None = None,
) -> Checkpoint:
    """The checkpoint with its settings. `zoo_name` is the zoo model that the user says it is."""
    match, ledger = found.body, request.ledger
    left = evidence.gather(found, bool(request.labels) or not request.reads_text, ledger)
    named = (zoo_name, Ground("user", f"the name {zoo_name}")) if zoo_name else left.model
    given, where = _stated(match, found.file, request)
    settings = block_settings.settled(match, head, given, where, named, ledger)
    arrays = match.arrays()
    if own_head:
        settings, arrays = settings | own_head.settings(head, ledger), arrays | own_head.arrays
    labels = _labels(left, request) if head == found.head else ()
    return Checkpoint(
        "checkpoint",
        settings,
        arrays,
        found.file.parent,
        text=TextSide(labels=labels),
        notes=left.notes,
        saved_head=found.head,
        misfit_advice=_advice_on_names(match),
    )


def _parted(
    match: Match, file: Path, saved: Arrays, ledger: Ledger
) -> tuple[evidence.Found, DenseHead | None]:
    """The checkpoint's body, and its head of dense layers if it has one."""
    if match.is_prefixed:
        saved = match.saved
    try:
        head = dense_head(match, ledger) if match.fits else None
    except BadInput as error:
        advice = tracing.FACTORY_ADVICE.format(file) + _advice_on_names(match)
        raise BadInput(
            f"{file} has the body of {match.card.name}, but {error}.\n{advice}"
        ) from None
    if head:
        return evidence.Found(file, saved, head.body, "classify", head.shapes), head
    return evidence.Found(file, saved, match, match.head, []), None


def of_family(card: Card, path: Path, request: Request, head: str) -> Checkpoint:
    """The checkpoint given as the --weights of a catalog model."""
    file = _file(path, head, "--weights")
    saved = _arrays(file)
    translated = prefixed_names.candidates(saved, [card])
    match = translated[0] if translated else Match.of(card, with_known_prefix(saved, [card]))
    if not match.fits and (others := _candidates(saved)):
        raise BadInput(
            f"{file} is a checkpoint of {others[0].card.name}, not of {card.name}. "
            f"It needs no name: convertkit convert {file}"
        )
    zoo_name = next((x for x in card.variants if x.lower() == request.source.strip().lower()), None)
    return _checkpoint(*_parted(match, file, saved, request.ledger), head, request, zoo_name)


def _family(matches: list[Match], file: Path, request: Request) -> Match:
    """Chooses among the families that have these parameter names."""
    ledger, by_name = request.ledger, {match.card.name: match for match in matches}
    for name, match in by_name.items():
        if evidence.model_in_name(match.card, file):
            ledger.witness("family", name, Ground("file", f"the name {file.name}"))
    if len(matches) == 1:
        ledger.witness("family", matches[0].card.name, Ground("weights", "the weights"))
    elif matches[0].is_zoo_model and not matches[1].is_zoo_model:
        ground = Ground("only value", "the zoo's model with the same sizes")
        ledger.witness("family", matches[0].card.name, ground)
    has_text = (
        request.vocab
        or request.tokenizer
        or any(any(file.parent.glob(glob)) for glob in _TEXT_FILES)
    )
    # Families of one architecture differ only in how they read text.
    is_one_block = len({match.card.architecture for match in matches}) == 1
    if is_one_block and not has_text and not ledger.is_known("family"):
        return matches[0]
    meaning = "These families' checkpoints have the same names. `convertkit list` describes them."
    return by_name[ledger.decide("family", Question(list(by_name), meaning))]


def load(request: Request, path: Path) -> Source:
    if request.weights:
        raise BadInput(f"{path} holds the weights itself, so it does not go with --weights")
    file = _file(path, request.head, "")
    saved = _arrays(file)
    if not (matches := _candidates(saved)):
        raise unknown_checkpoint(file, saved, request.folder)
    found, own_head = _parted(_family(matches, file, request), file, saved, request.ledger)
    match = found.body
    head = tracing.chosen_head(match.card, request.head or found.head)
    checkpoint = _checkpoint(found, own_head, head, request)
    checkpoint.settings |= match.rules.as_source
    classes = {"num_classes": own_head.shapes[-1][0]} if own_head else {}
    checkpoint.provenance = Provenance(file.name, found=match.sizes | classes)
    source = tracing.trace(file.name, match.card, head, checkpoint, request, str(file), found.head)
    if not request.head and "generate" in match.card.heads:
        note = "This bundle gives scores. For one that writes text, add --head generate."
        return source.with_notes(note)
    return source
