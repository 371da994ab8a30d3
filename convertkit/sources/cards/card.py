"""The fields of a card, and its smaller sections."""

from __future__ import annotations

import functools
from typing import Any, Literal

import pydantic

from convertkit.config.settings import validated
from convertkit.sources.cards.checkpoint import Recognition
from convertkit.sources.cards.huggingface import HuggingFace
from convertkit.sources.cards.scripts import Script
from convertkit.sources.cards.unsaved import Unsaved
from convertkit.sources.model_settings import (
    SCHEMAS,
    Schema,
    SchemaName,
    Settings,
    declared_settings,
    merged,
)

# What a script does to a text before SentencePiece reads it.
#   split-punctuation  cleans it as for WordPiece, and puts spaces around punctuation
#   plain-quotes       turns `` and '' into ", strips accents, and keeps a comma apart from a digit
Cleanup = Literal["split-punctuation", "plain-quotes"]


class Variant(pydantic.BaseModel, extra="forbid"):
    """A model of GluonNLP's zoo."""

    weights: str | None = None  # the id of the same model on Hugging Face
    config: Settings = {}  # its changes to the card's `config`
    # By data set, what `key_biases` of evidence/releases.py gives for the pretrained weights.
    key_biases: dict[str, dict[str, list[float]]] = {}


class TextStyle(pydantic.BaseModel, extra="forbid"):
    """How the family's scripts turn text into ids."""

    # `words` splits at whitespace. `bytes` and `sentencepiece` need --tokenizer to split a text.
    pieces: Literal["words", "wordpiece", "bytes", "sentencepiece"] = "words"
    # $A is the text and $B the pair. Other words name special tokens, and :1 is a token type.
    single: str = "$A"
    pair: str | None = None
    mask_token: str | None = None  # how an example text for the lm head spells a mask
    cleanup: Cleanup | None = None
    pad_to: str | None = None  # the setting that holds the length to which every text is padded
    renumbers_pieces: bool = False  # the model's ids are not SentencePiece's own
    foreign_tokenizer: str | None = None  # the script's, if no bundle can hold it
    null_tag: str | None = None  # a tag that only pads, and is never the answer
    reorders_vocabulary: bool = False  # the zoo's rows are not those of Google's vocab.txt


class Generation(pydantic.BaseModel, extra="forbid"):
    """How the generate head searches, where the source does not say."""

    search: Literal["transformers", "gluonnlp", "sockeye"] = "transformers"
    defaults: dict[str, int | float] = {}  # by option; token ids are those of the usual vocabulary
    special: dict[str, str] = {}  # options that a given vocabulary settles, as in eos_token_id: eos
    zoo_vocabularies: list[int] = []  # the sizes of those that have the default token ids


class GetModel(pydantic.BaseModel, extra="forbid"):
    """How `gluonnlp:NAME` calls `get_model` of GluonNLP 0.x."""

    names: list[str] = []  # globs of the NAMEs that this applies to
    keywords: Settings = {}  # defaults, which --model-config overrides
    locked: list[str] = []  # keywords that it accepts only with `hparam_allow_override`


class Card(pydantic.BaseModel, extra="forbid"):
    """A model family."""

    name: str  # the file's name
    summary: str  # for `convertkit list`
    architecture: str  # cards with the same one accept each other's Hugging Face weights
    definition: str  # the Gluon block, as module.Class under tracer/models
    release: str = "1.0"  # of GluonNLP
    heads: list[str]  # the first is the default

    config: Settings  # the block's settings, with their defaults
    # The class in model_settings.py that checks the settings. With none, they are exactly the keys
    # of `config`, each with the type of its default, as refined by the next three fields.
    config_schema: SchemaName | None = None
    choices: dict[str, list[Any]] = {}  # for settings of which only some values are implemented
    # Settings for which null is a value, such as "no clipping", with their type when it is not.
    nullable: dict[str, Literal["int", "float", "bool"]] = {}
    training_only: list[str] = []  # settings that are accepted, and cannot change a result
    tiny: Settings = {}  # sizes at which an audit traces it

    variants: dict[str, Variant] = {}  # by zoo name
    checkpoint: Recognition | None = None
    unsaved: Unsaved = Unsaved()
    scripts: dict[str, Script] = {}  # by the script's name
    tasks: dict[str, list[str]] = {}  # the scripts' labels, by task in lower case; none for a score
    huggingface: HuggingFace | None = None
    get_model: GetModel = GetModel()
    text: TextStyle = TextStyle()
    text_by_head: dict[str, TextStyle] = {}  # for checkpoints whose script reads text another way
    generation: Generation = Generation()

    @functools.cached_property
    def _schema(self) -> type[Schema]:
        if self.config_schema:
            return SCHEMAS[self.config_schema]
        return declared_settings(self.config, self.choices, self.training_only, self.nullable)

    def takes(self, name: str, value: object) -> bool:
        """Whether this is a setting of the block. Others, such as a tokenizer's, are not."""
        key = name.partition(".")[0]
        if key == "pooling":  # the embed head's is a list, and a classifier's is the ledger's
            return isinstance(value, list)
        return key in self._schema.model_fields or self.is_training_only(key)

    def for_saved_head(self, head: str) -> Card:
        """The card, with the text style of the script that trains this head."""
        style = self.text_by_head.get(head)
        return self.model_copy(update={"text": style}) if style else self

    def is_training_only(self, name: str) -> bool:
        return self._schema.is_training_only(name.rpartition(".")[2])

    def settings(self, where: object, *changes: Settings) -> Settings:
        """`config` with the changes applied in order, and checked. An error names `where`."""
        values = functools.reduce(merged, changes, self.config)
        return validated(self._schema, values, where).model_dump()

    @property
    def default(self) -> Variant:
        """The variant that the card's own name stands for."""
        return next(iter(self.variants.values()), Variant())
