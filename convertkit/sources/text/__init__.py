"""Gives a source its tokenizers, special tokens and labels."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from convertkit.errors import BadInput
from convertkit.sources.cards import TextStyle, find_card
from convertkit.sources.source import Assumption, Request, Source
from convertkit.sources.text import building, hub_tokenizers, sentence_piece
from convertkit.sources.text.labels import read_labels
from convertkit.sources.text.vocabulary import Vocabulary, order_question, read_vocabulary

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_VOCABULARIES = ("*.vocab", "*vocab*.json", "*vocab*.txt")
_MODELS = {"bytes": ("*.merges", "merges.txt"), "sentencepiece": ("*.model", "*.spiece")}
_SPARE_ROWS = 0.02  # subword models pad their tables to a round size
_LONGEST_OLD_WORD = 200  # characters; GluonNLP 0.x reads a longer word as unknown
_BERT = TextStyle(pieces="wordpiece", single="cls $A sep", pair="cls $A sep $B:1 sep:1")
_ROBERTA = TextStyle(pieces="bytes", single="bos $A eos", pair="bos $A eos $B eos")


def _found(folder: Path | None, globs: tuple[str, ...]) -> list[Path]:
    return sorted({path for glob in globs for path in folder.glob(glob)}) if folder else []


@dataclass
class _Attacher:
    source: Source
    request: Request

    def __post_init__(self) -> None:
        roles = self.source.main.roles.values()
        self.sizes = [int(role.bound) for role in roles if role.kind == "ids"]
        self.is_old = bool(self.source.card and self.source.card.release.startswith("0"))

    def assume(self, setting: str, value: object, origin: str) -> None:
        if (assumption := Assumption(setting, value, origin)) not in self.source.assumed:
            self.source.assumed.append(assumption)

    def style(self, vocabulary: Vocabulary) -> TextStyle:
        """An export has no card, so its vocabulary has to tell."""
        if self.source.card:
            return self.source.card.text
        if {"cls", "sep"} <= vocabulary.special.keys():
            style = _BERT
        else:
            style = _ROBERTA if vocabulary.special.get("bos") == "<s>" else TextStyle()
        self.assume("template", style.single, "the vocabulary's special tokens")
        return style

    def check_size(self, vocabulary: Vocabulary, name: object, rows: int, exact: bool) -> None:
        if not rows * (1 if exact else 1 - _SPARE_ROWS) <= vocabulary.size <= rows:
            raise BadInput(
                f"the vocabulary {name} has {vocabulary.size:,} tokens, "
                f"and the model has {rows:,}. Give the one that it was trained with."
            )

    def vocabulary(self, path: Path, rows: int) -> Vocabulary:
        vocabulary, order = read_vocabulary(path), self.request.vocab_order
        style = self.style(vocabulary)
        self.check_size(vocabulary, path, rows, exact=style.pieces in ("words", "wordpiece"))
        if order and not vocabulary.is_plain_list:
            raise BadInput(f"--vocab-order is for a vocab.txt, and {path} says its own order")
        old_export = not self.source.card and not self.source.main.graph.numpy_shapes
        in_doubt = vocabulary.is_plain_list and (
            style.reorders_vocabulary or (old_export and style is _BERT)
        )
        if in_doubt and not order and vocabulary.in_zoo_order() != vocabulary:
            raise order_question(path)
        return vocabulary.in_zoo_order() if order == "zoo" else vocabulary

    def lower(self, vocabulary: Vocabulary, guess: bool) -> bool:
        if (stated := self.source.settings.get("lower")) is not None or not guess:
            return bool(stated)
        self.assume("lower", vocabulary.is_lower_case, "the letters in the vocabulary")
        return vocabulary.is_lower_case

    def word_pieces(self, vocabulary: Vocabulary) -> Tokenizer:
        lower, strips = (
            self.lower(vocabulary, guess=True),
            self.source.settings.get("strip_accents"),
        )
        if not self.is_old:
            return building.word_pieces(vocabulary, lower, strips)
        if strips is None and not lower and self.source.settings.get("release") != "v0.8":
            strips = True
            self.assume(
                "strip_accents", True, "the tokenizer of 0.9 and 0.10; that of 0.8 keeps them"
            )
        return building.word_pieces(vocabulary, lower, strips, _LONGEST_OLD_WORD)

    def from_model(
        self, path: Path, vocabulary: Vocabulary | None, rows: int
    ) -> tuple[Tokenizer, Vocabulary]:
        if model := sentence_piece.read_model(path):
            if vocabulary is None:
                vocabulary = sentence_piece.own_vocabulary(model)
                if self.source.card and self.source.card.text.renumbers_pieces:
                    raise BadInput(f"this model's ids are not those of {path}; give --vocab too")
                self.check_size(vocabulary, path, rows, exact=False)
            style = self.style(vocabulary)
            cleanup = "bert" if style.pieces == "wordpiece" and self.is_old else style.cleanup
            lower = self.lower(vocabulary, guess=style.pieces != "words")
            return sentence_piece.sentence_piece(model, vocabulary, lower, cleanup), vocabulary
        merges, end_apart = building.read_merges(path)
        if vocabulary is None:
            raise BadInput(f"the merges in {path} have no ids; give them with --vocab")
        by_words = any(right.endswith("</w>") for _, right in merges)
        if by_words != (vocabulary.subword_mark in ("@@", "</w>")) and vocabulary.subword_mark:
            raise BadInput(f"the merges in {path} are of another kind than the vocabulary's pieces")
        if by_words:
            return building.subword_nmt(
                vocabulary, merges, end_apart, self.lower(vocabulary, False)
            ), vocabulary
        return building.byte_pairs(vocabulary, merges), vocabulary

    def built(self, vocabulary: Vocabulary | None, model: Path | None) -> Tokenizer | None:
        if model:
            tokenizer, vocabulary = self.from_model(model, vocabulary, self.sizes[0])
        assert vocabulary is not None
        style = self.style(vocabulary)
        self.source.text["special"] = vocabulary.special_ids
        if not model:
            marks = ("▁",) if style.pieces == "wordpiece" else ("@@", "</w>", "▁", "Ġ")
            pieces = style.pieces == "wordpiece" and any(
                x.startswith("##") for x in vocabulary.words
            )
            if style.pieces in _MODELS or (vocabulary.subword_mark in marks and not pieces):
                self.without(
                    "Its vocabulary is of subwords; convert it again with their SentencePiece "
                    "model, BPE codes or merges as --tokenizer."
                )
                return None
            if style.pieces == "wordpiece":
                tokenizer = self.word_pieces(vocabulary)
            else:
                tokenizer = building.words(vocabulary, self.lower(vocabulary, False))
        # These tokenizers read "[SEP]" in a text as text. A mask has to be written, though.
        literal = self.is_old or style.pieces == "words"
        self.source.text["literal_specials"] = literal and self.source.about.get("head") != "lm"
        return building.finished(tokenizer, vocabulary, style.single, style.pair)

    def without(self, reason: str) -> None:
        self.source.text["missing"] = reason
        self.source.notes.append(f"The bundle takes ids and not text. {reason}")

    def saved(self, tokenizer: Tokenizer | None, name: str) -> Path | None:
        if tokenizer is not None:
            tokenizer.save(self.request.folder / name, pretty=False)
        return tokenizer and self.request.folder / name

    def ready_made(self, name: str, vocabulary: Vocabulary | None) -> Tokenizer:
        """Hugging Face's tokenizers bring their own ids, which have to be the model's."""
        tokenizer, card = hub_tokenizers.load(name, self.source), self.source.card
        own = Vocabulary.of(tokenizer.compile().get_vocab())
        self.check_size(own, name, self.sizes[0], exact=False)
        if vocabulary:
            if moved := [x for x, n in own.ids.items() if vocabulary.ids.get(x) != n]:
                raise BadInput(
                    f"{name} and --vocab give '{moved[0]}' different ids; --vocab alone is enough"
                )
        elif card and card.text.reorders_vocabulary and own.in_zoo_order() != own:
            raise BadInput(
                f"{name} has Google's order of special tokens, which may not be the checkpoint's. "
                "Give --vocab instead, with the zoo's .vocab file or with a vocab.txt."
            )
        self.source.text["special"] = own.special_ids
        return tokenizer

    def attach_input(self, vocab: Path | None, named: str | None) -> None:
        if not self.sizes:
            raise BadInput("the model looks up no token ids, so it has no use for a vocabulary")
        vocabulary = self.vocabulary(vocab, self.sizes[0]) if vocab else None
        path = Path(named).expanduser() if named else None
        is_model = path is None or (path.is_file() and not hub_tokenizers.is_tokenizer_json(path))
        tokenizer = (
            self.built(vocabulary, path) if is_model else self.ready_made(str(named), vocabulary)
        )
        if tokenizer and "max_len" in self.source.settings:
            if width := self.source.settings["max_len"]:
                self.source.text |= {"pad_to": width, "longest": width}
            else:
                self.without("Its script pads each text to max_len; set that in --model-config.")
                tokenizer = None
        self.source.tokenizer = self.saved(tokenizer, "source-tokenizer.json")

    def attach_output(self, vocab: Path | None) -> None:
        """Translation models have a second vocabulary, unless both languages share one."""
        source, own = self.source, self.request.target_vocab
        if not (source.card and len(self.sizes) > 1 and source.card.text.pieces == "words"):
            if own:
                raise BadInput("--target-vocab is for translation checkpoints")
            return
        if not own and not (vocab and len(set(self.sizes)) == 1):
            source.text["needs_target"] = True
            return
        if not own:
            self.assume("target_vocab", "the same", "the equal sizes")
        vocabulary = self.vocabulary(own or vocab or Path(), self.sizes[-1])
        source.text["target_special"] = vocabulary.special_ids
        tokenizer = building.finished(building.for_output(vocabulary), vocabulary, "$A", None)
        source.target_tokenizer = self.saved(tokenizer, "target-tokenizer.json")

    def attach_found(self, beside: Path | None) -> None:
        """Files beside a checkpoint are used where there is no choice among them."""
        request, card = self.request, self.source.card
        vocab, named = request.vocab, request.tokenizer
        if not (vocab or named) and (ready := _found(beside, ("tokenizer.json",))):
            named = str(ready[0])
        elif not vocab and not (named and hub_tokenizers.is_tokenizer_json(Path(named))):
            found = [x for x in _found(beside, _VOCABULARIES) if x != request.target_vocab]
            vocab = found[0] if len(found) == 1 else None
            if len(found) > 1 and not named:
                self.without(
                    f"Name its vocabulary with --vocab: {', '.join(x.name for x in found)}."
                )
        if (
            vocab
            and not named
            and card
            and len(found := _found(beside, _MODELS.get(card.text.pieces, ()))) == 1
        ):
            named = str(found[0])
        if used := [
            Path(x).name
            for x, given in ((vocab, request.vocab), (named, request.tokenizer))
            if x and not given
        ]:
            self.source.notes.append(
                f"Text is read with {' and '.join(used)}, from beside the checkpoint."
            )
        if vocab or named:
            self.attach_input(vocab, named)
        self.attach_output(vocab)


def attach_text(
    source: Source, request: Request, beside: Path | None = None, hub_folder: Path | None = None
) -> None:
    """`beside` is the folder of a GluonNLP checkpoint, and `hub_folder` a Hugging Face model's."""
    attacher = _Attacher(source, request)
    try:
        if hub_folder and not (request.vocab or request.target_vocab or request.tokenizer):
            tokenizer = hub_tokenizers.from_folder(hub_folder, source)
            source.tokenizer = attacher.saved(tokenizer, "source-tokenizer.json")
        else:
            attacher.attach_found(beside)
    except BadInput as error:
        # A named model converts without text too, so a file that merely lies there may not stop it.
        if (
            request.vocab
            or request.target_vocab
            or request.tokenizer
            or not find_card(request.source)
        ):
            raise
        source.notes.append(f"The bundle takes ids and not text: {error}")
    if request.labels:
        source.text["labels"] = read_labels(request.labels)
    if source.card and source.about["head"] == "tag" and beside:
        source.text |= {"null_tag": source.card.text.null_tag, "whole_words": True}
