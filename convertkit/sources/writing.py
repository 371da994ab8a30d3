"""Writes a source as the two files that MXNet loads."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from convertkit import sources
from convertkit.config.recipe import Recipe
from convertkit.config.scratch import scratch_folder
from convertkit.errors import BadInput
from convertkit.graph.params import write_arrays
from convertkit.sources.exported import SPEC_HINT
from convertkit.sources.source import Request, Source


def _write(source: Source, symbol: Path, params: Path) -> None:
    document = json.loads(source.main.path.read_bytes())
    specs = {spec.name: str(spec).rpartition("=")[2] for spec in source.main.inputs}
    for node in document["nodes"]:
        if node["op"] == "null" and node["name"] in specs:
            node.setdefault("attrs", {})[SPEC_HINT] = specs[node["name"]]
    symbol.write_text(json.dumps(document, indent=1))
    used = dict.fromkeys(
        node.name for node in source.main.graph.variables() if node.name in source.weights
    )
    # Live code may run on MXNet 1.x, which reads only its own container.
    if exported := source.in_mxnet.params_file:
        shutil.copyfile(exported, params)
    else:
        write_arrays(params, ((f"arg:{name}", source.weights[name]) for name in used))


def trace(recipe: Recipe, prefix: Path) -> dict[str, object]:
    files = [Path(f"{prefix.expanduser()}-{suffix}") for suffix in ("symbol.json", "0000.params")]
    if not recipe.force and (taken := [file for file in files if file.exists()]):
        raise BadInput(f"{taken[0]} exists. Replace it with --force, or choose another -o.")
    files[0].parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(files[0].parent, beside_output=True) as scratch:
        source = sources.resolve(Request.of(recipe, scratch, reads_text=False))
        source.ledger.close(["convertkit", "trace", *recipe.as_flags(), "-o", str(prefix)])
        drafts = [Path(scratch, f"draft{file.suffix}") for file in files]
        _write(source, *drafts)
        for draft, file in zip(drafts, files, strict=True):
            draft.replace(file)
    return {
        "symbol": str(files[0]),
        "params": str(files[1]),
        "inputs": [str(spec) for spec in source.main.inputs],
    }
