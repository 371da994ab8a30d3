"""Settles a tokenizer's settings through the ledger: from the user, from evidence, or by asking."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Literal, cast

from convertkit.errors import BadInput
from convertkit.graph.nodes import Graph
from convertkit.sources.cards import TextStyle
from convertkit.sources.ledger import Ground, Question
from convertkit.sources.source import Source
from convertkit.sources.text.cleaning import Cleaning, Release
from convertkit.sources.text.vocabulary import ZOO_ORDER, Vocabulary

# Which tokenizer a text goes to. The last two are SentencePiece after a card's `cleanup`.
Kind = Literal["words", "bytes", "wordpiece", "sentencepiece", "plain-quotes", "split-punctuation"]

# 0.x's zoo has book_corpus_wiki_en_cased-2d62af22.vocab, and 1.0's has NAME/vocab-c1defaaa.json.
_OLD_ZOO_FILE = re.compile(r"[\w.]+_(un)?cased(-[0-9a-f]{8})?\.(vocab|spiece)")
_NEW_ZOO_FILE = re.compile(r"vocab-[0-9a-f]{8}\.json")
_NEW_ZOO_NAME = re.compile(r"(?:google|gluon)_[a-z]+_(un)?cased_")
# A lower-cased vocabulary has at most this share of words with capitals, and this many of A to Z.
_CAPITALISED, _FEW = 0.01, 4

_BERT = TextStyle(single="cls $A sep", pair="cls $A sep $B:1 sep:1", cleanup="split-punctuation")
_XLNET = TextStyle(single="$A sep cls:1", pair="$A sep $B:1 sep:1 cls:2", cleanup="plain-quotes")
_ROBERTA = TextStyle(single="bos $A eos", pair="bos $A eos $B eos")
_TEMPLATE_PART = re.compile(r"(\$A|bos|eos|cls|sep|pad|mask|unk)(:[0-9])?")


def order_is_in_doubt(source: Source, vocabulary: Vocabulary) -> bool:
    """Whether the model may expect the 0.x zoo's order of tokens, and this one differs.

    GluonNLP's own files give their order. A list that starts with the unknown token is not
    Google's, but was written from one of those.
    """
    if vocabulary.writer != "other" or vocabulary.special_ids.get("unk") == 0:
        return False
    if source.card:
        from_zoo = source.card.text.reorders_vocabulary
    else:
        from_zoo = "[CLS]" in vocabulary.ids and not source.main.graph.numpy_shapes
    return from_zoo and vocabulary.in_zoo_order() != vocabulary


def _order_question(path: Path | None) -> Question:
    cache = Path(os.environ.get("MXNET_HOME", "~/.mxnet"), "models")
    cached = "".join(f"\n      {file}" for file in sorted(cache.expanduser().glob("*.vocab")))
    meaning = (
        f"Which order of {path} the model was trained with. GluonNLP's zoo moved the special "
        f"tokens to the first rows ({', '.join(ZOO_ORDER)}). Choose zoo if it started from one of "
        "Google's BERTs in the zoo, and file if it was trained with this file as it is. Safer "
        f"still, give --vocab the zoo's own .vocab file, which it cached in {cache}{cached}"
    )
    return Question(["zoo", "file"], meaning, "--vocab-order")


def ordered(source: Source, vocabulary: Vocabulary) -> Vocabulary:
    """The vocabulary in the order that the model was trained with."""
    ledger, order = source.ledger, None
    if ledger.is_known("vocab_order") or order_is_in_doubt(source, vocabulary):
        order = ledger.decide("vocab_order", _order_question(vocabulary.path))
    if order and vocabulary.writer in ("0.x", "1.0"):
        raise BadInput(
            f"--vocab-order is for a plain list of tokens, and {vocabulary.path} says its own order"
        )
    return vocabulary.in_zoo_order() if order == "zoo" else vocabulary


def _bert_release(graph: Graph) -> Release | None:
    """The release of GluonNLP 0.x whose `BERTEncoder` an export holds, if it holds one.

    From 0.9 on it attends with fused operators. 0.9 and 0.10 have the same tokenizer.
    """
    if graph.numpy_shapes or not any("bertencoder" in node.name for node in graph.variables()):
        return None
    return "v0.10" if any("selfatt" in node.op for node in graph.all_nodes()) else "v0.8"


def release(source: Source, vocabulary: Vocabulary) -> Release:
    """The release of GluonNLP whose BERT tokenizer the model was trained with."""
    if source.card:  # the release of 0.x is a setting of the block, and was settled with those
        is_old = source.card.release.startswith("0")
        return cast(Release, source.settings["release"] if is_old else "v1.0")
    ledger = source.ledger
    if found := _bert_release(source.main.graph):
        ledger.witness("release", found, Ground("file", "the graph's attention"))
    if vocabulary.writer == "1.0":
        ledger.witness("release", "v1.0", Ground("file", "the vocabulary's format"))
    question = Question(
        ["v0.10", "v0.8"] if vocabulary.writer == "0.x" else ["v0.10", "v0.8", "v1.0"],
        "The release of GluonNLP whose BERT tokenizer read the texts. 0.9 and 0.10 always strip "
        "accents, 0.8 does so only when it lower-cases, and 1.0 keeps them.",
    )
    return cast(Release, ledger.decide("release", question, Release))


def _case_by_name(source: Source, path: Path | None) -> tuple[bool, str] | None:
    """Whether a name from the zoo says uncased, as the scripts read it, and that name."""
    if path and (found := _OLD_ZOO_FILE.fullmatch(path.name)):
        return bool(found[1]), path.name
    folder = path.absolute().parent.name if path and _NEW_ZOO_FILE.fullmatch(path.name) else ""
    for name in (folder, source.name):  # 1.0's scripts name a checkpoint after the zoo's model
        if found := _NEW_ZOO_NAME.match(name):
            return bool(found[1]), name
    return None


def _lowers_by_default(source: Source) -> bool:
    """Whether it may be from 0.x's finetune_squad.py, which lower-cases for any vocabulary."""
    card = source.card
    is_old_bert = card and card.release.startswith("0") and card.text.pieces == "wordpiece"
    return bool(is_old_bert) and source.head == "qa"


