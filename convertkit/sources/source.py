"""The result of loading any SOURCE: traced graphs, their weights, and their inputs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from convertkit.config.recipe import Recipe
from convertkit.errors import BadInput, unknown
from convertkit.graph.nodes import Graph
from convertkit.graph.params import Arrays
from convertkit.graph.specs import InputSpec
from convertkit.sources.cards import Card
from convertkit.sources.ledger import Ground, Ledger


@dataclass(frozen=True)
class Request:
    """The user's options that say what to load."""

    source: str
    folder: Path  # for intermediate files
    weights: str | None = None
    model_config: Path | None = None
    head: str | None = None
    python: str | None = None
    structure_only: bool = False  # an audit needs no weights, and downloads none
    reads_text: bool = True  # an audit and a trace need no tokenizer
    vocab: Path | None = None
    target_vocab: Path | None = None
    tokenizer: str | None = None
    vocab_order: str | None = None
    labels: tuple[str, ...] = ()
    revision: str | None = None
    ledger: Ledger = field(default_factory=Ledger)  # starts with the settings of --set

    @classmethod
    def of(
        cls, recipe: Recipe, folder: Path, structure_only: bool = False, reads_text: bool = True
    ) -> Request:
        config, vocab, target_vocab = (
            path and path.expanduser()
            for path in (recipe.model_settings, recipe.vocab, recipe.target_vocab)
        )
        ledger = Ledger()
        ledger.state(recipe.settings, Ground("user", "--set"))
        return cls(
            recipe.source,
            folder,
            weights=recipe.weights,
            model_config=config,
            head=recipe.head and recipe.head.strip().lower(),
            python=recipe.python,
            structure_only=structure_only,
            reads_text=reads_text and not structure_only,
            vocab=vocab,
            target_vocab=target_vocab,
            vocab_order=recipe.vocab_order,
            tokenizer=recipe.tokenizer,
            labels=recipe.labels,
            revision=recipe.revision,
            ledger=ledger,
        )


@dataclass(frozen=True)
class Role:
    kind: str  # ids, types, length, mask, positions; in a decoder, memory, past, skipped
    bound: int | str = 0  # ids and types stay below this number; a length reaches this dimension


@dataclass
class Traced:
    path: Path
    graph: Graph
    inputs: list[InputSpec] = field(default_factory=list)  # those that the source itself knows
    roles: dict[str, Role] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)


@dataclass
class Source:
    name: str
    functions: dict[
        str, Traced
    ]  # `main`, which MXNet runs as the reference, and those of a decoder
    weights: Arrays
    about: dict[str, Any] = field(default_factory=dict)  # for the manifest
    bounds: dict[str, int] = field(
        default_factory=dict
    )  # of a dimension, or of a sum like past+seq
    weights_file: Path | None = None  # the weights as an `.npz`, if one is already written
    params_file: Path | None = None  # as MXNet itself exported them
    examples: dict[str, np.ndarray] = field(default_factory=dict)
    python: str | None = None  # the interpreter whose MXNet gives the reference
    tokenizer: Path | None = None
    target_tokenizer: Path | None = None  # of a translation model, for its output
    text: dict[str, Any] = field(
        default_factory=dict
    )  # labels, generation defaults and special tokens
    card: Card | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # that the card's block was built with
    ledger: Ledger = field(default_factory=Ledger)  # the request's
    notes: list[str] = field(default_factory=list)
    factory: dict[str, str] | None = None  # how to run its block eagerly, as a check of the trace
    least: dict[str, int] = field(default_factory=dict)  # of dimensions that cannot be shorter

    def with_weights(self, arrays: Arrays) -> Source:
        """The source with these arrays in place of its weights of the same names."""
        for name, new in arrays.items():
            if (old := self.weights.get(name)) is None:
                raise unknown("weight", name, self.weights)
            if (new.dtype, new.shape) != (old.dtype, old.shape):
                raise BadInput(
                    f"the weight '{name}' is {old.dtype} {old.shape}, not {new.dtype} {new.shape}"
                )
        # The files, and the factory's block, hold the earlier weights.
        weights = {**self.weights, **arrays}
        return replace(self, weights=weights, weights_file=None, params_file=None, factory=None)

    def takes_no_text(self, reason: str) -> None:
        self.text["missing"] = reason
        self.notes.append(f"The bundle takes ids and not text. {reason}")

    @property
    def main(self) -> Traced:
        return self.functions["main"]
