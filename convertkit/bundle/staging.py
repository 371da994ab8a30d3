"""Builds a bundle beside its destination, and puts it there in one step."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from convertkit.config.scratch import remove_folder, unwinding_on_signals
from convertkit.errors import BadInput, Unavailable
from convertkit.runtime.format.manifest import MANIFEST, read_manifest

_CURRENT_FOLDER, _EXCHANGE = -100, 2


def check_destination(destination: Path, force: bool) -> None:
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return
    try:
        own = {MANIFEST, *read_manifest(destination)["checksums"]}
    except BadInput as error:
        raise BadInput(
            f"{destination} exists, and even --force replaces only a bundle. {error}"
        ) from None
    if not force:
        raise BadInput(
            f"the bundle {destination} exists. Replace it with --force, or choose another -o."
        )
    files = (path.relative_to(destination) for path in destination.rglob("*") if not path.is_dir())
    if others := sorted(
        str(x) for x in files if str(x) not in own and "__pycache__" not in x.parts
    ):
        raise BadInput(
            f"{destination} also holds {others[0]}, which --force would delete. Move it out first."
        )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _flush(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:  # some file systems find only now that they are full
            raise OSError(error.errno, error.strerror, str(path)) from None
        finally:
            os.close(descriptor)


def _exchange(new: Path, old: Path) -> None:
    """Swaps two folders atomically. Two renames would leave a moment with no bundle."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(
        _CURRENT_FOLDER, os.fsencode(new), _CURRENT_FOLDER, os.fsencode(old), _EXCHANGE
    ):
        code = ctypes.get_errno()
        if code in (errno.EINVAL, errno.ENOSYS, errno.EXDEV):
            raise Unavailable(
                f"the file system cannot replace {old} in one step. Remove it, "
                "or choose another -o."
            )
        raise OSError(code, os.strerror(code), str(old))


@contextmanager
def staged(destination: Path, force: bool) -> Iterator[Path]:
    """A folder to fill. It becomes the destination unless the block raises."""
    check_destination(destination, force)
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{destination.name[:100]}.partial-"
    for stale in destination.parent.glob(f"{glob.escape(prefix)}*"):
        # One that is not locked was left by a conversion that was killed.
        with suppress(OSError), _locked(stale / "bundle"):
            shutil.rmtree(stale)
    holder = destination.parent / f"{prefix}{secrets.token_hex(4)}"
    with unwinding_on_signals(), ExitStack() as stack:
        holder.mkdir()
        stack.callback(remove_folder, holder)
        (holder / "new").mkdir()
        with _locked(holder / "new"):
            folder = (holder / "new").rename(holder / "bundle")
            yield folder
            _flush(folder)
            check_destination(destination, force)
            if (destination / MANIFEST).exists():
                _exchange(folder, destination)
            else:
                folder.rename(destination)
