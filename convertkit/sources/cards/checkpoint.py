"""A card's `checkpoint` section: how a GluonNLP checkpoint is recognised and its sizes are read."""

from __future__ import annotations

import pydantic

from convertkit.sources.model_settings import Settings


class Reading(pydantic.BaseModel, extra="forbid"):
    """How one setting is read from the weights. Each string is a glob of parameter names."""

    size: str | None = None  # the first match's size along `axis`, divided by `divide`
    axis: int = 0
    divide: int = 1
    per: Reading | None = None  # that size is divided by this one too
    sizes: str | None = None  # each match's size along `axis`
    total: str | None = None  # the sum of those sizes
    names: str | None = None  # the names that match
    count: str | None = None  # how many match
    present: str | None = None  # whether any matches
    shapes: str | None = None  # the shapes of all that match, in the order of their numbers
    otherwise: Reading | None = None  # for when nothing matches


class PrefixedNames(pydantic.BaseModel, extra="forbid"):
    """How the names of `collect_params().save` become those of `save_parameters`.

    Each renaming maps regular expressions, which match a whole name, to what replaces them.
    """

    # By the name of one parameter of a block, the renaming of what follows that block's prefix.
    blocks: dict[str, dict[str, str]]
    body: str = ""  # the wrapper under which those blocks go
    heads: dict[str, str] = {}  # the renaming of the scripts' heads; other layers are an owner's
    lacks: list[str] = []  # globs that must match no name
    releases: dict[str, list[str]] = {}  # by a glob of names, the releases that give such names


class Recognition(pydantic.BaseModel, extra="forbid"):
    """How a checkpoint of the family is recognised. The first three fields normalise its names."""

    # Task networks keep the backbone under an attribute, whose name is dropped.
    wrappers: list[str] = ["backbone.", "backbone_model.", "_backbone_model.", "model."]
    rename: dict[str, str] = {}  # regular expressions, and what replaces them
    renumber: list[str] = []  # sequences in which a dropout layer shifts the numbers of the others
    prefixed: PrefixedNames | None = None
    has: list[str]  # globs that must each match a name
    has_any: list[str] = []  # globs of which at least one must, if there are any
    lacks: list[str] = []  # globs that must match no name, as saved or as normalised
    reads: dict[str, Reading]  # by setting; a dot leads into a section, as in ENCODER.units
    heads: dict[str, list[str]] = {}  # the checkpoint has the first head with a glob that matches
    joint_heads: dict[str, list[str]] = {}  # these come first, and need a match for every glob
    dense_heads: bool = False  # whether the definition takes an owner's head of dense layers
    as_source: Settings = {}  # settings that hold when the checkpoint itself is the SOURCE
    zoo_sizes: list[str] = []  # a zoo model that agrees in these supplies the other settings
    config_files: list[str] = []  # globs of the settings file that a script leaves beside it
