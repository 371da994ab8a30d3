"""Packaged models: SageMaker's model.tar.gz, Multi Model Server's .mar, and the zoo's .zip.

Only plain files are unpacked, into a folder of ours, and no code among them is ever run.
"""

from __future__ import annotations

import contextlib
import io
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from convertkit.errors import NO_ROOM, BadInput
from convertkit.graph import limits

SUFFIX = re.compile(r"(?i)\.(zip|mar|model|tar|tgz|tar\.(gz|bz2|xz))$")
_MOST_FILES, _DEEPEST = 10_000, 4
_ALWAYS_ALLOWED, _MOST_GROWTH = 2**30, 200  # weights hardly compress, so more is not a model
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)
_MARKS_A_MODEL = re.compile(
    r".*symbol\.json|.*\.(params|safetensors)|params(\.best)?|model_algo-\d+"
)


def is_archive(path: Path) -> bool:
    """Whether the file is a zip or tar archive, by its content: SageMaker's have no suffix.

    A zip of NumPy arrays or of PyTorch tensors counts as weights, and not as an archive.
    """
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(262)
    if start.startswith(b"PK\x03\x04"):
        return not re.match(rb"(?s).{30}[^\x00]*(\.npy|/data\.pkl)", start) and path.suffix not in (
            ".params",
            ".npz",
        )
    return start.startswith((b"\x1f\x8b", b"BZh9", b"\xfd7zXZ")) or start[257:] == b"ustar"


def _members(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """The name, size and content of each file. A link gives a copy of its target."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            for entry in (x for x in archive.infolist() if not x.is_dir()):
                with archive.open(entry) as content:
                    yield entry.filename, entry.file_size, content
        return
    with tarfile.open(path) as tar:
        for member in tar:
            if member.isfile() and (stream := tar.extractfile(member)):
                yield member.name, member.size, stream
        for link in (x for x in tar.getmembers() if x.issym() or x.islnk()):
            with contextlib.suppress(KeyError):  # its target is not in the archive
                if stream := tar.extractfile(link):
                    size = stream.seek(0, io.SEEK_END)
                    stream.seek(0)
                    yield link.name, size, stream


@dataclass
class _Unpacker:
    name: str  # of the outermost archive
    bytes_left: int
    files_left: int = _MOST_FILES

    def _place(self, member: str, folder: Path) -> Path | None:
        """Where a member is unpacked. None for the metadata that macOS adds beside each file."""
        parts = PurePosixPath(member.replace("\\", "/").lstrip("/")).parts
        if ".." in parts or not parts:
            raise BadInput(f"{self.name} holds '{member}', which leads out of its folder")
        return (
            None
            if parts[0] == "__MACOSX" or parts[-1].startswith("._")
            else folder.joinpath(*parts)
        )

    def _count(self, size: int) -> None:
        self.bytes_left, self.files_left = self.bytes_left - size, self.files_left - 1
        if self.files_left < 0:
            raise BadInput(f"{self.name} is over the limit of {_MOST_FILES:,} files")
        if self.bytes_left < 0:
            raise BadInput(
                f"{self.name} unpacks to more than the limit of {_MOST_GROWTH} times its size, "
                f"or of {limits.PARAMS_BYTES:,} bytes"
            )

    def unpack(self, archive: Path, folder: Path, depth: int = 1) -> None:
        """Unpacks an archive. A nested one is unpacked in place, beside the other files."""
        if depth > _DEEPEST:
            raise BadInput(f"{self.name} is over the limit of {_DEEPEST} archives within archives")
        written = []
        for member, size, content in _members(archive):
            self._count(size)
            if place := self._place(member, folder):
                if place.exists() and place not in written:
                    raise BadInput(f"{self.name} holds two files named '{member}'")
                place.parent.mkdir(parents=True, exist_ok=True)
                with place.open("wb") as file:
                    shutil.copyfileobj(content, file)
                written.append(place)
        for place in dict.fromkeys(written):
            if (SUFFIX.search(place.name) or "." not in place.name) and is_archive(place):
                inner = place.rename(place.with_name(f".{place.name}.packed"))
                self.unpack(inner, place.parent, depth + 1)
                inner.unlink()


def unpack(archive: Path, folder: Path) -> None:
    limits.check_file(archive, limits.PARAMS_BYTES)
    most = min(max(_MOST_GROWTH * archive.stat().st_size, _ALWAYS_ALLOWED), limits.PARAMS_BYTES)
    folder.mkdir()
    try:
        _Unpacker(str(archive), most).unpack(archive, folder)
    except (*_DAMAGE, OSError) as error:
        if getattr(error, "errno", None) in NO_ROOM:
            raise
        raise BadInput(f"{archive} cannot be unpacked as a zip or tar archive: {error}") from None


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _listing(paths: list[Path], folder: Path) -> str:
    names = [str(path.relative_to(folder)) for path in paths]
    return ", ".join(names[:8]) + ", ..." * (len(names) > 8) or "nothing"


def model_in(folder: Path, archive: Path) -> Path:
    """The one folder of an unpacked archive that holds a model."""
    files = _files(folder)
    found = sorted({path.parent for path in files if _MARKS_A_MODEL.fullmatch(path.name)})
    if not found:
        raise BadInput(
            f"{archive} holds no MXNet model, which would be a -symbol.json or a .params file. "
            f"It has {_listing(files, folder)}."
        )
    if len(found) > 1 and not all(path.is_relative_to(found[0]) for path in found):
        raise BadInput(
            f"{archive} holds several models, in {_listing(found, folder)}. "
            "Unpack it, and name one."
        )
    return found[0]  # what lies deeper, such as the checkpoints of training, is not the model


def file_in(folder: Path, archive: Path, *globs: str) -> Path:
    """The only file of an unpacked archive, or the only one that the globs match."""
    files = _files(folder)
    fitting = files if len(files) == 1 else [x for x in files if any(map(x.match, globs))]
    if len(fitting) != 1:
        raise BadInput(f"{archive} holds {_listing(files, folder)}. Unpack it, and name one file.")
    return fitting[0]
