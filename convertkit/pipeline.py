"""The stages of a conversion. A test or a benchmark can stop after any of them.

    source = load(recipe, scratch)
    model = optimize(source, recipe)
    bundle = compile(model, folder)
    bundle = verify(model, bundle, scratch)

`scratch` is a folder for intermediate files, which must last until the final stage that is run.
`conversion.convert` runs all the stages, and moves the bundle into place once it has passed.
"""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convertkit import sources
from convertkit.backends.devices import backend_for, backends_for
from convertkit.bundle import describing, writing
from convertkit.bundle.builds import Build, compile_libraries, write_bundle
from convertkit.bundle.samples import typical_sizes
from convertkit.codegen.backend import Backend, Choices
from convertkit.codegen.dumps import Dumps
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.config.recipe import Recipe
from convertkit.config.targets import find_precision, find_target
from convertkit.graph.specs import parse_dims, parse_inputs
from convertkit.importer.plugins import load_plugins
from convertkit.importer.problems import Unsupported, attribute_problems
from convertkit.lowering.heads import check_head
from convertkit.lowering.outputs import choose_outputs
from convertkit.lowering.program import Program, lower
from convertkit.lowering.signature import Signature, settle
from convertkit.progress import SILENT, Progress
from convertkit.runtime.cpu import levels
from convertkit.runtime.format.schema import Manifest, Precision
from convertkit.runtime.model import Model, why_cannot_run
from convertkit.sources.source import Request, Source
from convertkit.tuning.records import Records
from convertkit.verify import conversion
from convertkit.verify.oracle import Oracle
from convertkit.verify.settling import settled_by_answers
from convertkit.verify.sizes import Sizer
from convertkit.verify.stored import insist
from convertkit.verify.user_samples import has_recordings, samples_of


@dataclass(frozen=True)
class Optimized:
    """A model after the passes, before any code is generated."""

    recipe: Recipe
    source: Source  # with its outputs chosen and its inputs settled
    signature: Signature
    builds: tuple[Build, ...]  # one, or for a target with levels, one for each that differs
    sizer: Sizer | None  # chooses the sizes to verify at; None if the recipe does not verify
    notes: tuple[str, ...]  # for the user, the source's included


@dataclass(frozen=True)
class Tuning:
    kernels: list[dict[str, Any]]  # what the search found for each
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    notes: tuple[str, ...] = ()  # of its verification


def load(recipe: Recipe, scratch: Path, progress: Progress = SILENT) -> Source:
    """Loads and traces the source. Open settings are tried on recorded answers, or else raise."""

    def in_fp32(source: Source, work: Path) -> Model:
        return _in_fp32(*_settled(source, recipe), recipe.skip_padding, work)

    load_plugins(recipe.plugins)
    with progress.stage("Load and trace"):
        source = sources.resolve(Request.of(recipe, scratch))
    if source.ledger.is_open and has_recordings(recipe):
        with progress.stage("Try the open settings on your answers"):
            source = settled_by_answers(source, recipe, in_fp32, scratch, progress.advance)
    source.ledger.close(["convertkit", "convert", *recipe.as_flags()])
    return source


def optimize(source: Source, recipe: Recipe, progress: Progress = SILENT) -> Optimized:
    """Imports the source's graphs, and runs the passes of the recipe's target on them."""
    profile = find_target(recipe.target)
    precision = find_precision(recipe.precision, profile)
    backends = backends_for(profile, precision, source.head == "generate")
    dumps = Dumps(recipe.dump_ir and recipe.dump_ir.expanduser())
    with progress.stage("Audit operators"):
        source, signature = _settled(source, recipe)
    with progress.stage("Lower to Relax"):
        # Passes rewrite a program in place, so each level needs its own.
        programs = [
            lower(source, signature, x.cache_dtype, x.pads_past, x.screens) for x in backends
        ]
        sizer = Sizer(programs[0]) if recipe.verify else None
        builds = tuple(
            _build(source, signature, program, backend, precision, recipe.skip_padding, dumps)
            for program, backend in zip(programs, backends, strict=True)
        )
        check_head(builds[0].description, bool(recipe.labels))
    notes = source.notes
    if recipe.skip_padding and not any(x.skips_rows for x in programs[0].functions):
        notes += (
            "--skip-padding had no effect: the model has no valid lengths, or reads past them.",
        )
    return Optimized(recipe, source, signature, builds, sizer, notes)


