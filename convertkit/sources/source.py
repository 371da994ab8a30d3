"""The result of loading any SOURCE: traced graphs, their weights, and their inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from convertkit.config.recipe import Recipe
from convertkit.errors import BadInput, unknown
from convertkit.graph.nodes import Graph
from convertkit.graph.params import Arrays
from convertkit.graph.specs import InputSpec
from convertkit.runtime.format.schema import Head, TextSettings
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
    """What an input holds."""

    kind: str  # a `schema.Role`, or in a decoder: memory, past, state or skipped
    bound: int | str = 0  # ids and types stay below this number; a length reaches this dimension


@dataclass(frozen=True)
class Traced:
    """One graph of a source."""

    path: Path  # its symbol file
    graph: Graph
    inputs: list[InputSpec] = field(default_factory=list)  # those that the source itself knows
    roles: Mapping[str, Role] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)  # their names, if the source has any


Kind = Literal[
    # A card's block is traced, with these weights:
    "random",
    "checkpoint",  # saved by one of GluonNLP's scripts, or from its zoo
    "huggingface",
    "sockeye",
    # The graph comes from elsewhere, and there is no card:
    "export",  # a symbol file
    "factory",  # FILE.py:FUNCTION
    "gluonnlp",  # a model of the real package
]


@dataclass(frozen=True)
class Provenance:
    """Where the weights came from, for the manifest."""

    weights: str | None = None  # a file's name, a Hugging Face id, or "random"
    revision: str | None = None  # the commit of a Hugging Face model
    found: Mapping[str, object] | None = None  # what recognising SOURCE read from its files


@dataclass(frozen=True)
class TextSide:
    """How a bundle reads texts and words its answers."""

    tokenizer: Path | None = None
    target_tokenizer: Path | None = None  # of a translation model, for its output
    labels: tuple[str, ...] = ()  # the names of the classes or tags, if they are known
    generation: Mapping[str, Any] | None = None  # the search options stored with the model
    settings: TextSettings = field(default_factory=lambda: TextSettings())

    @property
    def output_special(self) -> Mapping[str, int]:
        """The ids of the special tokens in the vocabulary that the model writes."""
        return self.settings.get("target_special") or self.settings.get("special") or {}


@dataclass(frozen=True)
class InMxnet:
    """What MXNet needs to run the original model, beyond its graph and weights."""

    python: str | None = None  # the interpreter whose MXNet must run it, if any
    weights_file: Path | None = None  # the weights as an `.npz`, if one is already written
    params_file: Path | None = None  # the weights as MXNet itself exported them
    factory: Mapping[str, str] | None = None  # the arguments of the job that runs its block eagerly


@dataclass(frozen=True)
class Source:
    """A loaded model. A stage that learns more about it returns a new one."""

    name: str
    kind: Kind
    functions: Mapping[str, Traced]  # `main`, which MXNet runs as the reference, and a decoder's
    weights: Arrays
    head: Head | None = None
    provenance: Provenance = Provenance()
    in_mxnet: InMxnet = InMxnet()
    text: TextSide = field(default_factory=TextSide)
    # The most that a dimension can be, or a sum of dimensions such as past+seq, and the least.
    bounds: Mapping[str, int] = field(default_factory=dict)
    least: Mapping[str, int] = field(default_factory=dict)
    examples: Arrays = field(default_factory=dict)  # the inputs that live code was traced on
    card: Card | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the card's block
    layout: Literal["NT", "TN"] | None = None  # of the card's block: batch first, or time first
    ledger: Ledger = field(default_factory=Ledger)  # the request's. Only loading writes to it.
    notes: tuple[str, ...] = ()  # for the user

    @property
    def main(self) -> Traced:
        return self.functions["main"]

    def with_main(self, main: Traced) -> Self:
        return replace(self, functions={**self.functions, "main": main})

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def with_labels(self, labels: Iterable[str]) -> Self:
        return replace(self, text=replace(self.text, labels=tuple(labels)))

    def with_text_settings(self, settings: TextSettings) -> Self:
        return replace(self, text=replace(self.text, settings=self.text.settings | settings))

    def with_weights(self, arrays: Arrays) -> Self:
        """The source with these arrays in place of its weights of the same names."""
        for name, new in arrays.items():
            if (old := self.weights.get(name)) is None:
                raise unknown("weight", name, self.weights)
            if (new.dtype, new.shape) != (old.dtype, old.shape):
                raise BadInput(
                    f"the weight '{name}' is {old.dtype} {old.shape}, not {new.dtype} {new.shape}"
                )
        # The files, and a factory's block, still hold the earlier weights.
        in_mxnet = InMxnet(self.in_mxnet.python)
        return replace(self, weights={**self.weights, **arrays}, in_mxnet=in_mxnet)
