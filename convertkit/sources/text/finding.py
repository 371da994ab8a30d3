"""The vocabulary and subword model that a script, or the zoo, left beside a model."""

from __future__ import annotations

from pathlib import Path

from convertkit.sources.source import Request, Source
from convertkit.sources.text.draft import Draft
from convertkit.sources.text.hub_tokenizers import is_tokenizer_json
from convertkit.sources.text.vocabulary import is_piece_list, read_vocabulary

_VOCABULARIES = ("*.vocab", "*vocab*.json", "*vocab*.txt")
_MODELS = {
    "bytes": ("*.merges", "merges.txt"),
    "sentencepiece": ("*.model", "*.spiece"),
    "codes": ("*.codes", "codes", "*.merges", "merges.txt"),
}
_MARKS: dict[str | None, str] = {"Ġ": "bytes", "▁": "sentencepiece", "@@": "codes", "</w>": "codes"}


def _matching(folder: Path, globs: tuple[str, ...]) -> list[Path]:
    return sorted({path for glob in globs for path in folder.glob(glob)})


def _subword_models(
    source: Source, folder: Path, vocab: Path | None, has_vocabularies: bool
) -> list[Path]:
    """The files that may split words into this model's pieces. Only SentencePiece's have ids."""
    pieces: str
    if source.card:
        pieces = source.card.text.pieces
        if source.card.text.cleanup and not (vocab or has_vocabularies):
            pieces = "sentencepiece"  # the scripts' --sentencepiece
    elif vocab:  # an export has no card, so its vocabulary shows the kind
        vocabulary = read_vocabulary(vocab)
        pieces = "" if vocabulary.has_word_pieces else _MARKS.get(vocabulary.subword_mark, "")
    else:
        pieces = "sentencepiece"
    has_ids = vocab or (pieces == "sentencepiece" and not has_vocabularies)
    return _matching(folder, _MODELS.get(pieces, ())) if has_ids else []


def text_files(draft: Draft, request: Request, folder: Path) -> tuple[Path | None, str | None]:
    """Fills in --vocab and --tokenizer from the folder, where exactly one file fits each."""
    source = draft.source
    vocab, tokenizer, found = request.vocab, request.tokenizer, []
    if not (vocab or tokenizer) and (folder / "tokenizer.json").is_file():
        found.append(folder / "tokenizer.json")
        tokenizer = str(found[-1])
    vocabularies = [
        file
        for file in _matching(folder, _VOCABULARIES)
        if file != request.target_vocab and not is_piece_list(file)
    ]
    if not vocab and not (tokenizer and is_tokenizer_json(Path(tokenizer))):
        if len(vocabularies) == 1:
            found.append(vocab := vocabularies[0])
        elif vocabularies and not tokenizer:
            names = ", ".join(file.name for file in vocabularies)
            draft.takes_no_text(f"Name its vocabulary with --vocab: {names}.")
    models = [] if tokenizer else _subword_models(source, folder, vocab, bool(vocabularies))
    if len(models) == 1:
        found.append(models[0])
        tokenizer = str(found[-1])
    if found:
        names = " and ".join(file.name for file in found)
        model = "checkpoint" if source.card else "export"
        draft.notes.append(f"Text is read with {names}, from beside the {model}.")
    return vocab, tokenizer
