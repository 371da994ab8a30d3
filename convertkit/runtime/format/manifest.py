"""Reads a bundle's manifest, and checks the files it lists."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from types import UnionType
from typing import BinaryIO, Literal, get_origin, get_type_hints, is_typeddict

from ..errors import BadInput
from . import migrations
from .schema import Description, Manifest

FORMAT = 2
CALLING_CONVENTION = 1  # see its key in schema.py
MANIFEST, LIBRARY, WEIGHTS = "manifest.json", "model.so", "weights.safetensors"
REFERENCE, TOKENIZER = "reference.npz", "tokenizer.json"
TARGET_TOKENIZER = "target_tokenizer.json"  # of a translation's output
SKIPPING = "main_skipping_padding"  # the function that an output's `skippable` speaks of


def _json_class(declared: type) -> type:
    """The class that JSON gives for a value of a declared type."""
    origin = get_origin(declared)
    if origin is Literal:
        return str
    if origin is UnionType:  # of sections
        return dict
    return dict if is_typeddict(declared) else origin or declared


_REQUIRED = {
    key: _json_class(declared)
    for key, declared in get_type_hints(Manifest).items()
    if key in Manifest.__required_keys__
}


def digest(manifest: Manifest) -> str:
    """The manifest's SHA-256. It leaves out `verification`, which `convertkit verify` rewrites."""
    described = {
        key: value for key, value in manifest.items() if key not in ("digest", "verification")
    }
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()


def read_stored_manifest(folder: Path) -> Manifest:
    """The manifest as it is stored. Only its top level is checked; `damage` checks the rest.

    This is for showing it and for writing it back. All other code wants `read_manifest`.
    """
    path = folder / MANIFEST
    if not path.is_file():
        raise BadInput(f"{folder} is not a bundle: it has no {MANIFEST}")
    try:
        manifest: Manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is damaged: {error}") from None
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise BadInput(f"{folder} is not a bundle: its {MANIFEST} has no format version")
    if version > FORMAT:
        raise BadInput(
            f"{folder} has bundle format {version}, "
            f"newer than the format {FORMAT} that this release reads. Upgrade convertkit."
        )
    if wrong := [key for key, kind in _REQUIRED.items() if not isinstance(manifest.get(key), kind)]:
        raise BadInput(f"{path} is damaged: it lacks '{wrong[0]}'")
    return manifest


def read_manifest(folder: Path) -> Manifest:
    """The manifest in today's shape, whatever the bundle's age."""
    return upgrade(read_stored_manifest(folder), folder)


def upgrade(stored: Manifest, folder: Path) -> Manifest:
    """`migrations.upgraded`, with a digest that matches exactly if the stored one does."""
    try:
        manifest = migrations.upgraded(stored)
    except (AttributeError, TypeError):  # a section is not what the schema says
        raise BadInput(f"{folder / MANIFEST} is damaged: it has a malformed section") from None
    manifest["digest"] = digest(manifest) if stored["digest"] == digest(stored) else ""
    return manifest


def batch_names(manifest: Description) -> set[str]:
    """The sizes that count a batch's items, known by name or as the size of valid lengths."""
    shapes = [spec["shape"] for spec in manifest["inputs"]]
    vectors = {shape[0] for shape in shapes if len(shape) == 1}
    lengths = vectors & {size for shape in shapes if len(shape) > 1 for size in shape}
    return {
        name for name in manifest["dims"] if name in lengths or name.lower().startswith("batch")
    }


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def crc32(file: BinaryIO) -> int:
    total = 0
    while block := file.read(2**18):
        total = zlib.crc32(block, total)
    return total


def read_checked(folder: Path, manifest: Manifest, name: str) -> bytes:
    """The content of one of the bundle's files, if it matches its checksum."""
    path = folder / name
    if not path.is_file():
        raise BadInput(f"the bundle is damaged: {path} is missing")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest["checksums"][name]:
        raise BadInput(f"the bundle is damaged: {path} does not match its checksum")
    return content


def damage(folder: Path, manifest: Manifest, names: Iterable[str]) -> list[str]:
    """What is wrong with these files, and with the manifest itself."""
    problems = (
        []
        if manifest["digest"] == digest(manifest)
        else [f"{folder / MANIFEST} does not match its checksum"]
    )
    for name in names:
        if not (folder / name).is_file():
            problems.append(f"{folder / name} is missing")
        elif checksum(folder / name) != manifest["checksums"].get(name):
            problems.append(f"{folder / name} does not match its checksum")
    return problems
