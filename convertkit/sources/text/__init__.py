"""Gives a source its tokenizers, special tokens and labels."""

from __future__ import annotations

from pathlib import Path

from tokenizers import Tokenizer

from convertkit.errors import BadInput
from convertkit.sources.cards import find_card
from convertkit.sources.source import Request, Source
from convertkit.sources.text import building, hub_tokenizers
from convertkit.sources.text.answers import settle_answers
from convertkit.sources.text.choosing import Chooser
from convertkit.sources.text.finding import text_files
from convertkit.sources.text.labels import read_labels


def _table_sizes(source: Source) -> list[int]:
    return [int(role.bound) for role in source.main.roles.values() if role.kind == "ids"]


def _saved(tokenizer: Tokenizer | None, path: Path) -> Path | None:
    if tokenizer is None:
        return None
    tokenizer.save(path, pretty=False)
    return path


def _for_input(
    source: Source, request: Request, vocab: Path | None, name: str | None
) -> Tokenizer | None:
    if not (vocab or name):
        return None
    if not (sizes := _table_sizes(source)):
        raise BadInput("the model looks up no token ids, so it has no use for a vocabulary")
    chooser, path = Chooser(source, sizes[0]), Path(name or "").expanduser()
    vocabulary = chooser.vocabulary(vocab, request.vocab_order) if vocab else None
    if setting := source.card and source.card.text.pad_to:
        if not (width := source.settings.get(setting)):
            source.takes_no_text(
                f"Its script pads each text to {setting}; set that in --model-config."
            )
            return None
        source.text |= {"pad_to": width, "longest": width}
    if not name:
        return chooser.from_vocabulary(vocabulary) if vocabulary else None
    if path.is_file() and not hub_tokenizers.is_tokenizer_json(path):
        return chooser.from_model(path, vocabulary)
    return chooser.ready_made(name, vocabulary, named=bool(request.tokenizer))


def _for_output(source: Source, request: Request, vocab: Path | None) -> Tokenizer | None:
    """The tokenizer that decodes a translation, or None if the model needs no second one."""
    sizes, path = _table_sizes(source), request.target_vocab
    if not (source.card and len(sizes) > 1 and source.card.text.pieces == "words"):
        if path:
            raise BadInput("--target-vocab is for translation checkpoints")
        return None
    if not path and len(set(sizes)) == 1 and (vocab or source.tokenizer):
        source.assume("target_vocab", "the source's", "their equal sizes")
        if not vocab:
            return None
    if not (path := path or (vocab if len(set(sizes)) == 1 else None)):
        source.text["needs_target"] = True
        return None
    vocabulary = Chooser(source, sizes[-1]).vocabulary(path)
    source.text["target_special"] = vocabulary.special_ids
    return building.finished(building.for_output(vocabulary), vocabulary, "$A", None)


def _attach_tokenizers(
    source: Source, request: Request, beside: Path | None, hub_folder: Path | None
) -> None:
    vocab, name = (
        text_files(source, request, beside) if beside else (request.vocab, request.tokenizer)
    )
    if request.vocab_order and not vocab:
        raise BadInput("--vocab-order goes with --vocab")
    if hub_folder and not (vocab or name):
        tokenizer = hub_tokenizers.from_folder(hub_folder, source)
    else:
        tokenizer = _for_input(source, request, vocab, name)
    source.tokenizer = _saved(tokenizer, request.folder / "source-tokenizer.json")
    tokenizer = _for_output(source, request, vocab)
    source.target_tokenizer = _saved(tokenizer, request.folder / "target-tokenizer.json")


def attach_text(
    source: Source, request: Request, beside: Path | None = None, hub_folder: Path | None = None
) -> None:
    """Adds tokenizers and labels to the source.

    `beside` is the folder of a GluonNLP checkpoint, and `hub_folder` a Hugging Face model's.
    """
    if not request.reads_text:
        return
    try:
        _attach_tokenizers(source, request, beside, hub_folder)
    except BadInput as error:
        # A catalog model converts without text too, so a file that only lies there may not stop it.
        asked = request.vocab or request.target_vocab or request.tokenizer or request.vocab_order
        if asked or not find_card(request.source):
            raise
        source.takes_no_text(f"Its tokenizer could not be built: {error}")
    if request.labels:
        source.text["labels"] = read_labels(request.labels)
    if source.card and source.about["head"] == "tag" and beside:
        source.text |= {"null_tag": source.card.text.null_tag, "whole_words": True}
    settle_answers(source)
