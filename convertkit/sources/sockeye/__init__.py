"""The model folder that Sockeye 2 trains: its settings, weights and vocabularies."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from convertkit.errors import BadInput
from convertkit.runtime.generation.options import check_value
from convertkit.runtime.generation.sockeye import SOCKEYE_KEYS
from convertkit.sources import tracing
from convertkit.sources.cards import Card, cards
from convertkit.sources.ledger import Ground, Ledger, Question
from convertkit.sources.model_settings import Settings, flattened, nested
from convertkit.sources.sockeye.config import Config, read_config, read_version
from convertkit.sources.sockeye.vocabularies import read_vocabularies, with_vocabularies
from convertkit.sources.sockeye.weights import read_weights
from convertkit.sources.source import Provenance, Request, Source, TextSide

_TAG = b"!ModelConfig"  # how `config` starts, in every release
_FROM_CONFIG = Ground("file", "config")


def is_model(path: Path) -> bool:
    """Whether this is a folder of any Sockeye release, or one of its `params.*` files."""
    folder = path.parent if path.name.startswith("params.") and not path.is_dir() else path
    if (folder / "vocab.src.0.json").is_file() and (folder / "version").is_file():
        return True
    if not (folder / "config").is_file():
        return False
    with (folder / "config").open("rb") as file:
        return file.read(len(_TAG)) == _TAG


def _refuse_flags(request: Request, folder: Path) -> None:
    given = {
        "--weights": request.weights,
        "--model-config": request.model_config,
        "--vocab": request.vocab,
        "--target-vocab": request.target_vocab,
        "--vocab-order": request.vocab_order,
        "--tokenizer": request.tokenizer,
        "--labels": request.labels,
    }
    if flags := [flag for flag, value in given.items() if value]:
        advice = (
            " For another checkpoint, name its params file as SOURCE." if request.weights else ""
        )
        raise BadInput(
            f"{folder} is a Sockeye model, which brings its own weights, settings and "
            f"vocabularies, so it does not go with {', '.join(flags)}.{advice}"
        )


def _best_checkpoint(folder: Path, ledger: Ledger) -> Path:
    """The file that sockeye.translate loads. `params.best` is a link, which a copy may lose."""
    best = folder / "params.best"
    names = sorted((x.name for x in folder.glob("params.[0-9]*") if x.is_file()), reverse=True)
    if best.is_symlink() and not best.exists():
        raise BadInput(f"{best} is a link to {best.readlink()}, which is missing")
    if best.exists() or not names:
        return best
    if len(names) == 1:
        ledger.witness("checkpoint", names[0], Ground("file", "the folder's only checkpoint"))
    meaning = "The file that params.best was a link to. Training's `log` names the best checkpoint."
    return folder / str(ledger.decide("checkpoint", Question(names, meaning)))


def _block_settings(card: Card, config: Config, ledger: Ledger, where: Path) -> Settings:
    """The settings in `config`, except for those that the user states."""
    stored = flattened(config.block_settings())
    for name, value in stored.items():
        ledger.witness(name, value, _FROM_CONFIG)
    return card.settings(where, nested({name: ledger.known(name) for name in stored}))


def _search_options(config: Config, ledger: Ledger) -> Settings:
    """The options of the search that `config` or the user gives. The card has the others."""
    stored = config.search_options()
    for name, value in stored.items():
        ledger.witness(name, value, _FROM_CONFIG)
    options = {name: x for name in SOCKEYE_KEYS if (x := ledger.known(name)) is not None}
    options = stored | options
    for name, value in options.items():
        check_value(name, value, config.vocab_target_size)
    if options["max_input_length"] > (most := stored["max_input_length"]):
        raise BadInput(f"max_input_length can be at most the model's own, which is {most}")
    return options


def load(request: Request, path: Path) -> Source:
    """Loads a model folder with its best checkpoint, or with the one that `path` names."""
    folder = path if path.is_dir() else path.parent
    version = read_version(folder / "version")
    _refuse_flags(request, folder)
    card = next(card for card in cards() if card.generation.search == "sockeye")
    head = tracing.chosen_head(card, request.head)
    config = read_config(folder / "config", card)
    settings = _block_settings(card, config, request.ledger, folder / "config")
    file = _best_checkpoint(folder, request.ledger) if path.is_dir() else path
    checkpoint = tracing.Checkpoint("sockeye", settings, read_weights(file, settings))
    checkpoint.provenance = Provenance(file.name, found={"sockeye_version": version})
    if head == "generate":
        checkpoint.text = TextSide(generation=_search_options(config, request.ledger))
    if config.dtype == "float16":
        checkpoint.notes.append(
            "Sockeye computes this model in float16, so where two translations score almost "
            "alike, it may choose the other."
        )
    # The vocabularies are checked before the trace, which takes far longer.
    vocabularies = read_vocabularies(folder, settings) if request.reads_text else None
    without_text = replace(request, reads_text=False)
    source = tracing.trace(folder.resolve().name, card, head, checkpoint, without_text, str(file))
    return with_vocabularies(source, *vocabularies, request.folder) if vocabularies else source
