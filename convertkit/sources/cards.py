"""The catalog's cards in `models/`: all that is known of a family without running it."""

from __future__ import annotations

import functools
from typing import Any, Literal

import pydantic

from convertkit.config.settings import read_yaml, shipped, validated
from convertkit.sources.model_settings import Settings, declared_settings, merged, settings_class


class _Section(pydantic.BaseModel, extra="forbid"):
    pass


class Variant(_Section):
    """A model of GluonNLP's zoo: its changes to the card's settings, and its Hugging Face twin."""

    weights: str | None = None
    config: Settings = {}


class Reading(_Section):
    """How one setting follows from a checkpoint. Each field is a glob of parameter names."""

    size: str | None = None  # the first match's size along `axis`, over `divide`
    axis: int = 0
    divide: int = 1
    sizes: str | None = None  # each match's size along `axis`
    total: str | None = None  # the sum of those
    names: str | None = None  # the names that match
    count: str | None = None  # how many match
    present: str | None = None  # whether any matches
    shapes: str | None = None  # the shapes of all that match, in the order of their numbers
    otherwise: Reading | None = None  # for when nothing matches


class Recognition(_Section):
    """How a checkpoint of the family is known. The first three fields tidy its names."""

    # Task networks keep the backbone under an attribute, whose name is dropped.
    wrappers: list[str] = ["backbone.", "backbone_model.", "_backbone_model.", "model."]
    rename: dict[str, str] = {}  # regular expressions, and what replaces them
    renumber: list[str] = []  # sequences in which a dropout layer shifts the numbers of the others
    has: list[str]  # globs that each match a name
    has_any: list[str] = []  # globs of which at least one does, if there are any
    lacks: list[str] = []  # globs that match none, before tidying or after
    reads: dict[str, Reading]  # by setting; a dot leads into a section, as in ENCODER.units
    heads: dict[
        str, list[str]
    ] = {}  # the first head for which some glob matches is the checkpoint's
    as_source: Settings = {}  # settings that hold when the checkpoint itself is the SOURCE
    zoo_sizes: list[str] = []  # a zoo model that agrees in these supplies the other settings
    config_files: list[str] = []  # globs of the settings file that a script leaves beside it


class TextStyle(_Section):
    """How the family's scripts turn text into ids."""

    # `words` splits at whitespace. `bytes` and `sentencepiece` need --tokenizer to do so.
    pieces: Literal["words", "wordpiece", "bytes", "sentencepiece"] = "words"
    # $A is the text and $B the pair. Other words name special tokens, and :1 is a token type.
    single: str = "$A"
    pair: str | None = None
    cleanup: Literal["xlnet"] | None = None  # what is done to a text before SentencePiece
    renumbers_pieces: bool = False  # the model's ids are not SentencePiece's own
    null_tag: str | None = None  # a tag that only pads, and is never the answer
    reorders_vocabulary: bool = False  # the zoo's rows are not those of Google's vocab.txt


class Generation(_Section):
    """How the generate head searches, where the source does not say."""

    search: Literal["transformers", "gluonnlp"] = "transformers"
    defaults: dict[str, int | float] = {}  # by option; token ids are those of the usual vocabulary
    special: dict[str, str] = {}  # options that a given vocabulary settles, as in eos_token_id: eos


class Card(_Section):
    name: str
    summary: str
    architecture: str
    definition: str  # the Gluon block, as module.Class under tracer/models
    release: str = "1.0"  # of GluonNLP
    model_type: str | None = None  # in Hugging Face's config.json, if it is not the card's name
    heads: list[str]
    config: Settings
    choices: dict[str, list[Any]] = {}  # for settings of which only some values are implemented
    # Settings for which null is a value, such as "no clipping", with their type when it is not.
    nullable: dict[str, Literal["int", "float", "bool"]] = {}
    training_only: list[str] = []  # settings that are accepted, and cannot change a result
    tiny: Settings = {}  # sizes at which an audit traces it
    variants: dict[str, Variant] = {}
    checkpoint: Recognition | None = None
    text: TextStyle = TextStyle()
    generation: Generation = Generation()

    @functools.cached_property
    def _schema(self) -> type[pydantic.BaseModel]:
        declared = settings_class(self.architecture)
        return declared or declared_settings(
            self.config, self.choices, self.training_only, self.nullable
        )

    def settings(self, where: object, *changes: Settings) -> Settings:
        values = functools.reduce(merged, changes, self.config)
        return validated(self._schema, values, where).model_dump()

    @property
    def default(self) -> Variant:
        """The one that the short name means."""
        return next(iter(self.variants.values()), Variant())


@functools.cache
def cards() -> list[Card]:
    paths = sorted(shipped("models").glob("*.yml"), key=lambda path: path.stem)
    return [validated(Card, {"name": path.stem, **read_yaml(path)}, path) for path in paths]


def model_names() -> list[str]:
    return [name for card in cards() for name in (card.name, *card.variants)]


def find_card(name: str) -> tuple[Card, Variant] | None:
    wanted = name.strip().lower()
    for card in cards():
        if wanted == card.name:
            return card, card.default
        for zoo_name, variant in card.variants.items():
            if wanted == zoo_name.lower():
                return card, variant
    return None
