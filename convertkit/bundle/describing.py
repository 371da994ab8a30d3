"""Builds a bundle's manifest from the results of a conversion's stages."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Mapping
from typing import TypeVar, cast

from convertkit import __version__
from convertkit.codegen.backend import Backend, Choices
from convertkit.codegen.compilation import kernel_table
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.graph.quantization import multiplies_codes
from convertkit.lowering.program import Program, describe_inputs, describe_outputs
from convertkit.lowering.signature import Signature
from convertkit.runtime.format.manifest import FORMAT
from convertkit.runtime.format.schema import (
    Description,
    Level,
    Manifest,
    NotCompared,
    Precision,
    SourceInfo,
    TextSettings,
    Weights,
)
from convertkit.sources.source import Source

Section = TypeVar("Section")


def _as_section(kind: type[Section], values: Mapping[str, object]) -> Section:
    """Gives an untyped dict its type. Since mypy cannot check its keys, they are checked here."""
    undeclared = values.keys() - kind.__annotations__.keys()
    assert not undeclared, f"{kind.__name__} does not declare {sorted(undeclared)}"
    return cast(Section, values)


def _source_sections(source: Source) -> tuple[SourceInfo, TextSettings]:
    """`Source.text` also holds the labels and the generation defaults, which belong elsewhere."""
    info = {
        "name": source.name,
        **source.about,
        "labels": source.text.get("labels", []),
        "settings": source.ledger.entries(),
        "assumed": [],
    }
    if multiplies_codes(source.main.graph):
        info["quantized"] = True
    text = {key: x for key, x in source.text.items() if key not in ("labels", "generation")}
    if source.card and source.about.get("head") == "lm":
        generation = source.card.generation
        if generation.search == "transformers" and "decoder_start_token_id" in generation.defaults:
            text.setdefault("decoder_start", generation.defaults["decoder_start_token_id"])
    return _as_section(SourceInfo, info), _as_section(TextSettings, text)


def describe_model(
    source: Source,
    signature: Signature,
    program: Program,
    backend: Backend,
    precision: Precision,
    skip_padding: bool,
) -> Description:
    """Call it after the passes, which decide the outputs whose padding is skipped."""
    info, text = _source_sections(source)
    description: Description = {
        "format": FORMAT,
        "convertkit": __version__,
        "tvm": importlib.metadata.version("apache-tvm"),
        "source": info,
        "target": {"name": backend.profile.name, **backend.platform},
        "text": text,
        "precision": precision,
        "skip_padding": skip_padding,
        "inputs": describe_inputs(source, program),
        "outputs": describe_outputs(source, program),
        "dims": {name: [lo, hi] for name, (lo, hi) in signature.bounds.items() if lo != hi},
    }
    if program.generation:
        description["generation"] = program.generation
    return description


def describe_level(
    backend: Backend,
    library: str,
    module: ModuleWriter,
    choices: Mapping[str, Choices],
    weights: list[int],
) -> Level:
    assert backend.level
    return {
        "name": backend.level,
        "cpu_features": backend.requirements["cpu_features"],
        "library": library,
        "weights": weights,
        "kernels": kernel_table(module, choices),
    }


def skipped_verification() -> NotCompared:
    return {"status": "skipped", "reason": "it was converted with --no-verify"}


def build_manifest(
    description: Description, module: ModuleWriter, choices: Mapping[str, Choices], weights: Weights
) -> Manifest:
    """The manifest of a bundle that is not yet verified. `writing.seal` fills in its checksums."""
    return {
        **description,
        "kernels": kernel_table(module, choices),
        "replayable": module.is_straight_line,
        "weights": weights,
        "verification": skipped_verification(),
        "checksums": {},
        "digest": "",
    }
