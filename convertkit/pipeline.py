"""The stages of a conversion, in order."""

from __future__ import annotations

import functools
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from convertkit import __version__, sources
from convertkit.backends.devices import backend_for, backends_for
from convertkit.bundle import describing, staging, writing
from convertkit.bundle.samples import typical_sizes
from convertkit.codegen import linking
from convertkit.codegen.backend import Backend, Choices
from convertkit.codegen.compilation import compile_library
from convertkit.codegen.dumps import Dumps
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.config.recipe import Recipe
from convertkit.config.scratch import scratch_folder
from convertkit.config.targets import find_precision, find_target
from convertkit.errors import BadInput, explained_os_errors
from convertkit.graph import limits
from convertkit.graph.specs import parse_dims, parse_inputs
from convertkit.importer.plugins import load_plugins
from convertkit.importer.problems import Unsupported, attribute_problems
from convertkit.lowering.heads import check_head
from convertkit.lowering.outputs import choose_outputs
from convertkit.lowering.program import Program, lower
from convertkit.lowering.signature import Signature, settle
from convertkit.runtime.cpu import levels
from convertkit.runtime.format.manifest import LIBRARY
from convertkit.runtime.format.schema import Manifest, Precision
from convertkit.runtime.model import Model, why_cannot_run
from convertkit.sources.source import Request, Source
from convertkit.tuning.records import Records
from convertkit.verify.conversion import verify
from convertkit.verify.settling import settled_by_answers
from convertkit.verify.sizes import Sizer
from convertkit.verify.stored import insist
from convertkit.verify.user_samples import has_recordings, samples_of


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


class Progress(Protocol):
    """How a conversion reports what it is doing."""

    def stage(self, title: str) -> AbstractContextManager[None]: ...

    def advance(self, done: int, total: int) -> None:
        """Steps within the current stage."""


class _Silent:
    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        yield

    def advance(self, done: int, total: int) -> None:
        pass


@dataclass
class _Build:
    """One source on its way to a library, for one device or level, and one precision."""

    source: Source
    signature: Signature
    backend: Backend
    precision: Precision
    skip_padding: bool
    dumps: Dumps = field(default_factory=Dumps)
    library: str = LIBRARY

    def optimize(self, program: Program) -> None:
        backend, functions = self.backend, program.functions
        self.dumps.program("import", functions)
        backend.optimize(
            functions, self.skip_padding, lambda name: self.dumps.program(name, functions)
        )
        self.description = describing.describe_model(
            self.source,
            self.signature,
            program,
            backend,
            self.precision,
            self.skip_padding,
            __version__,
        )
        self.module = ModuleWriter(program.functions)

    def compile(self, folder: Path, choices: Mapping[str, Choices]) -> None:
        compile_library(self.module, self.backend, choices, folder / self.library, self.dumps)
        self.choices = choices


def _builds(
    source: Source,
    signature: Signature,
    backends: Sequence[Backend],
    precision: Precision,
    skip_padding: bool,
    dumps: Dumps,
) -> list[_Build]:
    libraries = [LIBRARY, *(f"model-{backend.level}.so" for backend in backends[1:])]
    return [
        _Build(
            source,
            signature,
            backend,
            precision,
            skip_padding,
            dumps.of_level(backend.level),
            library,
        )
        for backend, library in zip(backends, libraries, strict=True)
    ]


def _write(folder: Path, builds: Sequence[_Build]) -> Manifest:
    """Makes a bundle of compiled builds. The first is the one that `target` describes."""
    first = builds[0]
    for build in builds:
        alike = {**build.description, "target": first.description["target"]} == first.description
        assert alike, "levels must differ in nothing that the runtime sees, but their code"
    table, places = writing.share_weights([build.module.weights for build in builds])
    weights = writing.write_weights(folder, table)
    writing.write_runtime(folder, first.backend.libraries())
    writing.write_tokenizers(folder, first.source.tokenizer, first.source.target_tokenizer)
    manifest = describing.build_manifest(first.description, first.module, first.choices, weights)
    if first.backend.level:
        manifest["levels"] = [
            describing.describe_level(x.backend, x.library, x.module, x.choices, its_places)
            for x, its_places in zip(builds, places, strict=True)
        ]
    writing.seal(folder, manifest)
    return manifest


def _build_to_tune(builds: Sequence[_Build], remote: bool) -> _Build:
    """The level that loading would pick. Of a remote CPU, only the cap says what it has."""
    for build in reversed(builds[1:]):
        backend = build.backend
        runs = levels.cap() is not None if remote else not why_cannot_run(backend.platform)
        if runs and backend.level and levels.is_allowed(backend.level):
            return build
    return builds[0]


def _in_fp32(signature: Signature, skip_padding: bool, work: Path, source: Source) -> Model:
    """Builds a scratch fp32 bundle for this CPU, so verification can tell faults from rounding."""
    backend, folder = backend_for(find_target("cpu"), "fp32"), Path(tempfile.mkdtemp(dir=work))
    # A diagnosis (a source with no `about`) compares every node's value, padding included.
    build = _Build(source, signature, backend, "fp32", skip_padding and bool(source.about))
    build.optimize(lower(source, signature))
    build.compile(folder, {})
    _write(folder, [build])
    return Model(folder)


