"""Turns optimised programs into a bundle: a library for each, and one copy of the weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from convertkit.bundle import describing, writing
from convertkit.codegen.backend import Backend, Choices
from convertkit.codegen.compilation import compile_library
from convertkit.codegen.dumps import Dumps
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.lowering.program import Program
from convertkit.runtime.format.manifest import LIBRARY
from convertkit.runtime.format.schema import Description, Manifest
from convertkit.sources.source import Source

KernelChoices = Mapping[str, Choices]  # what tuning chose, by the kernel's name


@dataclass(frozen=True)
class Build:
    """A model that is optimised for one device, or for one level of a CPU target."""

    backend: Backend
    program: Program  # after the passes
    module: ModuleWriter  # its kernels, launches and weights
    description: Description  # what the manifest says of the model
    dumps: Dumps


def _libraries(builds: Sequence[Build]) -> list[str]:
    return [LIBRARY, *(f"model-{build.backend.level}.so" for build in builds[1:])]


def compile_libraries(
    folder: Path, builds: Sequence[Build], choices: Sequence[KernelChoices]
) -> None:
    for build, chosen, library in zip(builds, choices, _libraries(builds), strict=True):
        compile_library(build.module, build.backend, chosen, folder / library, build.dumps)


def write_bundle(
    folder: Path, source: Source, builds: Sequence[Build], choices: Sequence[KernelChoices]
) -> Manifest:
    """Adds everything else to the compiled libraries. `target` describes the first build."""
    first = builds[0]
    for build in builds:
        alike = {**build.description, "target": first.description["target"]} == first.description
        assert alike, "levels must differ in nothing that the runtime sees, but their code"
    table, places = writing.share_weights([build.module.weights for build in builds])
    weights = writing.write_weights(folder, table)
    writing.write_runtime(folder, first.backend.libraries())
    writing.write_tokenizers(folder, source.text.tokenizer, source.text.target_tokenizer)
    manifest = describing.build_manifest(first.description, first.module, choices[0], weights)
    if first.backend.level:
        levels = zip(builds, _libraries(builds), choices, places, strict=True)
        manifest["levels"] = [
            describing.describe_level(build.backend, library, build.module, chosen, its_places)
            for build, library, chosen, its_places in levels
        ]
    writing.seal(folder, manifest)
    return manifest
