"""`--samples`: the user's own inputs, as arrays or as texts, and results recorded for them."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from convertkit.bundle.text_files import read_lines
from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.graph.params import Arrays, read_params
from convertkit.runtime import inputs
from convertkit.runtime.manifest import batch_names
from convertkit.runtime.schema import Manifest
from convertkit.runtime.text import Text
from convertkit.runtime.text.batches import Batcher
from convertkit.runtime.text.predicting import query
from convertkit.runtime.verify.comparison import Expected
from convertkit.runtime.verify.reference import Case

_BATCH = 16


@dataclass(frozen=True)
class Samples:
    batches: list[Arrays] = field(default_factory=list)
    recorded: list[Case] = field(default_factory=list)


def _checked(manifest: Manifest, arrays: Arrays) -> Arrays:
    in_order = [arrays.pop(f"arr_{n}") for n in range(len(arrays)) if f"arr_{n}" in arrays]
    values = inputs.checked(manifest, in_order, arrays)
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


def _from_texts(path: Path, folder: Path, manifest: Manifest) -> Samples:
    with path.open("rb") as file:
        lines = list(read_lines(file, path))
    if not lines:
        raise BadInput(f"{path} holds no text")
    reader, items = Text(folder, manifest), []
    batcher = Batcher(reader)
    reader.loaded()
    for line in lines:
        try:
            items += [window.item for window in query(reader, line.text, line.pair).windows]
        except BadInput as error:
            cause = str(error).replace(", or pass --truncate", "")
            raise BadInput(f"{path}, line {line.number}: {cause}") from None
    groups = batcher.batches(items, _BATCH)
    return Samples([_checked(manifest, batcher.inputs([items[n] for n in x])) for x in groups])


def read_samples(path: Path, folder: Path, manifest: Manifest) -> Samples:
    """Reads a file of arrays, or of texts for the tokenizer of the bundle in `folder`."""
    limits.check_file(path, limits.PARAMS_BYTES)
    if path.suffix not in (".npz", ".npy", ".params") and not zipfile.is_zipfile(path):
        return _from_texts(path, folder, manifest)
    arrays = read_params(path)
    try:
        return _from_arrays(manifest, arrays)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
