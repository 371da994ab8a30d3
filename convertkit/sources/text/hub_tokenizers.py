"""Tokenizers in Hugging Face's files, as Transformers would load them."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, normalizers, piece_normalizers

from convertkit.errors import BadInput
from convertkit.sources import hub
from convertkit.sources.source import Source
from convertkit.sources.text import building
from convertkit.sources.text.vocabulary import Vocabulary, read_text, read_vocabulary

_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# Settings that would change the ids, and the values of each that are implemented.
_FIXED: dict[str, tuple[Any, ...]] = {
    "do_basic_tokenize": (True,),
    "never_split": (None, []),
    "truncation_side": ("right",),
    "word_tokenizer_type": ("basic",),
}


def is_tokenizer_json(path: Path) -> bool:
    """Goes by the content, since the 0.x zoo also gives plain-text merges the suffix .json."""
    if not path.is_file():
        return path.suffix == ".json"
    with path.open("rb") as file:
        return file.read(64).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def _from_json(path: Path) -> Tokenizer:
    text = read_text(path)
    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # the library has no class of its own
        raise BadInput(f"{path} is not a tokenizer.json: {error}") from None


def _named_tokens(config: dict[str, Any]) -> dict[str, Any]:
    tokens = {key.removesuffix("_token"): x for key, x in config.items() if key.endswith("_token")}
    return {role: x.get("content") if isinstance(x, dict) else x for role, x in tokens.items()}


def _from_older_files(folder: Path, config: dict[str, Any]) -> Tokenizer | None:
    def vocabulary(name: str) -> Vocabulary:
        return Vocabulary.of(read_vocabulary(folder / name).ids, _named_tokens(config))

    if (folder / "vocab.txt").is_file():
        found = vocabulary("vocab.txt")
        tokenizer = building.word_pieces(found, lower=config.get("do_lower_case", True))
        tokenizer = building.finished(tokenizer, found, "cls $A sep", "cls $A sep $B:1 sep:1")
    elif (folder / "vocab.json").is_file() and (folder / "merges.txt").is_file():
        found = vocabulary("vocab.json")
        tokenizer = building.byte_pairs(found, building.read_merges(folder / "merges.txt")[0])
        wraps = found.special.get("bos") == "<s>"
        templates = ("bos $A eos", "bos $A eos eos $B eos") if wraps else ("$A", "$A $B")
        tokenizer = building.finished(tokenizer, found, *templates)
    else:
        return None
    tokenizer.add_special_tokens(
        [AddedToken(x, special=True) for x in [found.special.get("unk")] if x]
    )
    return tokenizer


def _added_tokens(folder: Path, config: dict[str, Any]) -> list[tuple[int, AddedToken]]:
    older = folder / "added_tokens.json"
    listed = {n: {"content": x} for x, n in hub.read_json(older).items()} if older.is_file() else {}
    listed |= {int(n): x for n, x in config.get("added_tokens_decoder", {}).items()}
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return [
        (n, AddedToken(x["content"], **{key: x[key] for key in flags if key in x}))
        for n, x in sorted(listed.items())
    ]


def _override(tokenizer: Tokenizer, folder: Path, config: dict[str, Any]) -> None:
    """Applies tokenizer_config.json, which overrides tokenizer.json as in Transformers."""
    path = folder / "tokenizer_config.json"
    for key, values in _FIXED.items():
        if config.get(key, values[0]) not in values:
            raise BadInput(f"{path}: {key}={config[key]} is not implemented; only {values[0]} is")
    if isinstance(normalizer := tokenizer.normalizer, normalizers.BertNormalizer):
        kept = {name: getattr(normalizer, name) for name in ("clean_text", *_BERT_OPTIONS.values())}
        changes = {name: config[key] for key, name in _BERT_OPTIONS.items() if key in config}
        tokenizer.normalizer = normalizers.BertNormalizer(**kept | changes)
    if (spaced := config.get("add_prefix_space")) is not None:
        if isinstance(tokenizer.piece_normalizer, piece_normalizers.Metaspace):
            if not spaced:
                tokenizer.piece_normalizer.prepend = "never"
        elif isinstance(tokenizer.decoder, decoders.ByteLevel):
            tokenizer.piece_normalizer = piece_normalizers.PrefixSpace() if spaced else None
    known = tokenizer.compile()
    for number, token in _added_tokens(folder, config):
        if known.token_to_id(token.content) not in (None, number):
            raise BadInput(f"{path} gives '{token.content}' another id than the tokenizer does")
        if number not in known.added_tokens:
            tokenizer.add_tokens([token])


def from_folder(folder: Path, source: Source) -> Tokenizer | None:
    path, ready = folder / "tokenizer_config.json", folder / "tokenizer.json"
    config = hub.read_json(path) if path.is_file() else {}
    tokenizer = _from_json(ready) if ready.is_file() else _from_older_files(folder, config)
    if tokenizer is not None:
        _override(tokenizer, folder, config)
        if source.text.pop("lower", False):  # sentence-transformers does this before all else
            steps = [x for x in (normalizers.Lowercase(), tokenizer.normalizer) if x is not None]
            tokenizer.normalizer = normalizers.Sequence(steps)
        if config.get("split_special_tokens"):
            source.text["literal_specials"] = True
    return tokenizer


def load(name: str, source: Source) -> Tokenizer:
    """Loads the tokenizer of a tokenizer.json, a folder or a model's id."""
    path = Path(name).expanduser()
    if is_tokenizer_json(path):
        return _from_json(path)
    folder = path if path.is_dir() else hub.download(name, hub.TOKENIZER_FILES, "--tokenizer")
    if (tokenizer := from_folder(folder, source)) is None:
        raise BadInput(f"{name} has no tokenizer.json, vocab.txt, or vocab.json with merges.txt")
    return tokenizer
