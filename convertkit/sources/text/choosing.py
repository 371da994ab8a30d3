"""Chooses the tokenizer for a model's input, from the user's files and the family's style."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from convertkit.errors import BadInput
from convertkit.sources.cards import TextStyle
from convertkit.sources.source import Source
from convertkit.sources.text import building, hub_tokenizers, sentence_piece
from convertkit.sources.text.vocabulary import Vocabulary, order_question, read_vocabulary

_SPARE_ROWS = 0.02  # subword models pad their tables to a round size
_LONGEST_OLD_WORD = 200  # characters; GluonNLP 0.x reads a longer word as unknown
# The templates that a vocabulary suggests by its special tokens, where there is no card.
_CLS_SEP = TextStyle(pieces="wordpiece", single="cls $A sep", pair="cls $A sep $B:1 sep:1")
_BOS_EOS = TextStyle(pieces="bytes", single="bos $A eos", pair="bos $A eos $B eos")


@dataclass(frozen=True)
class Chooser:
    source: Source
    rows: int  # of the model's table of tokens

    @property
    def _is_old(self) -> bool:
        return self.source.card is not None and self.source.card.release.startswith("0")

    def _style(self, vocabulary: Vocabulary) -> TextStyle:
        """The card's style. An export has no card, so its style is guessed from the vocabulary."""
        if self.source.card:
            return self.source.card.text
        if {"cls", "sep"} <= vocabulary.special.keys():
            style = _CLS_SEP
        else:
            style = _BOS_EOS if vocabulary.special.get("bos") == "<s>" else TextStyle()
        self.source.assume("template", style.single, "the vocabulary's special tokens")
        return style

    def _check_size(self, vocabulary: Vocabulary, name: object, spare: float) -> None:
        if not self.rows * (1 - spare) <= vocabulary.size <= self.rows:
            raise BadInput(
                f"the vocabulary {name} has {vocabulary.size:,} tokens, "
                f"and the model has {self.rows:,}. Give the one that it was trained with."
            )

    def _order_is_in_doubt(self, vocabulary: Vocabulary) -> bool:
        """Whether the model may expect the 0.x zoo's token order, and this one differs."""
        if card := self.source.card:
            from_zoo = card.text.reorders_vocabulary
        else:
            from_zoo = "[CLS]" in vocabulary.ids and not self.source.main.graph.numpy_shapes
        return from_zoo and vocabulary.in_zoo_order() != vocabulary

    def vocabulary(self, path: Path, order: str | None = None) -> Vocabulary:
        vocabulary = read_vocabulary(path)
        whole = self._style(vocabulary).pieces in ("words", "wordpiece")
        self._check_size(vocabulary, path, 0 if whole else _SPARE_ROWS)
        if order and not vocabulary.is_plain_list:
            raise BadInput(f"--vocab-order is for a vocab.txt, and {path} says its own order")
        if vocabulary.is_plain_list and not order and self._order_is_in_doubt(vocabulary):
            raise order_question(path)
        return vocabulary.in_zoo_order() if order == "zoo" else vocabulary

    def _lower(self, vocabulary: Vocabulary) -> bool:
        """Whether to lower-case texts. Word-level models do so only if a setting says so."""
        stated = self.source.settings.get("lower")
        if stated is not None or self._style(vocabulary).pieces == "words":
            return bool(stated)
        self.source.assume("lower", vocabulary.is_lower_case, "the letters in the vocabulary")
        return vocabulary.is_lower_case

    def _word_pieces(self, vocabulary: Vocabulary) -> Tokenizer:
        settings, lower = self.source.settings, self._lower(vocabulary)
        strips = settings.get("strip_accents")
        if not self._is_old:
            return building.word_pieces(vocabulary, lower, strips)
        if strips is None and not lower and settings.get("release") != "v0.8":
            strips = True
            self.source.assume("strip_accents", True, "the tokenizer of 0.9 and 0.10")
        return building.word_pieces(vocabulary, lower, strips, _LONGEST_OLD_WORD)

    def _finished(self, tokenizer: Tokenizer, vocabulary: Vocabulary) -> Tokenizer:
        style, text = self._style(vocabulary), self.source.text
        # These tokenizers read "[SEP]" in a text as text. A mask has to be written, though.
        literal = self._is_old or style.pieces == "words"
        text["literal_specials"] = literal and self.source.about.get("head") != "lm"
        text["special"] = vocabulary.special_ids
        return building.finished(tokenizer, vocabulary, style.single, style.pair)

    def from_vocabulary(self, vocabulary: Vocabulary) -> Tokenizer | None:
        """Builds a tokenizer from ids alone, or None if it needs a subword model too."""
        pieces, marked = self._style(vocabulary).pieces, vocabulary.subword_mark is not None
        if pieces == "words" and not marked:
            return self._finished(building.words(vocabulary, self._lower(vocabulary)), vocabulary)
        if pieces == "wordpiece" and (
            not marked or any(x.startswith("##") for x in vocabulary.ids)
        ):
            return self._finished(self._word_pieces(vocabulary), vocabulary)
        self.source.text["special"] = vocabulary.special_ids
        self.source.takes_no_text(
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
            tokenizer = building.subword_nmt(vocabulary, merges, end_apart, self._lower(vocabulary))
        else:
            tokenizer = building.byte_pairs(vocabulary, merges)
        return self._finished(tokenizer, vocabulary)

    def from_model(self, path: Path, vocabulary: Vocabulary | None) -> Tokenizer:
        """Builds a tokenizer from a SentencePiece model, subword-nmt codes or BPE merges."""
        if (model := sentence_piece.read_model(path)) is None:
            return self._from_merges(path, vocabulary)
        if vocabulary is None:
            vocabulary = sentence_piece.own_vocabulary(model)
            if self._style(vocabulary).renumbers_pieces and vocabulary.size != self.rows:
                raise BadInput(f"this model's ids are not those of {path}; give --vocab too")
            self._check_size(vocabulary, path, _SPARE_ROWS)
        cleanup = self._style(vocabulary).cleanup
        tokenizer = sentence_piece.sentence_piece(
            model, vocabulary, self._lower(vocabulary), cleanup
        )
        return self._finished(tokenizer, vocabulary)

    def ready_made(self, name: str, vocabulary: Vocabulary | None, named: bool) -> Tokenizer:
        """Loads a Hugging Face tokenizer, and checks that its ids are the model's.

        One that the user `named` may be another model's, so it must also be about as large.
        """
        tokenizer = hub_tokenizers.load(name, self.source)
        own = Vocabulary.of(tokenizer.compile().get_vocab())
        self._check_size(own, name, _SPARE_ROWS if named else 1)
        if vocabulary and (moved := [x for x, n in own.ids.items() if vocabulary.ids.get(x) != n]):
            raise BadInput(f"{name} and --vocab give '{moved[0]}' different ids; use --vocab alone")
        if not vocabulary and self.source.card and self._order_is_in_doubt(own):
            raise BadInput(
                f"{name} has Google's order of special tokens, which may not be the checkpoint's. "
                "Give --vocab instead, with the zoo's .vocab file or with a vocab.txt."
            )
        self.source.text["special"] = own.special_ids
        return tokenizer
