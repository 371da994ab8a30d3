"""A file's bytes as lines of text."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

LONGEST_LINE = 2**26  # characters
_PIECE = 2**16
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Line(NamedTuple):
    number: int
    text: str


class BadLine(ValueError):
    """What is wrong at one line. The reader adds the file's name."""

    def __init__(self, number: int, cause: object) -> None:
        super().__init__(f"line {number}: {cause}")


def read_pieces(file: BinaryIO) -> Iterator[Line]:
    """Each line with its ending, and a long one in several pieces."""
    # Bytes that are not UTF-8 become surrogates, so that the error can name their line.
    text, number = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape"), 1
    try:
        while piece := text.readline(_PIECE):
            if _NOT_TEXT.search(piece):
                raise BadLine(number, "it is not UTF-8 text; save the file as UTF-8")
            yield Line(number, piece)
            number += piece.endswith("\n")
    finally:
        if not file.closed:
            text.detach()  # the file is the caller's to close


def whole_lines(pieces: Iterable[Line]) -> Iterator[Line]:
    """Each line without its ending."""
    parts, size, number = [], 0, 0
    for number, piece in pieces:
        parts.append(piece.removesuffix("\n"))
        if (size := size + len(parts[-1])) > LONGEST_LINE:
            raise BadLine(number, f"it is over the limit of {LONGEST_LINE:,} characters")
        if piece.endswith("\n"):
            yield Line(number, "".join(parts).removeprefix("\ufeff"))
            parts, size = [], 0
    if parts:
        yield Line(number, "".join(parts).removeprefix("\ufeff"))
