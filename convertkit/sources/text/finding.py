"""The vocabulary and subword model that a script, or the zoo, left beside a checkpoint."""

from __future__ import annotations

from pathlib import Path

from convertkit.sources.source import Request, Source
from convertkit.sources.text.hub_tokenizers import is_tokenizer_json
from convertkit.sources.text.vocabulary import is_piece_list

_VOCABULARIES = ("*.vocab", "*vocab*.json", "*vocab*.txt")
_MODELS = {"bytes": ("*.merges", "merges.txt"), "sentencepiece": ("*.model", "*.spiece")}


def _matching(folder: Path, globs: tuple[str, ...]) -> list[Path]:
    return sorted({path for glob in globs for path in folder.glob(glob)})


def text_files(source: Source, request: Request, folder: Path) -> tuple[Path | None, str | None]:
    """Fills in --vocab and --tokenizer from the folder, where exactly one file fits each."""
    assert source.card, "only a checkpoint has files beside it"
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
            source.takes_no_text(f"Name its vocabulary with --vocab: {names}.")
    pieces = source.card.text.pieces
    if source.card.text.cleanup and not (vocab or vocabularies):  # the scripts' --sentencepiece
        pieces = "sentencepiece"
    models = _matching(folder, _MODELS.get(pieces, ()))
    has_ids = vocab or (pieces == "sentencepiece" and not vocabularies)
    if has_ids and not tokenizer and len(models) == 1:
        found.append(models[0])
        tokenizer = str(found[-1])
    if found:
        names = " and ".join(file.name for file in found)
        source.notes.append(f"Text is read with {names}, from beside the checkpoint.")
    return vocab, tokenizer