def tune(model: Optimized, progress: Progress = SILENT) -> Tuning:
    """Searches for faster kernels, and adds them to the tuning records, which `compile` reads."""
    from convertkit.tuning import search

    recipe = model.recipe
    build = _build_to_tune(model.builds, remote=bool(recipe.rpc))
    backend, sizes = build.backend, typical_sizes(build.description, parse_dims(recipe.tune_at))
    with progress.stage("Tune"):
        records = Records(backend)
        kernels = search.tune(
            build.module, backend, records, sizes, recipe.tune, recipe.rpc, progress.advance
        )
    if len(model.builds) == 1:
        return Tuning(kernels, ())
    note = (
        f"Only the level {backend.level} was tuned. {levels.CAP} chooses another, "
        "and every level uses the records that it has."
    )
    return Tuning(kernels, (note,))


def compile(
    model: Optimized, folder: Path, progress: Progress = SILENT, knobs: Choices | None = None
) -> Bundle:
    """Writes a bundle into a new or empty folder. It loads, and is marked as not verified.

    `knobs` takes the place of the tuning records, for every kernel.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if knobs:
        choices = [{k.name: knobs for k in x.module.kernels.values()} for x in model.builds]
    else:
        choices = [Records(x.backend).best(x.module.kernels.values()) for x in model.builds]
    with progress.stage("Compile"):
        compile_libraries(folder, model.builds, choices)
    with progress.stage("Write bundle"):
        return Bundle(folder, write_bundle(folder, model.source, model.builds, choices))


def verify(model: Optimized, bundle: Bundle, scratch: Path, progress: Progress = SILENT) -> Bundle:
    """Compares the bundle with MXNet, and stores the reference and the result in its folder.

    Raises `CheckFailed` if they differ.
    """
    recipe, folder = model.recipe, bundle.folder
    assert model.sizer, "the recipe turns verification off"

    def in_fp32(source: Source, skip_padding: bool) -> Model:
        return _in_fp32(source, model.signature, skip_padding, scratch)

    manifest, oracle = bundle.manifest.copy(), Oracle(model.source, scratch)
    with progress.stage("Verify against MXNet"):
        samples = samples_of(recipe, folder, manifest)
        manifest["verification"] = conversion.verify(
            folder, manifest, oracle, in_fp32, model.sizer, samples
        )
        if recipe.strict:
            insist(manifest["verification"])
        writing.seal(folder, manifest)
    return Bundle(folder, manifest, tuple(oracle.notes))


def _settled(source: Source, recipe: Recipe) -> tuple[Source, Signature]:
    """Chooses the outputs, refuses unsupported operators, and settles the inputs."""
    given = parse_inputs(recipe.inputs)
    source = choose_outputs(source, recipe.keep, [spec.name for spec in given])
    for traced in source.functions.values():
        if problems := attribute_problems(traced.graph):
            raise Unsupported(problems, traced.graph)
    return settle(source, given, parse_dims(recipe.dims), recipe.source)


def _build(
    source: Source,
    signature: Signature,
    program: Program,
    backend: Backend,
    precision: Precision,
    skip_padding: bool,
    dumps: Dumps,
) -> Build:
    """Runs the backend's passes on `program`."""
    dumps = dumps.of_level(backend.level)
    dump = functools.partial(dumps.program, functions=program.functions)
    dump("import")
    backend.optimize(program.functions, skip_padding, after=dump)
    description = describing.describe_model(
        source, signature, program, backend, precision, skip_padding
    )
    return Build(backend, program, ModuleWriter(program.functions), description, dumps)


def _in_fp32(source: Source, signature: Signature, skip_padding: bool, work: Path) -> Model:
    """Builds a scratch fp32 bundle for this CPU, so verification can tell faults from rounding."""
    backend, folder = backend_for(find_target("cpu"), "fp32"), Path(tempfile.mkdtemp(dir=work))
    program = lower(source, signature)
    build = _build(source, signature, program, backend, "fp32", skip_padding, Dumps())
    compile_libraries(folder, [build], [{}])
    write_bundle(folder, source, [build], [{}])
    return Model(folder)


def _build_to_tune(builds: Sequence[Build], remote: bool) -> Build:
    """The level that loading would pick. A remote CPU's level is known only from the cap."""
    for build in reversed(builds[1:]):
        backend = build.backend
        runs = levels.cap() is not None if remote else not why_cannot_run(backend.platform)
        if runs and backend.level and levels.is_allowed(backend.level):
            return build
    return builds[0]
