"""The tokenizer classes of Transformers 5 that are implemented.

A class builds its own steps, from its options in tokenizer_config.json. It takes only the
vocabulary from tokenizer.json, whatever steps that file describes. The generic class is the
exception, and takes the whole file. Steps are written here in that file's first format.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from convertkit.sources.hub_keys import Keys
from convertkit.sources.model_settings import Count
from convertkit.sources.text.hub_added_tokens import Token, Tokens
from convertkit.sources.text.hub_vocabularies import Part, Saved

GENERIC = "TokenizersBackend"


@dataclass(frozen=True)
class TokenizerClass:
    kind: str | None  # of its vocabulary; None takes any
    steps: Callable[[Saved, Keys, Tokens], Part]
    named: dict[str, Token] = field(default_factory=dict)  # its special tokens, by role
    extra: Callable[[Keys], list[str]] = lambda _: []  # and those with no role
    # For a text and for a pair: $A is the text, $B the pair, :1 a token type, and the rest roles.
    templates: tuple[str, str] | None = None
    keeps_saved_templates: bool = False  # those of tokenizer.json win
    passes_types: bool = False  # else the model sees type 0 throughout


def _word_pieces(saved: Saved, config: Keys, tokens: Tokens) -> Part:
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.setting("tokenize_chinese_chars", True, bool),
            "strip_accents": config.setting("strip_accents", None, bool | None),
            "lowercase": config.setting("do_lower_case", True, bool),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "vocab": saved.vocab,
            "unk_token": str(tokens.content("unk")),
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }


def _byte_pairs(saved: Saved, config: Keys, tokens: Tokens) -> Part:
    spaced = bool(config.setting("add_prefix_space", False, bool | None))
    step = {"type": "ByteLevel", "add_prefix_space": spaced, "trim_offsets": True}
    model = {"type": "BPE", "vocab": saved.vocab, "merges": saved.merges}
    return {"pre_tokenizer": step, "model": model, "decoder": step}


def _unigram(saved: Saved, unknown: int, spaced: bool, *normalizers: Part) -> Part:
    scheme = "always" if spaced else "never"
    marking = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": True}
    # With no mark to prepend, only the marks that a text itself has are left to split at.
    splitting = {
        "type": "Split",
        "pattern": {"String": "▁"},
        "behavior": "MergedWithNext",
        "invert": False,
    }
    steps = [*normalizers, *saved.precompiled]
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps} if steps else None,
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, marking if spaced else splitting],
        },
        "model": {"type": "Unigram", "vocab": saved.vocab, "unk_id": unknown},
        "decoder": marking,
    }


def _is_spaced(config: Keys) -> bool:
    return bool(config.setting("add_prefix_space", True, bool | None))


def _plain_quotes(saved: Saved, config: Keys, tokens: Tokens) -> Part:
    steps: list[Part] = [
        {"type": "Replace", "pattern": {"String": quote}, "content": '"'} for quote in ("``", "''")
    ]
    if not config.setting("keep_accents", False, bool):
        steps += [{"type": "NFKD"}, {"type": "StripAccents"}]
    if config.setting("do_lower_case", True, bool):
        steps.append({"type": "Lowercase"})
    return _unigram(saved, 1, _is_spaced(config), *steps)


def _unknown_by_name(saved: Saved, config: Keys, tokens: Tokens) -> Part:
    rows = (n for n, (piece, _) in enumerate(saved.vocab) if piece == tokens.content("unk"))
    return _unigram(saved, next(rows, 0), _is_spaced(config))


def _sentinels(config: Keys) -> list[str]:
    return [
        f"<extra_id_{number}>" for number in range(config.get("extra_ids", 100, Literal[0] | Count))
    ]


def _named(**contents: str) -> dict[str, Token]:
    return {role: Token(content=content, special=True) for role, content in contents.items()}


_BRACKETS = _named(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_ANGLES = _named(
    bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>"
)
_TYPED = "cls $A sep", "cls $A sep $B:1 sep:1"
_TWO_ENDS = "bos $A eos", "bos $A eos eos $B eos"

_CLASSES = {
    GENERIC: TokenizerClass(None, lambda saved, *_: saved.document, keeps_saved_templates=True),
    "BertTokenizer": TokenizerClass(
        "WordPiece", _word_pieces, _BRACKETS, templates=_TYPED, passes_types=True
    ),
    "DistilBertTokenizer": TokenizerClass("WordPiece", _word_pieces, _BRACKETS, templates=_TYPED),
    "RobertaTokenizer": TokenizerClass(
        "BPE", _byte_pairs, _ANGLES, templates=("cls $A sep", "cls $A sep sep $B sep")
    ),
    "GPT2Tokenizer": TokenizerClass(
        "BPE",
        _byte_pairs,
        _named(**dict.fromkeys(("bos", "eos", "unk"), "<|endoftext|>")),
        keeps_saved_templates=True,
    ),
    "AlbertTokenizer": TokenizerClass(
        "Unigram",
        _plain_quotes,
        _BRACKETS | _named(bos="[CLS]", eos="[SEP]", unk="<unk>", pad="<pad>"),
        templates=_TYPED,
        keeps_saved_templates=True,
    ),
    "XLMRobertaTokenizer": TokenizerClass(
        "Unigram",
        lambda saved, config, _: _unigram(saved, 3, _is_spaced(config)),
        _ANGLES,
        templates=_TWO_ENDS,
    ),
    "CamembertTokenizer": TokenizerClass(
        "Unigram",
        _unknown_by_name,
        _ANGLES | {"mask": Token(content="<mask>", special=True, lstrip=True)},
        extra=lambda _: ["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"],
        templates=_TWO_ENDS,
    ),
    "T5Tokenizer": TokenizerClass(
        "Unigram",
        lambda saved, *_: _unigram(saved, 2, spaced=True),
        _named(eos="</s>", unk="<unk>", pad="<pad>"),
        extra=_sentinels,
        templates=("$A eos", "$A eos $B eos"),
    ),
}
_ALIASES = {
    "PreTrainedTokenizer": GENERIC,
    "MT5Tokenizer": GENERIC,  # Transformers 5 has dropped this class
    "ElectraTokenizer": "BertTokenizer",
    "MobileBertTokenizer": "BertTokenizer",
    "BartTokenizer": "RobertaTokenizer",
}
CLASS_NAMES = tuple(sorted([*_CLASSES, *_ALIASES]))


def find_class(name: str) -> TokenizerClass | None:
    name = name.removesuffix("Fast")
    return _CLASSES.get(_ALIASES.get(name, name))
