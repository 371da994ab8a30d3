"""Chooses the tokenizer for a model's input, from the user's files and the family's style."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from convertkit.errors import BadInput
from convertkit.sources.cards.card import Cleanup
from convertkit.sources.source import Source
from convertkit.sources.text import building, hub_tokenizers, sentence_piece, settling
from convertkit.sources.text.draft import Draft
from convertkit.sources.text.overriding import apply_stated
from convertkit.sources.text.vocabulary import Vocabulary, is_piece_list, read_vocabulary

_SPARE_ROWS = 0.02  # subword models pad their tables to a round size


@dataclass(frozen=True)
class Chooser:
    draft: Draft
    rows: int  # of the model's table of tokens

    @property
    def source(self) -> Source:
        return self.draft.source

    @property
    def from_hub(self) -> bool:
        return self.source.kind == "huggingface"

    def _pieces(self, vocabulary: Vocabulary) -> str:
        """The card's kind of pieces. An export has no card, so its vocabulary shows the kind."""
        if self.source.card:
            return self.source.card.text.pieces
        if vocabulary.has_word_pieces:
            return "wordpiece"
        if vocabulary.subword_mark:
            return "subwords"
        return "wordpiece" if vocabulary.is_for_bert else "words"

    def _check_size(self, vocabulary: Vocabulary, name: object, spare: float) -> None:
        if not self.rows * (1 - spare) <= vocabulary.size <= self.rows:
            raise BadInput(
                f"the vocabulary {name} has {vocabulary.size:,} tokens, "
                f"and the model has {self.rows:,}. Give the one that it was trained with."
            )

    def vocabulary(self, path: Path) -> Vocabulary:
        """Reads a vocabulary, and checks that it fits the model's table."""
        vocabulary = read_vocabulary(path)
        whole = self._pieces(vocabulary) in ("words", "wordpiece")
        self._check_size(vocabulary, path, 0 if whole else _SPARE_ROWS)
        return vocabulary

    def ordered_vocabulary(self, path: Path | None) -> Vocabulary | None:
        """The vocabulary of the model's input, in the order that it was trained with."""
        return settling.ordered(self.source, self.vocabulary(path)) if path else None

    def _finished(
        self, tokenizer: Tokenizer, vocabulary: Vocabulary, literal: bool = True
    ) -> Tokenizer:
        """Adds the special tokens and templates to a tokenizer.

        `literal` is whether the original reads "[SEP]" in a text as ordinary text.
        """
        style, text = settling.style(self.source, vocabulary), self.draft.settings
        fills_masks = self.source.head == "lm" and "mask" in vocabulary.special
        text["literal_specials"] = literal and not fills_masks
        text["special"] = vocabulary.special_ids
        return building.finished(tokenizer, vocabulary, style.single, style.pair)

    def _word_pieces(self, vocabulary: Vocabulary) -> Tokenizer:
        cleaning = settling.bert_cleaning(self.source, vocabulary)
        if cleaning.release not in (None, "v1.0"):
            return self._finished(building.old_word_pieces(vocabulary, cleaning), vocabulary)
        tokenizer = building.word_pieces(vocabulary, cleaning.lower, cleaning.strip_accents)
        if unknown := vocabulary.special.get("unk"):
            tokenizer.add_special_tokens([AddedToken(unknown, special=True)])
        return self._finished(tokenizer, vocabulary, literal=False)

    def from_vocabulary(self, vocabulary: Vocabulary) -> Tokenizer | None:
        """Builds a tokenizer from ids alone, or None if it needs a subword model too."""
        pieces, marked = self._pieces(vocabulary), vocabulary.subword_mark is not None
        if pieces == "words" and not marked:
            cleaning = settling.cleaning(self.source, vocabulary, "words")
            return self._finished(building.words(vocabulary, cleaning), vocabulary)
        if pieces == "wordpiece" and (not marked or vocabulary.has_word_pieces):
            return self._word_pieces(vocabulary)
        self.draft.settings["special"] = vocabulary.special_ids
        self.draft.takes_no_text(
            "Its vocabulary is of subwords; convert it again with their SentencePiece model, "
            "BPE codes or merges as --tokenizer."
        )
        return None

    def _from_merges(self, path: Path, vocabulary: Vocabulary | None) -> Tokenizer:
        merges, end_apart = building.read_merges(path)
        if vocabulary is None:
            raise BadInput(f"the merges in {path} have no ids; give them with --vocab")
        mark, by_words = vocabulary.subword_mark, any(x.endswith("</w>") for _, x in merges)
        if mark and by_words != (mark in ("@@", "</w>")):
            raise BadInput(f"the merges in {path} are of another kind than the vocabulary's pieces")
        if by_words:
            cleaning = settling.cleaning(self.source, vocabulary, "words")
            tokenizer = building.subword_nmt(vocabulary, merges, end_apart, cleaning)
        else:
            cleaning = settling.cleaning(self.source, vocabulary, "bytes")
            tokenizer = building.byte_pairs(vocabulary, merges, cleaning)
        return self._finished(tokenizer, vocabulary, literal=not self.from_hub)

    def _vocabulary_of(self, model: Any, path: Path) -> Vocabulary:
        """The ids for a SentencePiece model that came without a vocabulary."""
        card, own = self.source.card, sentence_piece.own_vocabulary(model)
        if not card or card.text.cleanup == "split-punctuation":
            for padding in (None, "[PAD]"):
                vocabulary = sentence_piece.bert_vocabulary(model, padding)
                if vocabulary.size == self.rows:
                    return replace(vocabulary, path=path)
        if card and card.text.renumbers_pieces and own.size != self.rows:
            raise BadInput(f"this model's ids are not those of {path}; give --vocab too")
        self._check_size(own, path, _SPARE_ROWS)
        return replace(own, path=path)

    def _cleanup(self, vocabulary: Vocabulary) -> Cleanup | None:
        """What the script does to a text before SentencePiece reads it."""
        cleanup = settling.style(self.source, vocabulary).cleanup
        if cleanup == "split-punctuation" and settling.release(self.source, vocabulary) == "v1.0":
            return None
        if not self.source.card and vocabulary.is_for_bert:
            # `release` is asked for along with the template, so the user may state it for a
            # template that does not need it. It must not be refused as unused.
            self.source.ledger.stated(lambda name, _: name == "release")
        return cleanup

    def from_model(self, path: Path, vocab: Path | None) -> Tokenizer:
        """Builds a tokenizer from a SentencePiece model, subword-nmt codes or BPE merges."""
        model = sentence_piece.read_model(path)
        if model is None:
            return self._from_merges(path, self.ordered_vocabulary(vocab))
        if vocab and is_piece_list(vocab):  # it may be the model's own, which says nothing new
            own = sentence_piece.own_vocabulary(model)
            vocab = None if read_vocabulary(vocab).ids == own.ids else vocab
        vocabulary = self.ordered_vocabulary(vocab) or self._vocabulary_of(model, path)
        cleanup = self._cleanup(vocabulary)
        if cleanup == "split-punctuation":
            cleaning = settling.bert_cleaning(self.source, vocabulary)
        else:
            cleaning = settling.cleaning(self.source, vocabulary, cleanup or "sentencepiece")
        tokenizer = sentence_piece.sentence_piece(model, vocabulary, cleaning, cleanup)
        return self._finished(tokenizer, vocabulary, literal=not self.from_hub)

    def ready_made(self, name: str, vocabulary: Vocabulary | None, named: bool) -> Tokenizer:
        """Loads a Hugging Face tokenizer, and checks that its ids are the model's.

        One that the user `named` may be another model's, so it must also be about as large.
        """
        tokenizer = hub_tokenizers.load(name, self.draft)
        own = Vocabulary.of(tokenizer.compile().get_vocab())
        self._check_size(own, name, _SPARE_ROWS if named else 1)
        if vocabulary and (moved := [x for x, n in own.ids.items() if vocabulary.ids.get(x) != n]):
            raise BadInput(f"{name} and --vocab give '{moved[0]}' different ids; use --vocab alone")
        if not vocabulary and self.source.card and settling.order_is_in_doubt(self.source, own):
            raise BadInput(
                f"{name} has Google's order of special tokens, which may not be the checkpoint's. "
                "Give --vocab instead, with the zoo's .vocab file or with a vocab.txt."
            )
        self.draft.settings["special"] = own.special_ids
        return apply_stated(tokenizer, self.source.ledger)