def _signature(source: Source, recipe: Recipe) -> Signature:
    """Chooses the outputs, refuses unsupported operators, and settles the inputs."""
    given = parse_inputs(recipe.inputs)
    choose_outputs(source, recipe.keep, [spec.name for spec in given])
    for traced in source.functions.values():
        if problems := attribute_problems(traced.graph):
            raise Unsupported(problems, traced.graph)
    return settle(source, given, parse_dims(recipe.dims), recipe.source)


def _load(recipe: Recipe, scratch: Path, progress: Progress) -> Source:
    """The source, with every setting settled. Recorded answers are tried before asking."""

    def in_fp32(source: Source, work: Path) -> Model:
        return _in_fp32(_signature(source, recipe), recipe.skip_padding, work, source)

    with progress.stage("Load and trace"):
        source = sources.resolve(Request.of(recipe, scratch))
    if source.ledger.is_open and has_recordings(recipe):
        with progress.stage("Try the open settings on your answers"):
            source = settled_by_answers(source, recipe, in_fp32, scratch, progress.advance)
    source.ledger.close(["convertkit", "convert", *recipe.as_flags()])
    return source


def _check_verification_options(recipe: Recipe) -> None:
    if recipe.samples:
        if not recipe.verify:
            raise BadInput("--samples are inputs to verify on, so they do not go with --no-verify")
        limits.check_file(recipe.samples.expanduser(), limits.PARAMS_BYTES)
    if recipe.strict and not recipe.verify:
        insist(describing.skipped_verification())


def _dumps(recipe: Recipe, bundle: Path) -> Dumps:
    folder = recipe.dump_ir and recipe.dump_ir.expanduser()
    if folder and folder.resolve().is_relative_to(bundle.resolve()):
        raise BadInput(
            f"--dump-ir {folder} lies in the bundle {bundle}, which is written whole. "
            "Choose a folder beside it."
        )
    return Dumps(folder)


def convert(recipe: Recipe, progress: Progress | None = None) -> Conversion:
    started, progress = time.monotonic(), progress or _Silent()
    with explained_os_errors():
        profile = find_target(recipe.target)
        precision = find_precision(recipe.precision, profile)
        parse_inputs(recipe.inputs)  # a misspelt option is better known before the wait
        parse_dims(recipe.dims)
        tune_at = parse_dims(recipe.tune_at)
        if (recipe.rpc or tune_at) and not recipe.tune:
            raise BadInput("--rpc and --tune-at go with --tune TRIALS")
        _check_verification_options(recipe)
        linking.find_linker(profile)
        backend_for(profile, precision)  # and so is a missing toolchain
        if profile.levels:
            levels.cap()  # or a misspelt level
        load_plugins(recipe.plugins)
        bundle = (
            recipe.output or Path(f"{sources.short_name(recipe.source)}-{profile.name}")
        ).expanduser()
        dumps = _dumps(recipe, bundle)

        with (
            staging.staged(bundle, recipe.force) as folder,
            scratch_folder(bundle.resolve().parent) as scratch,
        ):
            source = _load(recipe, scratch, progress)
            backends = backends_for(profile, precision, source.about.get("head") == "generate")
            with progress.stage("Audit operators"):
                signature = _signature(source, recipe)
            with progress.stage("Lower to Relax"):
                # Passes rewrite a program in place, so each level needs its own.
                programs = [lower(source, signature, x.cache_dtype, x.pads_past) for x in backends]
                sizer = Sizer(programs[0]) if recipe.verify else None
                builds = _builds(source, signature, backends, precision, recipe.skip_padding, dumps)
                for build, program in zip(builds, programs, strict=True):
                    build.optimize(program)
                check_head(builds[0].description, bool(recipe.labels))
            if recipe.skip_padding and not any(
                function.skips_rows for function in programs[0].functions
            ):
                source.notes.append(
                    "--skip-padding had no effect: the model has no valid lengths, "
                    "or reads past them."
                )
            records, tuning = {backend: Records(backend) for backend in backends}, []
            if recipe.tune:
                from convertkit.tuning.search import tune

                with progress.stage("Tune"):
                    build = _build_to_tune(builds, remote=bool(recipe.rpc))
                    backend, sizes = build.backend, typical_sizes(build.description, tune_at)
                    tuning = tune(
                        build.module,
                        backend,
                        records[backend],
                        sizes,
                        recipe.tune,
                        recipe.rpc,
                        progress.advance,
                    )
                if len(builds) > 1:
                    source.notes.append(
                        f"Only the level {backend.level} was tuned. {levels.CAP} chooses another, "
                        "and every level uses the records that it has."
                    )
            with progress.stage("Compile"):
                for build in builds:
                    build.compile(
                        folder, records[build.backend].best(build.module.kernels.values())
                    )
            with progress.stage("Write bundle"):
                manifest = _write(folder, builds)
            if sizer:
                with progress.stage("Verify against MXNet"):
                    samples = samples_of(recipe, folder, manifest)
                    in_fp32 = functools.partial(_in_fp32, signature, recipe.skip_padding, scratch)
                    manifest["verification"] = verify(
                        folder, manifest, source, in_fp32, sizer, samples, scratch
                    )
                    if recipe.strict:
                        insist(manifest["verification"])
                    writing.seal(folder, manifest)
    return Conversion(bundle, manifest, time.monotonic() - started, source.notes, tuning)
