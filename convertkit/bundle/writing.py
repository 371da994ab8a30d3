"""The files of a bundle, other than its library."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from convertkit import runtime
from convertkit.ir.tensor import Array, Constant, Tensor
from convertkit.runtime.format.documents import finite
from convertkit.runtime.format.manifest import (
    MANIFEST,
    TARGET_TOKENIZER,
    TOKENIZER,
    WEIGHTS,
    checksum,
    crc32,
    digest,
)
from convertkit.runtime.format.schema import Manifest, Weights
from convertkit.runtime.format.weights import ALIGNMENT, STORED_DTYPES

_CODES = {dtype: code for code, dtype in STORED_DTYPES.items()}


def _flat(tensor: Tensor) -> Array:
    assert isinstance(tensor.op, Constant)
    return np.ascontiguousarray(tensor.op.make(), tensor.dtype).reshape(-1)


def share_weights(programs: Sequence[Sequence[Tensor]]) -> tuple[list[Tensor], list[list[int]]]:
    """One table for the weights of several programs, and the places of each program's in it.

    The first program's come first, as they are. Another's are added only if the table does not
    have the same bytes, so nothing is assumed of how each program has packed or folded them.
    """

    def content(tensor: Tensor) -> tuple[str, bytes]:
        return tensor.dtype, hashlib.sha256(_flat(tensor).data).digest()

    first, *others = programs
    table, places = list(first), [list(range(len(first)))]
    known = {content(tensor): place for place, tensor in enumerate(table)} if others else {}
    for weights in others:
        places.append([])
        for tensor in weights:
            place = known.setdefault(content(tensor), len(table))
            if place == len(table):
                table.append(tensor)
            places[-1].append(place)
    return table, places


def write_weights(folder: Path, weights: Sequence[Tensor]) -> Weights:
    """Writes the weights as safetensors, in the order in which the functions take them.

    The format allows no gaps, so each array is flat and padded to keep the next one aligned. The
    safetensors package would need all of them in memory at once.
    """
    table, position = {}, 0
    for number, tensor in enumerate(weights):
        item = np.dtype(tensor.dtype).itemsize
        assert isinstance(tensor.count, int)
        size = max(-(-tensor.count * item // ALIGNMENT), 1) * ALIGNMENT
        entry = {
            "dtype": _CODES[tensor.dtype],
            "shape": [size // item],
            "data_offsets": [position, position + size],
        }
        table[f"{number}:{tensor.name.encode(errors='replace').decode()}"] = entry
        position += size
    text = json.dumps(table).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    header = len(text).to_bytes(8, "little") + text
    with (folder / WEIGHTS).open("wb") as file:
        file.write(header)
        for tensor in weights:
            array = _flat(tensor)
            file.write(array.data)
            file.write(bytes(-array.nbytes % ALIGNMENT if array.size else ALIGNMENT))
    with (folder / WEIGHTS).open("rb") as written:
        return {
            "bytes": len(header) + position,
            "header": hashlib.sha256(header).hexdigest(),
            "crc32": crc32(written),
        }


def write_runtime(folder: Path, libraries: Iterable[Path]) -> None:
    package = Path(runtime.__file__).parent
    for module in package.rglob("*.py"):
        copy = folder / "lib" / "python" / module.relative_to(package)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(module, copy)
    shutil.copyfile(Path(__file__).with_name("loader.py"), folder / "loader.py")
    for library in libraries:
        shutil.copyfile(library, folder / "lib" / library.name)


def write_tokenizers(folder: Path, tokenizer: Path | None, target_tokenizer: Path | None) -> None:
    files = {TOKENIZER: tokenizer, TARGET_TOKENIZER: target_tokenizer}
    for name, path in files.items():
        if path:
            shutil.copyfile(path, folder / name)


def seal(folder: Path, manifest: Manifest) -> None:
    """Lists every file with its checksum, and writes the manifest. Files are summed only once."""
    known = manifest["checksums"]
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.is_file() and name != MANIFEST and name not in known:
            known[name] = checksum(path)
    manifest["digest"] = digest(manifest)
    write_manifest(folder, manifest)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    draft = folder / f".{MANIFEST}.{os.getpid()}"
    try:
        # The rest is under the digest, so it has to read back exactly as it is.
        stored = {**manifest, "verification": finite(manifest["verification"])}
        draft.write_text(json.dumps(stored, indent=2) + "\n")
        draft.replace(folder / MANIFEST)
    finally:
        draft.unlink(missing_ok=True)
