"""Gives a source its tokenizers, special tokens and labels."""

from __future__ import annotations

from pathlib import Path

from tokenizers import Tokenizer

from convertkit.errors import BadInput
from convertkit.sources.cards import find_card
from convertkit.sources.exported import Export
from convertkit.sources.ledger import Ground
from convertkit.sources.source import Request, Source
from convertkit.sources.text import building, hub_tokenizers
from convertkit.sources.text.answers import answer_settings
from convertkit.sources.text.choosing import Chooser
from convertkit.sources.text.draft import Draft
from convertkit.sources.text.finding import text_files
from convertkit.sources.text.labels import read_labels
from convertkit.sources.text.overriding import apply_stated
from convertkit.sources.text.pairs import settle_pair_inputs
from convertkit.sources.text.serving import served_length, with_synset
from convertkit.sources.text.targets import target_vocabulary


def _table_sizes(source: Source) -> list[int]:
    return [int(role.bound) for role in source.main.roles.values() if role.kind == "ids"]


def _saved(tokenizer: Tokenizer | None, path: Path) -> Path | None:
    if tokenizer is None:
        return None
    tokenizer.save(path, pretty=False)
    return path


def _for_input(
    draft: Draft, request: Request, vocab: Path | None, name: str | None
) -> Tokenizer | None:
    source = draft.source
    if not (vocab or name):
        return None
    if not (sizes := _table_sizes(source)):
        raise BadInput("the model looks up no token ids, so it has no use for a vocabulary")
    chooser, path = Chooser(draft, sizes[0]), Path(name or "").expanduser()
    if setting := source.card and source.card.text.pad_to:
        if not (width := source.settings.get(setting)):
            draft.takes_no_text(
                f"Its script pads each text to {setting}; set that in --model-config."
            )
            return None
        draft.settings |= {"pad_to": width, "longest": width}
    if path.is_file() and not hub_tokenizers.is_tokenizer_json(path):
        return chooser.from_model(path, vocab)
    vocabulary = chooser.ordered_vocabulary(vocab)
    if not name:
        return chooser.from_vocabulary(vocabulary) if vocabulary else None
    return chooser.ready_made(name, vocabulary, named=bool(request.tokenizer))


def _for_output(draft: Draft, request: Request, vocab: Path | None) -> Tokenizer | None:
    """The tokenizer that decodes a translation, or None if the model needs no second one."""
    source = draft.source
    sizes = _table_sizes(source)
    if not (source.card and len(sizes) > 1 and source.card.text.pieces == "words"):
        if request.target_vocab:
            raise BadInput("--target-vocab is for translation checkpoints")
        return None
    path = target_vocabulary(source, sizes, can_share=bool(vocab or draft.tokenizer))
    if path is None:
        draft.settings["needs_target"] = True
        return None
    if path == "source" and not vocab:
        return None
    vocabulary = Chooser(draft, sizes[-1]).vocabulary(
        vocab if path == "source" and vocab else Path(path)
    )
    draft.settings["target_special"] = vocabulary.special_ids
    return building.finished(building.for_output(vocabulary), vocabulary, "$A", None)


def _state_flags(source: Source, request: Request) -> None:
    """Enters the settings that have flags of their own in the ledger."""
    for name, value in (
        ("vocab_order", request.vocab_order),
        ("target_vocab", request.target_vocab),
    ):
        if value:
            flag = f"--{name.replace('_', '-')}"
            source.ledger.state({name: str(value)}, Ground("user", flag))
            if (other := source.ledger.known(name)) != str(value):
                raise BadInput(f"{flag} {value} contradicts the setting {name}={other}")


def add_tokenizers(
    draft: Draft, request: Request, beside: Path | None, hub_folder: Path | None
) -> None:
    """Adds the tokenizers for the model's input and output, and settles their settings."""
    source = draft.source
    _state_flags(source, request)
    if source.card:  # its file of settings must serve without a vocabulary too
        source.ledger.stated(lambda name, _: name in ("lower", "strip_accents"))
    vocab, name = (
        text_files(draft, request, beside) if beside else (request.vocab, request.tokenizer)
    )
    if request.vocab_order and not vocab:
        raise BadInput("--vocab-order goes with --vocab")
    if hub_folder and not (vocab or name):
        tokenizer = hub_tokenizers.from_folder(hub_folder, draft)
        tokenizer = tokenizer and apply_stated(tokenizer, source.ledger)
    else:
        tokenizer = _for_input(draft, request, vocab, name)
    draft.tokenizer = _saved(tokenizer, request.folder / "source-tokenizer.json")
    tokenizer = _for_output(draft, request, vocab)
    draft.target_tokenizer = _saved(tokenizer, request.folder / "target-tokenizer.json")


def _folder_of_text_files(export: Export, request: Request) -> Path | None:
    """The export's folder, unless it reads no tokens, or --tokenizer brings its own ids."""
    has_own_ids = request.tokenizer and not Path(request.tokenizer).expanduser().is_file()
    return export.folder if _table_sizes(export) and not has_own_ids else None


def _with_tokenizers(
    source: Source, request: Request, beside: Path | None, hub_folder: Path | None
) -> Source:
    draft = Draft(source)
    try:
        add_tokenizers(draft, request, beside, hub_folder)
    except BadInput as error:
        # Exports and catalog models convert without text too, so a file that only lies there may
        # not stop them.
        asked = request.vocab or request.target_vocab or request.tokenizer or request.vocab_order
        if asked or not (source.kind == "export" or find_card(request.source)):
            raise
        draft.notes.clear()  # they name the files that text was to be read with
        draft.takes_no_text(f"Its tokenizer could not be built: {error}")
    return draft.finished()


def with_text(
    source: Source, request: Request, beside: Path | None = None, hub_folder: Path | None = None
) -> Source:
    """The source with its tokenizers, its labels, and the settings of its answers.

    `beside` is the folder of a GluonNLP checkpoint, and `hub_folder` a Hugging Face model's.
    """
    if not request.reads_text:
        return source
    if isinstance(source, Export):
        beside = _folder_of_text_files(source, request)
    source = _with_tokenizers(source, request, beside, hub_folder)
    if request.labels:
        source = source.with_labels(read_labels(request.labels))
    elif isinstance(source, Export):
        source = with_synset(source)
    if isinstance(source, Export):
        source = source.with_text_settings(served_length(source))
    settle_pair_inputs(source)
    if source.card and (source.kind, source.head) == ("checkpoint", "tag"):
        null_tag = source.card.text.null_tag
        source = source.with_text_settings({"null_tag": null_tag, "whole_words": True})
    return source.with_text_settings(answer_settings(source))
