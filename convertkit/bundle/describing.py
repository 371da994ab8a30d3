"""Builds a bundle's manifest from the results of a conversion's stages."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Mapping

from convertkit import __version__
from convertkit.codegen.backend import Backend, Choices
from convertkit.codegen.compilation import kernel_table
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.graph.quantization import multiplies_codes
from convertkit.lowering.program import (
    Program,
    describe_inputs,
    describe_outputs,
    describe_paddable,
)
from convertkit.lowering.signature import Signature
from convertkit.runtime.format.manifest import CALLING_CONVENTION, FORMAT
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


def _source_info(source: Source) -> SourceInfo:
    provenance = source.provenance
    info: SourceInfo = {
        "name": source.name,
        "weights": provenance.weights,
        "labels": list(source.text.labels),
        "settings": source.ledger.entries(),
        "assumed": [],
    }
    if source.card:
        info |= {"family": source.card.name, "architecture": source.card.architecture}
    if source.head:
        info["head"] = source.head
    if source.layout:
        info["layout"] = source.layout
    if provenance.revision:
        info["revision"] = provenance.revision
    if provenance.found is not None:
        info["found"] = dict(provenance.found)
    if multiplies_codes(source.main.graph):
        info["quantized"] = True
    return info


def _text_settings(source: Source) -> TextSettings:
    text = source.text.settings.copy()
    if source.card:
        generation = source.card.generation
        if generation.search == "transformers" and "decoder_start_token_id" in generation.defaults:
            text.setdefault("decoder_start", int(generation.defaults["decoder_start_token_id"]))
    return text


def describe_model(
    source: Source,
    signature: Signature,
    program: Program,
    backend: Backend,
    precision: Precision,
    skip_padding: bool,
) -> Description:
    """What the manifest says of the model and its target.

    Call it after the passes, which decide the outputs whose padding is skipped.
    """
    description: Description = {
        "format": FORMAT,
        "convertkit": __version__,
        "tvm": importlib.metadata.version("apache-tvm"),
        "source": _source_info(source),
        "target": {"name": backend.profile.name, **backend.platform},
        "text": _text_settings(source),
        "precision": precision,
        "skip_padding": skip_padding,
        "inputs": describe_inputs(source, program),
        "outputs": describe_outputs(source, program),
        "dims": {name: [lo, hi] for name, (lo, hi) in signature.bounds.items() if lo != hi},
    }
    if paddable := describe_paddable(program):
        description["paddable"] = paddable
    if program.main.skips_rows and backend.profile.device == "cpu":
        description["packs_tokens"] = True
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
        "calling_convention": CALLING_CONVENTION,
        "kernels": kernel_table(module, choices),
        "replayable": module.is_straight_line,
        "weights": weights,
        "verification": skipped_verification(),
        "checksums": {},
        "digest": "",
    }
