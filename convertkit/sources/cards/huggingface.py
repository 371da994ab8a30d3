"""A card's `huggingface` section: how Transformers' config.json and weights become the block's.

Every pattern here is a regular expression that must match a whole name or value. In a mapping
from patterns to replacements the first match wins, and `\\1` stands for its first group.
"""

from __future__ import annotations

import re
from typing import Annotated

import pydantic
from pydantic import JsonValue

from convertkit.sources.cards.checkpoint import Reading

Pattern = re.Pattern[str]
Rewrites = dict[Pattern, str]


class Key(pydantic.BaseModel, extra="forbid"):
    """Where config.json holds a setting. A plain string is short for `{key: STRING}`."""

    key: str
    otherwise: Key | None = None  # for when neither the file nor `defaults` has the key
    rewrite: Rewrites = {}  # of the value; one that is not a string is matched as JSON
    after: str | None = None  # a key that holds an index; only the entries after it are counted

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: object) -> object:
        return {"key": value} if isinstance(value, str) else value


class Layers(pydantic.BaseModel, extra="forbid"):
    """The names within each repeated layer."""

    theirs: Pattern  # how such a name starts in Transformers
    ours: str  # and in the block
    names: Rewrites  # of the rest


class Poolers(pydantic.BaseModel, extra="forbid"):
    """A file may hold two poolers. The classify head takes its own, and others the backbone's."""

    backbone: str  # the module
    classifier: str  # the layer, within the module that is dropped when it is not used


class UntrainedCopy(pydantic.BaseModel, extra="forbid"):
    """A second copy of a weight, which is dropped if it is all zeros."""

    name: Pattern
    copies: Pattern  # all the names that the weight is saved under, with their prefixes


class Unsupported(pydantic.BaseModel, extra="forbid"):
    """A weight that the block lacks. It is dropped if it is all zeros, and refused otherwise."""

    heads: list[str]  # those that it would affect; the others always drop it
    reason: str  # ends the error message


class FirstRow(pydantic.BaseModel, extra="forbid"):
    """Folds a table of which only row 0 is ever used into another table."""

    of: str
    to: str
    last_rows: str  # the setting that says how many rows of `to` are kept, from its end


class TiedOutput(pydantic.BaseModel, extra="forbid"):
    """An output layer that may or may not be the embedding, whatever config.json says."""

    weight: str  # dropped if `setting` is true and it equals `embedding`
    embedding: str
    setting: str  # becomes false if the weight stays


class Weights(pydantic.BaseModel, extra="forbid"):
    """How the saved weights become the block's. The steps run in the order of these fields."""

    # Selecting, by Transformers' names.
    prefix: Pattern | None = None  # removed from the start of a name, with the dot after it
    unsupported: dict[str, Unsupported] = {}
    poolers: Poolers | None = None
    untrained_copy: UntrainedCopy | None = None
    ignore: list[Pattern] = []

    # Renaming. These match a name without its last part, such as `.weight`. A name that no rule
    # matches is kept, and reported if the block lacks it. Weights that get one name must be equal.
    names: Rewrites = {}
    layers: Layers | None = None
    norms: list[Pattern] = []  # of the new names: layers whose weight and bias are gamma and beta

    # Transforming, by the new names.
    concatenate: list[str] = []  # marks; weights whose names differ only in them are joined
    transpose: list[Pattern] = []
    zeros: Rewrites = {}  # for each match, adds zeros of its shape under the rewritten name
    skip_rows: dict[Pattern, Annotated[int, pydantic.Field(gt=0)]] = {}  # from the start
    add_first_row: FirstRow | None = None
    tied_output: TiedOutput | None = None


class HuggingFace(pydantic.BaseModel, extra="forbid", protected_namespaces=()):
    """How a Hugging Face model of the family is recognised and read."""

    model_type: str  # as in config.json; no two cards may have the same
    heads: dict[str, str]  # by how the name of Transformers' class ends; the longest match wins
    tokenizer_class: str  # that Transformers takes where the files name none

    # By the block's setting; a dot leads into a section. Null cancels an inherited entry.
    settings: dict[str, Key | None]
    defaults: dict[str, JsonValue] = {}  # for keys that config.json may leave out
    aliases: dict[str, str] = {}  # other names of a key, which override it
    synonyms: dict[str, str] = {}  # the block's spelling of each text value; others are refused
    constants: dict[str, JsonValue] = {}  # settings of the block that Transformers' code fixes
    # A key that no setting reads must be in one of these two, or it is refused.
    fixed: dict[str, JsonValue] = {}  # keys of which only this value is implemented
    no_effect: dict[Pattern, str] = {}  # keys that change no answer, each with the reason

    weights: Weights
    reads: dict[str, Reading] = {}  # settings that are read from the converted weights