def _has_capitals(vocabulary: Vocabulary, kind: Kind) -> bool:
    """Whether the vocabulary has many tokens that lower-cased text could never use.

    A few, like UNK or N, may be placeholders. A byte-level vocabulary always has every letter.
    """
    words = [x.lstrip("Ġ▁").removesuffix("</w>") for x in vocabulary.words if x[:1] not in "[<"]
    if kind != "bytes" and len({x for x in words if len(x) == 1 and "A" <= x <= "Z"}) > _FEW:
        return True
    lettered = [x for x in words if x != x.upper()]
    return sum(x != x.lower() for x in lettered) > _CAPITALISED * len(lettered)


def _lower(source: Source, vocabulary: Vocabulary, kind: Kind) -> bool:
    """Whether texts are lower-cased. A lack of capitals does not show it: Chinese BERT has none."""
    ledger, has_capitals = source.ledger, _has_capitals(vocabulary, kind)
    named, trusts_cased = _case_by_name(source, vocabulary.path), not _lowers_by_default(source)
    if named and (named[0] or trusts_cased):
        ledger.witness("lower", named[0], Ground("file", f"the name {named[1]}"))
    if has_capitals and trusts_cased:
        ledger.witness("lower", False, Ground("file", "the capitals in the vocabulary"))
    card = source.card
    if kind == "bytes" and card and card.text.pieces == "bytes":
        ledger.witness("lower", False, Ground("only value", "the zoo's byte-pair tokenizers"))
    # BERT's tokenizers lower-case by default, and the scripts for words and translation do not.
    of_words = kind in ("words", "bytes") or bool(card and card.text.pieces == "words")
    usual = not (of_words or has_capitals or (named and not named[0]))
    question = Question([usual, not usual], "Whether texts were lower-cased for training.")
    return bool(ledger.decide("lower", question, bool))


def _strips(source: Source, usual: bool, tokenizer: str) -> bool:
    source.ledger.witness("strip_accents", usual, Ground("only value", tokenizer))
    return bool(source.ledger.known("strip_accents", bool))


def cleaning(source: Source, vocabulary: Vocabulary, kind: Kind) -> Cleaning:
    """The case and accents of any tokenizer but BERT's."""
    lower = _lower(source, vocabulary, kind)
    if kind == "plain-quotes":
        return Cleaning(lower, _strips(source, True, "XLNet's tokenizer"))
    return Cleaning(lower, source.ledger.known("strip_accents", bool, False))


def bert_cleaning(source: Source, vocabulary: Vocabulary) -> Cleaning:
    """The case and accents of BERT's tokenizer. For Hugging Face's weights it has no release."""
    lower = _lower(source, vocabulary, "wordpiece")
    if source.kind == "huggingface":
        return Cleaning(lower, _strips(source, lower, "the tokenizer of Transformers"))
    version = release(source, vocabulary)
    usual = {"v0.8": lower, "v1.0": False}.get(version, True)
    return Cleaning(lower, _strips(source, usual, f"the tokenizer of GluonNLP {version}"), version)


def _templates(vocabulary: Vocabulary) -> list[str]:
    """The templates that a vocabulary's special tokens allow, the most usual first."""
    special = vocabulary.special
    if vocabulary.is_for_bert:
        styles = [_XLNET, _BERT] if special["cls"] == "<cls>" else [_BERT]
        return [*(x.single for x in styles), "$A"]
    around = [_ROBERTA.single] if {"bos", "eos"} <= special.keys() else []
    others = ["$A", *(x for role, x in (("eos", "$A eos"), ("bos", "bos $A")) if role in special)]
    return [*around, *others] if special.get("bos") == "<s>" else [*others, *around]


def style(source: Source, vocabulary: Vocabulary) -> TextStyle:
    """The card's style. An export has no card, so its style follows from its `template`."""
    ledger = source.ledger
    if source.card and not ledger.is_known("template"):
        return source.card.text
    choices = _templates(vocabulary)
    if len(choices) == 1:
        ledger.witness("template", choices[0], Ground("only value", "the vocabulary's tokens"))
    elif not source.card and _bert_release(source.main.graph):
        usual = _BERT if vocabulary.is_for_bert else _ROBERTA
        ledger.witness("template", usual.single, Ground("only value", "the scripts for BERT"))
    meaning = "The special tokens that training put around a text, which is $A."
    parts = ledger.decide("template", Question(choices, meaning), str).split()
    texts = [part for part in parts if part.startswith("$A")]
    if len(texts) != 1 or not all(map(_TEMPLATE_PART.fullmatch, parts)):
        raise BadInput(
            f"template='{' '.join(parts)}': write $A once, and around it any of bos, eos, cls and "
            "sep, as in 'cls $A sep'"
        )
    single = " ".join(parts)
    # The second text of a pair is closed as the first is.
    closed = " ".join([single, "$B", *parts[parts.index(texts[0]) + 1 :]])
    known = [*([source.card.text] if source.card else []), _BERT, _XLNET, _ROBERTA]
    found = next((x for x in known if x.single == single), TextStyle(single=single, pair=closed))
    if source.card:
        return source.card.text.model_copy(update={"single": found.single, "pair": found.pair})
    return found
