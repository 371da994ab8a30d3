"""JSON Lines, and a JSON array that is read a little at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator

from convertkit.rows.lines import LONGEST_LINE, BadLine, Line

COMMENT = re.compile(r"\s*(#|//)")
_SPACE = re.compile(r"\s*")


def json_lines(lines: Iterable[Line]) -> Iterator[tuple[int, object]]:
    """Each line's number and value. Empty lines and comments are skipped."""
    for number, text in lines:
        if text.strip() and not COMMENT.match(text):
            try:
                yield number, json.loads(text)
            except (ValueError, RecursionError) as error:
                cause = f"it is not valid JSON, and the file began as JSON Lines: {error}"
                raise BadLine(number, cause) from None


class _Buffer:
    """The part of a file that has been read and not yet parsed."""

    def __init__(self, pieces: Iterable[Line]) -> None:
        self._pieces, self._text, self._at, self.number = iter(pieces), "", 0, 0

    def _grow(self) -> bool:
        """Reads at least as much again as is waiting, so that a long value is parsed few times."""
        waiting, more, size = self._text[self._at :], [], 0
        if len(waiting) > LONGEST_LINE:
            raise BadLine(self.number, f"a record is over the limit of {LONGEST_LINE:,} characters")
        while size <= len(waiting) and (piece := next(self._pieces, None)):
            more.append(piece.text)
            size, self.number = size + len(piece.text), piece.number
        self._text, self._at = waiting + "".join(more), 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._grow():
                return self._text[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> object:
        self.peek()
        while True:
            try:
                value, self._at = json.JSONDecoder().raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                rest = self._text[error.pos :]
                # No token spans two lines, so with a line's end in sight, more text cannot help.
                if (rest.strip() and "\n" in rest) or not self._grow():
                    number = self.number - rest.count("\n", 0, -1)
                    raise BadLine(number, f"it is not valid JSON: {error.msg}") from None
            except RecursionError:
                raise BadLine(self.number, "its JSON is nested too deeply") from None
            else:
                return value


def json_array(pieces: Iterable[Line]) -> Iterator[tuple[int, object]]:
    """Each element's number, from 1, and value."""
    buffer, count = _Buffer(pieces), 0
    buffer.skip("[")
    while not buffer.skip("]"):
        if count and not buffer.skip(","):
            raise BadLine(buffer.number, "the JSON array lacks a comma or its end")
        count += 1
        yield count, buffer.value()
    if buffer.peek():
        raise BadLine(buffer.number, "something follows the JSON array")
