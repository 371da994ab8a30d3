"""A SentencePiece model as a tokenizer of the tokenizers library."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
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
from convertkit.sources.text.character_map import mapping_steps
from convertkit.sources.text.cleaning import ALONE, SPACES, Cleaning, literal, replacing
from convertkit.sources.text.vocabulary import Vocabulary

_UNIGRAM, _BPE = 1, 2
_NORMAL, _UNKNOWN, _USER_DEFINED, _BYTE = 1, 2, 4, 6
_USABLE = (_NORMAL, _USER_DEFINED, _BYTE)
_WORD_END = "\U000e0004"  # an unassigned code point, which no rule of normalisation changes
_ADDED_FOR_BERT = {"cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}


def read_model(path: Path) -> Any | None:
    """Parses a SentencePiece model. Returns None if the file is not one."""
    limits.check_file(path, limits.GRAPH_BYTES)
    try:
        model = ModelProto.FromString(path.read_bytes())
    except DecodeError:
        return None
    return model if model.pieces and model.HasField("trainer_spec") else None


def _named_pieces(model: Any) -> dict[str, str]:
    numbers = {x: getattr(model.trainer_spec, f"{x}_id") for x in ("unk", "pad", "bos", "eos")}
    return {
        role: model.pieces[n].piece for role, n in numbers.items() if 0 <= n < len(model.pieces)
    }


def own_vocabulary(model: Any) -> Vocabulary:
    return Vocabulary.of({x.piece: n for n, x in enumerate(model.pieces)}, _named_pieces(model))


def bert_vocabulary(model: Any, padding: str | None = None) -> Vocabulary:
    """What `BERTVocab.from_sentencepiece` makes: the pieces, then the special tokens they lack.

    It lists the special tokens and the sorted pieces, and then swaps each piece into its own row.
    The added tokens end up wherever those swaps leave them, so the swaps are repeated here.
    """
    named = _ADDED_FOR_BERT | ({"pad": padding} if padding else {}) | _named_pieces(model)
    roles = ("unk", "cls", "sep", "mask", "pad", "bos", "eos")
    pieces = [x.piece for x in model.pieces]
    tokens = list(dict.fromkeys([*(named[x] for x in roles if x in named), *sorted(pieces)]))
    ids = {token: n for n, token in enumerate(tokens)}
    for row, piece in enumerate(pieces):
        ousted, freed = tokens[row], ids[piece]
        tokens[row], tokens[freed] = piece, ousted
        ids[ousted], ids[piece] = freed, row
    return Vocabulary.of(ids, named)


def _symbols(model: Any) -> list[str]:
    """The pieces that the model's trainer was told to keep whole, the longest first."""
    return sorted((x.piece for x in model.pieces if x.type == _USER_DEFINED), key=len, reverse=True)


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
    return models.BPE(
        ids,
        merges,
        unk_token=unknown,
        fuse_unk=True,
        byte_fallback=model.trainer_spec.byte_fallback,
        ignore_merges=bool(_symbols(model)),  # no merge leads to those
    )


def _normalizer(model: Any, cleaning: Cleaning, cleanup: Cleanup | None) -> Any:
    spec, start, end = model.normalizer_spec, "^", "$"
    if cleanup == "split-punctuation":  # SentencePiece reads each word as a text of its own
        start, end = f"(?<![^{_WORD_END}])", f"(?![^{_WORD_END}])"
        edges = replacing(f"(?<={ALONE})|(?={ALONE})", " ")
        steps = [*cleaning.as_bert(), edges, replacing(SPACES, _WORD_END)]
    else:
        steps = cleaning.as_xlnet() if cleanup == "plain-quotes" else cleaning.plain()
    steps += mapping_steps(spec.precompiled_charsmap, _symbols(model))
    if spec.remove_extra_whitespaces:
        steps += [replacing(f"{start} +"), replacing(f"[ ▁]+{end}"), replacing(" {2,}", " ")]
    if spec.add_dummy_prefix:
        steps.append(replacing(f"{start}(?!{end})", " "))
    return normalizers.Sequence(steps)


def _breaks_in_specials(model: Any, vocabulary: Vocabulary) -> Iterator[str]:
    """Patterns that end inside special tokens, which a text must not be able to spell.

    A unigram model prefers any token to an unknown character, however low the token's score. So
    such a token is cut next to that character, where no piece could lie across the cut anyway.
    A BPE model finds one only as a whole word, and only if it looks words up whole.
    """
    usable = {x.piece for x in model.pieces if x.type in _USABLE}
    reserved = {x.piece for x in model.pieces} | set(vocabulary.special.values())
    for token in sorted(reserved - usable):
        for at, (before, after) in enumerate(itertools.pairwise(token), 1):
            head, tail = literal(token[:at]), literal(token[at:])
            if model.trainer_spec.model_type == _BPE:
                if before + after not in usable:
                    yield f"^{head}(?={tail}$)"
                    break
            elif (before in usable) != (after in usable):
                yield f"{head}(?={tail})"
                break


def _pre_tokenizer(model: Any, vocabulary: Vocabulary, by_words: bool) -> Any:
    steps = [pre_tokenizers.Split(_WORD_END, "removed")] if by_words else []
    if not any("▁" in x.piece[1:] for x in model.pieces):
        steps.append(pre_tokenizers.Split("▁", "merged_with_next"))
    if model.trainer_spec.model_type == _BPE:
        if not (symbols := _symbols(model)):
            return pre_tokenizers.Sequence(steps)
        steps.append(pre_tokenizers.Split(Regex("|".join(map(literal, symbols)))))
    if breaks := "|".join(_breaks_in_specials(model, vocabulary)):
        steps.append(pre_tokenizers.Split(Regex(breaks), "merged_with_previous"))
    return pre_tokenizers.Sequence(steps)


def sentence_piece(
    model: Any, vocabulary: Vocabulary, cleaning: Cleaning, cleanup: Cleanup | None
) -> Tokenizer:
    """Builds the tokenizer. `cleanup` is what the family's script first does to a text."""
    trainer, spec = model.trainer_spec, model.normalizer_spec
    if trainer.model_type not in (_UNIGRAM, _BPE) or trainer.treat_whitespace_as_suffix:
        raise BadInput("only SentencePiece's unigram and BPE models with leading spaces are read")
    usable = [x.piece for x in model.pieces if x.type in _USABLE]
    unknown = vocabulary.special.get("unk") or next(
        x.piece for x in model.pieces if x.type == _UNKNOWN
    )
    ids = extended(vocabulary.ids, vocabulary.size, [unknown, *usable])
    if trainer.model_type == _UNIGRAM:
        tokenizer = Tokenizer(_unigram(model, ids, unknown, cleanup))
    else:
        tokenizer = Tokenizer(_byte_pairs(model, ids, unknown))
    tokenizer.normalizer = _normalizer(model, cleaning, cleanup)
    tokenizer.piece_normalizer = piece_normalizers.Metaspace(prepend="never")
    tokenizer.pre_tokenizer = _pre_tokenizer(model, vocabulary, cleanup == "split-punctuation")
    spaces = decoders.Metaspace(prepend_scheme="always" if spec.add_dummy_prefix else "never")
    joining = [decoders.ByteFallback(), spaces] if trainer.byte_fallback else [spaces]
    tokenizer.decoder = decoders.Sequence(joining)
    return tokenizer
