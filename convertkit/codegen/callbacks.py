"""Exceptions that cross TVM's C++, from Python code that it calls back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from convertkit.errors import Unavailable


@contextmanager
def original_errors() -> Iterator[None]:
    """TVM turns a class that it does not know into a plain RuntimeError with the same text."""
    try:
        yield
    except RuntimeError as error:
        if type(error) is not RuntimeError:
            raise
        raise Unavailable(str(error)) if str(error) else KeyboardInterrupt from None
