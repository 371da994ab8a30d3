"""Tokenizers from a Sockeye folder's vocabularies. Like Sockeye, they only split at white space."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from convertkit.errors import BadInput
from convertkit.sources.model_settings import Settings
from convertkit.sources.source import Source
from convertkit.sources.text import building
from convertkit.sources.text.draft import Draft
from convertkit.sources.text.vocabulary import Vocabulary, read_vocabulary

_SPECIAL = {"pad": "<pad>", "unk": "<unk>", "bos": "<s>", "eos": "</s>"}  # with the ids 0 to 3


def _checked(path: Path, size: int) -> Vocabulary:
    """Reads a vocabulary that must have `size` tokens, numbered as Sockeye numbers them."""
    vocabulary = read_vocabulary(path)
    if len(vocabulary.ids) != size:
        raise BadInput(f"{path} has {len(vocabulary.ids):,} tokens, and the model has {size:,}")
    first_ids = [vocabulary.ids.get(token) for token in _SPECIAL.values()]
    if first_ids != [0, 1, 2, 3] or sorted(vocabulary.ids.values()) != list(range(size)):
        raise BadInput(
            f"{path} is not a vocabulary of Sockeye, which numbers its tokens from 0 and starts "
            f"with {', '.join(_SPECIAL.values())}"
        )
    return replace(vocabulary, special=_SPECIAL)


def read_vocabularies(folder: Path, settings: Settings) -> tuple[Vocabulary, Vocabulary]:
    """The source's vocabulary and the target's."""
    return (
        _checked(folder / "vocab.src.0.json", settings["vocab_source_size"]),
        _checked(folder / "vocab.trg.0.json", settings["vocab_target_size"]),
    )


def with_vocabularies(source: Source, read: Vocabulary, written: Vocabulary, out: Path) -> Source:
    """The source with tokenizers for the vocabularies that it reads and writes, saved in `out`."""
    assert source.card, "a model folder is traced from its card"
    draft = Draft(source)
    draft.tokenizer = out / "source-tokenizer.json"
    reader = building.finished(building.words(read), read, source.card.text.single, None)
    reader.save(draft.tokenizer, pretty=False)

    # Sockeye prints an <s> that the model produces, so that token is not special here.
    shown = replace(written, special={role: x for role, x in _SPECIAL.items() if role != "bos"})
    draft.target_tokenizer = out / "target-tokenizer.json"
    writer = building.finished(building.words(shown), shown, "$A", None)
    writer.save(draft.target_tokenizer, pretty=False)

    draft.settings |= {
        "special": read.special_ids,
        "target_special": written.special_ids,
        "literal_specials": True,
    }
    if mark := read.subword_mark or written.subword_mark:
        draft.notes.append(
            f"The vocabulary holds subwords, marked with {mark}. Like Sockeye, the bundle takes "
            "and gives text that is split into them."
        )
    return draft.finished()
