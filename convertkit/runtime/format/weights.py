"""Reads a bundle's weights: flat, aligned arrays in a safetensors file."""

from __future__ import annotations

import hashlib
import json
import mmap
from io import BufferedReader
from pathlib import Path

import numpy as np

from ..errors import BadInput
from .manifest import WEIGHTS, crc32
from .schema import Manifest

ALIGNMENT = 64
STORED_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BOOL": "bool",
}


def _is_intact(file: BufferedReader, manifest: Manifest) -> bool:
    """Whether the weights match their CRC, which is the quick way, or else their SHA-256."""
    if "crc32" in manifest["weights"] and crc32(file) == manifest["weights"]["crc32"]:
        return True
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest() == manifest["checksums"].get(WEIGHTS)


def map_weights(path: Path, manifest: Manifest) -> list[np.ndarray]:
    """Memory-maps the weights, so that processes share them. The safetensors package copies."""
    size = manifest["weights"]["bytes"]
    if not path.is_file() or path.stat().st_size != size:
        raise BadInput(f"the bundle is damaged: {path} is missing, or does not have {size:,} bytes")
    with path.open("rb") as file:
        if not _is_intact(file, manifest):
            raise BadInput(f"the bundle is damaged: {path} does not match its checksum")
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    start = 8 + int.from_bytes(content[:8], "little")
    return [
        np.frombuffer(
            content, STORED_DTYPES[x["dtype"]], x["shape"][0], start + x["data_offsets"][0]
        )
        for x in json.loads(content[8:start]).values()
    ]
