"""Which safetensors files are a model's weights, and reading them."""

from __future__ import annotations

from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, for safetensors)
import safetensors
import safetensors.numpy

from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.graph.params import Arrays
from convertkit.sources.hub import read_json

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"


def read_file(file: Path) -> Arrays:
    limits.check_file(file, limits.PARAMS_BYTES)
    try:
        return safetensors.numpy.load_file(file)
    except (safetensors.SafetensorError, TypeError) as error:
        raise BadInput(f"{file}: cannot read the weights: {error}") from None


def shards(folder: Path) -> dict[str, str]:
    """The shard of each weight. Empty if there is a single file, which Transformers prefers."""
    if (folder / WHOLE).is_file() or not (folder / INDEX).is_file():
        return {}
    files = read_json(folder / INDEX).get("weight_map")
    if not isinstance(files, dict) or not all(
        isinstance(x, str) and Path(x).name == x for x in files.values()
    ):
        raise BadInput(f"{folder / INDEX}: its weight_map must name files in the same folder")
    return files


def read_weights(folder: Path, named: Path | None = None) -> Arrays:
    if named or (folder / WHOLE).is_file():
        return read_file(named or folder / WHOLE)
    if not (files := shards(folder)):
        others = sorted(path.name for path in folder.glob("*.safetensors"))
        advice = (
            f"Name the file that you mean, of: {', '.join(others)}."
            if others
            else "Pickled weights (.bin) are not read."
        )
        raise BadInput(f"{folder} has no {WHOLE}, and no index of shards. {advice}")
    arrays: Arrays = {}
    for file in dict.fromkeys(files.values()):
        held = read_file(folder / file)
        for name in (name for name, where in files.items() if where == file):
            if name not in held:
                raise BadInput(f"{folder / file} lacks {name}, which the index places there")
            arrays[name] = held[name]
    return arrays
