"""`--samples`: the user's own inputs, as arrays or as texts, and results recorded for them."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from convertkit.config.recipe import Recipe
from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.graph.params import Arrays, read_params
from convertkit.rows.columns import Columns, Row
from convertkit.rows.reading import read_rows
from convertkit.runtime import inputs
from convertkit.runtime.format.manifest import batch_names
from convertkit.runtime.format.schema import Manifest
from convertkit.runtime.text import Text
from convertkit.runtime.text.batches import Batcher
from convertkit.runtime.text.predicting import HEADS, head_of, query
from convertkit.runtime.verify.comparison import Expected
from convertkit.runtime.verify.reference import Case

_BATCH = 16


@dataclass(frozen=True)
class Samples:
    batches: list[Arrays] = field(default_factory=list)
    recorded: list[Case] = field(default_factory=list)  # arrays, with the outputs for them
    answered: list[Row] = field(default_factory=list)  # texts, with the answers to them
    rows: int = 0  # how many texts there are


def _checked(manifest: Manifest, arrays: Arrays) -> Arrays:
    in_order = [arrays.pop(f"arr_{n}") for n in range(len(arrays)) if f"arr_{n}" in arrays]
    values = inputs.InputChecker(manifest).checked(in_order, arrays)
    return {spec["name"]: x for spec, x in zip(manifest["inputs"], values, strict=True)}


def _batches(manifest: Manifest, arrays: Arrays) -> Iterator[Arrays]:
    """Splits the samples into small batches, since MXNet keeps every intermediate result."""
    specs, names = manifest["inputs"], batch_names(manifest)
    name = min(names, default="")
    if len(names) != 1 or manifest["dims"][name][0] > 1:
        yield arrays
        return
    count = next(
        arrays[x["name"]].shape[x["shape"].index(name)] for x in specs if name in x["shape"]
    )
    for start in range(0, count, _BATCH):
        part = slice(start, start + _BATCH)
        yield {
            x["name"]: arrays[x["name"]][*(part if n == name else slice(None) for n in x["shape"])]
            for x in specs
        }


def _recorded(manifest: Manifest, arrays: Arrays) -> list[Expected | None]:
    """Takes the recorded outputs out of `arrays`."""
    specs, taken = manifest["outputs"], {x["name"] for x in manifest["inputs"]}
    outputs: list[Expected | None] = [None] * len(specs)
    for name in [x for x in arrays if re.fullmatch(r"output\d+", x) and x not in taken]:
        number, array = int(name.removeprefix("output")), arrays.pop(name)
        if number >= len(specs):
            raise BadInput(f"it holds {name}, and the model's last is output{len(specs) - 1}")
        if not np.isfinite(array).any():
            raise BadInput(f"its {name} has no finite value, so it proves nothing")
        dtype = np.dtype(specs[number]["dtype"])
        keeps_values = dtype.kind == "f" or np.array_equal(array.astype(dtype), array)
        outputs[number] = Expected.of(array.astype(dtype) if keeps_values else array)
    return outputs


def _from_arrays(manifest: Manifest, arrays: Arrays) -> Samples:
    outputs = _recorded(manifest, arrays)
    given = _checked(manifest, arrays)
    if given and not any(x.size for x in given.values()):
        raise BadInput("its arrays are empty")
    recorded = [Case(given, outputs, "recorded")] if any(outputs) else []
    return Samples(list(_batches(manifest, given)), recorded)


def _is_arrays(path: Path) -> bool:
    limits.check_file(path, limits.PARAMS_BYTES)
    return path.suffix in (".npz", ".npy", ".params") or zipfile.is_zipfile(path)


def _rows(path: Path, columns: Columns) -> list[Row]:
    with path.open("rb") as file:
        rows = list(read_rows(file, path, columns))
    if not rows:
        raise BadInput(f"{path} holds no text")
    return rows


def _columns(recipe: Recipe) -> Columns:
    return Columns(recipe.text_column, recipe.pair_column, recipe.gold_column)


def has_recordings(recipe: Recipe) -> bool:
    """Whether the recipe's samples hold any answers or outputs of the user's old model."""
    if not recipe.samples:
        return False
    if _is_arrays(path := recipe.samples.expanduser()):
        return any(re.fullmatch(r"output\d+", name) for name in read_params(path))
    return any(row.recorded for row in _rows(path, _columns(recipe)))


def _from_texts(path: Path, rows: list[Row], reader: Text) -> Samples:
    batcher, items = Batcher(reader), []
    reader.loaded()
    for row in rows:
        try:
            items += [window.item for window in query(reader, row.text, row.pair).windows]
        except BadInput as error:
            cause = str(error).replace(", or pass --truncate", "")
            raise BadInput(f"{path}, {row.place}: {cause}") from None
    groups = batcher.batches(items, _BATCH)
    batches = [_checked(reader.manifest, batcher.inputs([items[n] for n in x])) for x in groups]
    answered = [row for row in rows if row.recorded and head_of(reader) in HEADS]
    return Samples(batches, answered=answered, rows=len(rows))


def read_samples(path: Path, columns: Columns, folder: Path, manifest: Manifest) -> Samples:
    """Reads a file of arrays, or of texts for the tokenizer of the bundle in `folder`."""
    if not _is_arrays(path):
        return _from_texts(path, _rows(path, columns), Text(folder, manifest))
    arrays = read_params(path)
    try:
        return _from_arrays(manifest, arrays)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def samples_of(recipe: Recipe, folder: Path, manifest: Manifest) -> Samples:
    if not recipe.samples:
        return Samples()
    return read_samples(recipe.samples.expanduser(), _columns(recipe), folder, manifest)
