"""`audit-ops`: resolves and lowers each source as `convert` would, and compiles nothing."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from convertkit import sources
from convertkit.config.recipe import Recipe
from convertkit.config.scratch import scratch_folder
from convertkit.config.targets import find_target
from convertkit.errors import ConvertkitError, explained_os_errors
from convertkit.graph.specs import parse_dims, parse_inputs
from convertkit.importer.audit import operator_report
from convertkit.importer.plugins import load_plugins
from convertkit.importer.problems import Unsupported, attribute_problems
from convertkit.lowering.outputs import choose_outputs
from convertkit.lowering.program import lower
from convertkit.lowering.signature import NeedsShapes, settle
from convertkit.sources import tracing
from convertkit.sources.source import Request, Source


def _report(loaded: Source, recipe: Recipe) -> dict[str, Any]:
    """Lowers the source, and no more: every converter compiles for every target."""
    given = parse_inputs(recipe.inputs)
    source = choose_outputs(loaded, recipe.keep, [spec.name for spec in given])
    refusal, with_shapes = None, True
    try:
        source, signature = settle(source, given, parse_dims(recipe.dims), recipe.source)
        lower(source, signature)
    except Unsupported as error:
        refusal = error
    except NeedsShapes:
        with_shapes = False
        if problems := attribute_problems(source.main.graph):
            refusal = Unsupported(problems, source.main.graph)
    return {
        "source": source.name,
        "shapes_checked": with_shapes,
        **operator_report([traced.graph for traced in source.functions.values()], refusal),
        "notes": list(source.notes[len(loaded.notes) :]),
        "error": None,
    }


def _audited(name: str, options: Recipe, scratch: Path) -> dict[str, Any]:
    recipe = options.model_copy(update={"source": name})
    with tempfile.TemporaryDirectory(dir=scratch) as folder, explained_os_errors():
        source = sources.resolve(Request.of(recipe, Path(folder), structure_only=True))
        return _report(source, recipe)


def _one_of_many(name: str, options: Recipe, scratch: Path) -> dict[str, Any]:
    """A report under the name that was typed. If the source fails, its `error` says why."""
    try:
        return _audited(name, options, scratch) | {"source": name}
    except Exception as error:  # nothing in one source may cost the reports on the others
        cause = str(error) if isinstance(error, ConvertkitError) else repr(error)
    lists = ("operators", "problems", "causes", "advice", "notes")
    return {"source": name, "shapes_checked": False, "error": cause} | {x: [] for x in lists}


def audit(names: Sequence[str], options: Recipe) -> list[dict[str, Any]]:
    """One report for each source, or with none, for each head of each catalog model."""
    find_target(options.target)
    load_plugins(options.plugins)
    with scratch_folder() as scratch:
        if not names:
            return [_report(source, options) for source in tracing.every_model(scratch)]
        if len(names) == 1:
            return [_audited(names[0], options, scratch)]
        return [_one_of_many(name, options, scratch) for name in names]
