"""Times a bundle beside its source in MXNet, on the same inputs and the same threads."""

from __future__ import annotations

import json
import statistics
from pathlib import Path
from typing import Any

from convertkit import sources
from convertkit.bundle import timing
from convertkit.config.recipe import Recipe
from convertkit.config.scratch import scratch_folder
from convertkit.errors import BadInput, CheckFailed
from convertkit.graph.params import Arrays, read_params, write_arrays
from convertkit.lowering.outputs import choose_outputs
from convertkit.runtime.model import Model
from convertkit.runtime.verify.checking import compared_elements
from convertkit.runtime.verify.comparison import Expected, Incomparable, cosine, measure
from convertkit.runtime.verify.reference import Case
from convertkit.sources.ledger import Ground
from convertkit.sources.source import Request, Source
from convertkit.tracer.client import run_job
from convertkit.verify.document import reference_document

_TURNS = 3
_LEAST_COSINE = 0.9  # under this it is another model, whose time would say nothing


def _source(model: Model, recipe: Recipe, work: Path) -> Source:
    """Loads the source with the head and the settings that the bundle was converted with."""
    about = model.manifest["source"]
    head = about.get("head") if "architecture" in about else None
    request = Request.of(recipe.model_copy(update={"head": head}), work, reads_text=False)
    for entry in about.get("settings", []):
        request.ledger.witness(entry["setting"], entry["value"], Ground("file", "the bundle"))
    source = sources.resolve(request)
    return choose_outputs(source, recipe.keep, [spec["name"] for spec in model.manifest["inputs"]])


def _check_same_model(model: Model, inputs: Arrays, theirs: Arrays, name: str) -> None:
    manifest, ours = model.manifest, model(**inputs)
    case = Case(inputs, [])
    try:
        found = [
            measure(x, Expected.of(y), "int8", compared_elements(manifest, spec, case, y.shape))
            for spec, x, y in zip(manifest["outputs"], ours, theirs.values(), strict=True)
        ]
    except (Incomparable, ValueError):
        found = []
    if not found or min(cosine([x]) for x in found) < _LEAST_COSINE:
        raise CheckFailed(
            f"{name} gives other outputs than {model.folder}, so it is not that bundle's model. "
            "Give it the --weights, --model-config and --keep that `convert` had."
        )


def against_mxnet(model: Model, inputs: Arrays, calls: int, recipe: Recipe) -> dict[str, Any]:
    """Times the bundle and its source in turns.

    MXNet runs as it would be deployed: hybridised, with static memory, and with oneDNN.
    """
    if "generation" in model.manifest:
        raise BadInput("--against times single calls, and a generate bundle works step by step")
    threads = str(model.library.threads)
    environment = {"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads}
    ours, theirs = [], []
    with scratch_folder() as work:
        source = _source(model, recipe, work)
        files = {x: work / f"timed-{x}" for x in ("symbol", "weights", "inputs", "outputs")}
        files["symbol"].write_text(json.dumps(reference_document(source, source.main.graph.heads)))
        write_arrays(files["weights"], source.weights.items())
        write_arrays(files["inputs"], inputs.items())
        job = {**files, "calls": -(-calls // _TURNS)}
        for turn in range(_TURNS):
            timed = run_job("timed", job, work, source.in_mxnet.python, environment)
            theirs += timed["milliseconds"]
            if turn == 0:
                _check_same_model(model, inputs, read_params(files["outputs"]), recipe.source)
            ours.append(timing.latency(model, inputs, len(timed["milliseconds"]))["p50"])
    our_time, their_time = statistics.median(ours), statistics.median(theirs)
    return {
        "source": recipe.source,
        "mxnet": timed["version"],
        "mxnet_ms": their_time,
        "bundle_ms": our_time,
        "ratio": our_time / their_time,
    }
