"""Expected failures. They are defined in the runtime, which bundles carry a copy of."""

from __future__ import annotations

import errno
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
    "BadInput",
    "CheckFailed",
    "ConvertkitError",
    "Unavailable",
    "explained_os_errors",
    "nearest",
    "unknown",
]

_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)


@contextmanager
def explained_os_errors() -> Iterator[None]:
    """Turns a wrong path into bad input, and a full disk or a denial into a missing resource."""
    try:
        yield
    except OSError as error:
        kind = BadInput if error.errno in _WRONG_PATH else Unavailable
        where = f"{error.filename}: " if error.filename else ""
        raise kind(f"{where}{error.strerror or error}") from error
    except MemoryError as error:
        raise Unavailable("out of memory") from error
