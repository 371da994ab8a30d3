"""Scratch folders, and the two things that cut work in them short: a signal, and a full disk."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from convertkit.config.settings import cache_path
from convertkit.errors import NO_ROOM, Unavailable, no_room


class _Stopped(BaseException):
    """A signal asked the process to end."""


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Lets SIGTERM and SIGHUP unwind the block, as Ctrl-C does, before they end the process.

    A signal that the program handles or ignores is left alone. Only the main thread can do this.
    """
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        if not isinstance(sys.exc_info()[1], _Stopped):  # a repeat must not cut the clean-up short
            raise _Stopped

    numbers = []
    if threading.current_thread() is threading.main_thread():
        ending = (signal.SIGTERM, signal.SIGHUP)
        numbers = [number for number in ending if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in numbers:
            signal.signal(number, stop)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
            sys.exit(128 + received[0])  # a container's first process survives its own signal


def remove_folder(folder: Path) -> None:
    """Removes a folder, even if a signal arrives while its large files are being freed."""
    try:
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def check_room(output: str, folder: Path | None = None) -> None:
    """Raises the `OSError` of a full disk, if that is what another program's output reports."""
    for code in NO_ROOM:
        if os.strerror(code) in output:
            raise OSError(code, os.strerror(code), folder and str(folder))
    if "File size limit exceeded" in output:  # gcc, when SIGXFSZ has ended its linker
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), folder and str(folder))


def check_not_full(folder: Path) -> None:
    """Raises the `OSError` of a full disk, for writers that fail without saying why."""
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < 2**16:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


@contextmanager
def _naming_full_folder(advice: Mapping[Path, str]) -> Iterator[None]:
    """Says which of these folders is full. A failed write does not carry its file's name."""
    try:
        try:
            yield
        except OSError as error:
            if error.errno is None:  # NumPy says only how many bytes it wrote
                for folder in advice:
                    check_not_full(folder)
            raise
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        if file := error.filename2 or error.filename:
            path = Path(os.fsdecode(file)).resolve()
            holders = [folder for folder in advice if path.is_relative_to(folder.resolve())]
            if not holders:
                raise
            full = [max(holders, key=lambda folder: len(folder.resolve().parts))]
        elif error.errno == errno.ENOSPC:
            full = [min(advice, key=lambda folder: shutil.disk_usage(folder).free)]
        else:  # a quota or a limit does not show in the free space
            full = list(advice)
        where, remedy = " or ".join(map(str, full)), ", or ".join(advice[x] for x in full)
        raise Unavailable(no_room(where, error.errno, remedy)) from error


@contextmanager
def scratch_folder(output: Path | None = None, beside_output: bool = False) -> Iterator[Path]:
    """A folder in TMPDIR that is removed however the block ends, short of SIGKILL.

    `output` is an existing folder that the block also writes in.
    """
    # Left to itself, `tempfile` would pass over a TMPDIR that is full, without a word.
    chosen = os.environ.get("TMPDIR", "")
    usable = os.path.isdir(chosen) and os.access(chosen, os.W_OK)
    parent = Path(chosen if usable else tempfile.gettempdir()).absolute()
    advice = {parent: "set TMPDIR to another folder"}
    if output:
        advice[output] = "choose another -o"
        parent = output if beside_output else parent
    if cache_path().is_dir():
        advice.setdefault(cache_path(), "set CONVERTKIT_CACHE to another folder")
    with unwinding_on_signals():
        with _naming_full_folder(advice):
            folder = Path(tempfile.mkdtemp(prefix="convertkit-", dir=parent))
        try:
            with _naming_full_folder(advice):  # before the removal makes room
                yield folder
        finally:
            remove_folder(folder)
