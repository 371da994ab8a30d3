"""A SentencePiece model as a tokenizer of the tokenizers library."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined, unused-ignore]
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    piece_normalizers,
    pre_tokenizers,
)

from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.sources.cards.card import Cleanup
from convertkit.sources.text.building import extended
from convertkit.sources.text.vocabulary import Vocabulary

_UNIGRAM, _BPE = 1, 2
_NORMAL, _UNKNOWN, _USER_DEFINED, _BYTE = 1, 2, 4, 6
_PUNCTUATION = r"[\p{P}!-/:-@\[-`{-~]"


def read_model(path: Path) -> Any | None:
    """Parses a SentencePiece model. Returns None if the file is not one."""
    limits.check_file(path, limits.GRAPH_BYTES)
    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError:
        return None
    return model if model.pieces and model.HasField("trainer_spec") else None


def own_vocabulary(model: Any) -> Vocabulary:
    ids, spec = {x.piece: n for n, x in enumerate(model.pieces)}, model.trainer_spec
    numbers = {role: getattr(spec, f"{role}_id") for role in ("unk", "bos", "eos", "pad")}
    return Vocabulary.of(
        ids, {role: model.pieces[n].piece for role, n in numbers.items() if n >= 0}
    )


def _unigram(model: Any, ids: dict[str, int], unknown: str, cleanup: Cleanup | None) -> Any:
    scores = {x.piece: x.score for x in model.pieces if x.type == _NORMAL}
    least = min(scores.values())
    scores |= {x.piece: 0.0 for x in model.pieces if x.type == _USER_DEFINED}
    if cleanup == "plain-quotes":  # no piece may join a digit to the comma after it
        scores |= {x: 100 * least for x in scores if re.search(r"\d,$", x)}
    tokens = {number: token for token, number in ids.items()}
    rows = (tokens.get(n, f"<unused {n}>") for n in range(max(tokens) + 1))
    table = [(token, scores.get(token, 100 * least)) for token in rows]
    return models.Unigram(table, ids[unknown], model.trainer_spec.byte_fallback)


def _byte_pairs(model: Any, ids: dict[str, int], unknown: str) -> Any:
    """Recovers the merges, which SentencePiece does not store: each split of a piece, by score."""
    scores = {x.piece: x.score for x in model.pieces if x.type == _NORMAL}
    merges = [
        (piece[:at], piece[at:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for at in range(1, len(piece))
        if piece[:at] in scores and piece[at:] in scores
    ]
    fallback = model.trainer_spec.byte_fallback
    return models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=fallback)


def _normalizer(spec: Any, lower: bool, cleanup: Cleanup | None) -> Any:
    steps: list[Any] = []
    if cleanup == "split-punctuation":
        edges = Regex(f"(?<={_PUNCTUATION})|(?={_PUNCTUATION})")
        steps += [normalizers.BertNormalizer(lowercase=lower), normalizers.Replace(edges, " ")]
    elif cleanup == "plain-quotes":
        steps += [
            normalizers.Replace(Regex("``|''"), '"'),
            normalizers.NFKD(),
            normalizers.StripAccents(),
        ]
    steps += [normalizers.Lowercase()] * lower
    if spec.precompiled_charsmap:
        steps.append(normalizers.Precompiled(spec.precompiled_charsmap))
    if spec.remove_extra_whitespaces or cleanup:
        steps += [
            normalizers.Replace(Regex("^ +| +$"), ""),
            normalizers.Replace(Regex(" {2,}"), " "),
        ]
    return normalizers.Sequence(steps)


def sentence_piece(
    model: Any, vocabulary: Vocabulary, lower: bool, cleanup: Cleanup | None
) -> Tokenizer:
    """Builds the tokenizer. `cleanup` is what the family's script first does to a text."""
    trainer, spec = model.trainer_spec, model.normalizer_spec
    if trainer.model_type not in (_UNIGRAM, _BPE) or trainer.treat_whitespace_as_suffix:
        raise BadInput("only SentencePiece's unigram and BPE models with leading spaces are read")
    usable = [x for x in model.pieces if x.type in (_NORMAL, _USER_DEFINED, _BYTE)]
    unknown = vocabulary.special.get("unk") or next(
        x.piece for x in model.pieces if x.type == _UNKNOWN
    )
    ids = extended(vocabulary.ids, vocabulary.size, [unknown, *(x.piece for x in usable)])
    if trainer.model_type == _UNIGRAM:
        tokenizer = Tokenizer(_unigram(model, ids, unknown, cleanup))
    else:
        tokenizer = Tokenizer(_byte_pairs(model, ids, unknown))
    tokenizer.normalizer = _normalizer(spec, lower, cleanup)
    prepend = "always" if spec.add_dummy_prefix else "never"
    tokenizer.piece_normalizer = piece_normalizers.Metaspace(prepend=prepend)
    if trainer.split_by_whitespace:
        tokenizer.pre_tokenizer = pre_tokenizers.Split("▁", "merged_with_next")
    spaces = decoders.Metaspace(prepend_scheme=prepend)
    joining = [decoders.ByteFallback(), spaces] if trainer.byte_fallback else [spaces]
    tokenizer.decoder = decoders.Sequence(joining)
    return tokenizer
