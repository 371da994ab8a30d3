"""Expected failures. They are defined in the runtime, which bundles carry a copy of."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from convertkit.runtime.errors import (
    BadInput,
    CheckFailed,
    ConvertkitError,
    Unavailable,
    nearest,
    unknown,
)

__all__ = [
    "NO_ROOM",
    "BadInput",
    "CheckFailed",
    "ConvertkitError",
    "Unavailable",
    "Unsettled",
    "explained_os_errors",
    "nearest",
    "no_room",
    "unknown",
]

_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Unsettled(BadInput):
    """Settings that change a model's answers are open. `settings` has the choices of each."""

    def __init__(self, message: str, settings: dict[str, list[object]]) -> None:
        super().__init__(message)
        self.settings = settings

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.settings)


def no_room(where: str, code: int, remedy: str = "") -> str:
    """The message for a write that failed with one of the `NO_ROOM` codes."""
    if code == errno.EFBIG:
        advice = "Raise the limit on a file's size (ulimit -f)"
    else:
        advice = "Free some space there" + (f", or {remedy}" if remedy else "")
    return f"cannot write in {where}: {os.strerror(code)}. {advice}."


@contextmanager
def explained_os_errors() -> Iterator[None]:
    """Turns a wrong path into bad input, and a full disk or a denial into a missing resource."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and (file := error.filename2 or error.filename):
            folder = file if os.path.isdir(file) else os.path.dirname(os.path.abspath(file))
            raise Unavailable(no_room(folder, error.errno)) from error
        kind = BadInput if error.errno in _WRONG_PATH else Unavailable
        where = f"{error.filename}: " if error.filename else ""
        raise kind(f"{where}{error.strerror or error}") from error
    except MemoryError as error:
        raise Unavailable("out of memory") from error
