"""`convert`: checks a recipe, runs the pipeline's stages, and moves the bundle into place."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convertkit import pipeline, sources
from convertkit.backends.devices import backend_for
from convertkit.bundle import describing, staging
from convertkit.codegen import linking
from convertkit.config.recipe import Recipe
from convertkit.config.scratch import scratch_folder
from convertkit.config.targets import Profile, find_precision, find_target
from convertkit.errors import BadInput, explained_os_errors
from convertkit.graph import limits
from convertkit.graph.specs import parse_dims, parse_inputs
from convertkit.progress import SILENT, Progress
from convertkit.runtime.cpu import levels
from convertkit.runtime.cuda.driver import gpu_obstacle, local_gpu
from convertkit.runtime.format.schema import Manifest
from convertkit.verify.stored import insist


@dataclass
class Conversion:
    """What `convert` made. It can be passed to `load`."""

    bundle: Path
    manifest: Manifest
    seconds: float
    notes: list[str] = field(default_factory=list)
    tuning: list[dict[str, Any]] = field(default_factory=list)

    def __fspath__(self) -> str:
        return str(self.bundle)


def _check_options(recipe: Recipe, profile: Profile) -> None:
    """Refuses a misspelt option or a missing toolchain now, and not after a long trace."""
    precision = find_precision(recipe.precision, profile)
    parse_inputs(recipe.inputs)
    parse_dims(recipe.dims)
    if (parse_dims(recipe.tune_at) or recipe.rpc) and not recipe.tune:
        raise BadInput("--rpc and --tune-at go with --tune TRIALS")
    if recipe.samples:
        if not recipe.verify:
            raise BadInput("--samples are inputs to verify on, so they do not go with --no-verify")
        limits.check_file(recipe.samples.expanduser(), limits.PARAMS_BYTES)
    if recipe.strict and not recipe.verify:
        insist(describing.skipped_verification())
    linking.find_linker(profile)
    backend_for(profile, precision)
    if profile.levels:
        levels.cap()


def _prepare_dump_folder(folder: Path, destination: Path) -> None:
    if folder.resolve().is_relative_to(destination.resolve()):
        raise BadInput(
            f"--dump-ir {folder} lies in the bundle {destination}, which is written whole. "
            "Choose a folder beside it."
        )
    folder.mkdir(parents=True, exist_ok=True)


def convert(recipe: Recipe, progress: Progress = SILENT) -> Conversion:
    started = time.monotonic()
    with explained_os_errors():
        profile = find_target(recipe.target)
        _check_options(recipe, profile)
        default = Path(f"{sources.short_name(recipe.source)}-{profile.name}")
        destination = (recipe.output or default).expanduser()
        if recipe.dump_ir:
            _prepare_dump_folder(recipe.dump_ir.expanduser(), destination)
        with (
            staging.staged(destination, recipe.force) as folder,
            scratch_folder(destination.resolve().parent) as scratch,
        ):
            source = pipeline.load(recipe, scratch, progress)
            model = pipeline.optimize(source, recipe, progress)
            tuning = pipeline.tune(model, progress) if recipe.tune else pipeline.Tuning([], ())
            bundle = pipeline.compile(model, folder, progress)
            if recipe.verify:
                bundle = pipeline.verify(model, bundle, scratch, progress)
    notes = [*model.notes, *tuning.notes, *bundle.notes]
    target = bundle.manifest["target"]
    if target["device"] == "cuda" and local_gpu() and (why := gpu_obstacle(target)):
        notes.append(f"This machine's GPU cannot run the bundle: {why}.")
    seconds = time.monotonic() - started
    return Conversion(destination, bundle.manifest, seconds, notes, tuning.kernels)
