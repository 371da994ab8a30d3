"""Files of texts: one a line, or JSON Lines with `text` and `pair`."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from convertkit.errors import BadInput

_LONGEST_LINE = 2**26  # characters
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_JSON_OBJECT = re.compile(r'\s*\{\s*"')
_JSON_ARRAY = re.compile(r'\s*\[\s*(["{]|$)')


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    pair: str | None = None


def _record(line: str, number: int) -> Line:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"it is not valid JSON, and the file began as JSON Lines: {error}"
        ) from None
    if not isinstance(record, dict) or not isinstance(record.get("text"), str):
        raise ValueError('it needs a string under "text"')
    if not isinstance(record.get("pair"), str | None):
        raise ValueError('its "pair" must be a string')
    return Line(number, record["text"], record.get("pair"))


def _decoded(file: BinaryIO) -> Iterator[str]:
    """Bytes that are not UTF-8 become surrogates, so that the error can name their line."""
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")
    try:
        while line := text.readline(_LONGEST_LINE + 1):
            yield line.removeprefix("\ufeff").removesuffix("\n")
    finally:
        if not file.closed:
            text.detach()  # the file is the caller's to close


def read_lines(file: BinaryIO, name: object) -> Iterator[Line]:
    """Empty lines are skipped. The first line decides whether the file is JSON Lines."""
    is_json = None
    for number, line in enumerate(_decoded(file), 1):
        try:
            if _NOT_TEXT.search(line):
                raise ValueError("it is not UTF-8 text")
            if len(line) > _LONGEST_LINE:
                raise ValueError(f"it is over the limit of {_LONGEST_LINE:,} characters")
            if not line.strip():
                continue
            if is_json is None:
                if _JSON_ARRAY.match(line):
                    raise ValueError("it starts a JSON array; write one text or object a line")
                is_json = bool(_JSON_OBJECT.match(line))
            yield _record(line, number) if is_json else Line(number, line)
        except ValueError as error:
            raise BadInput(f"{name}, line {number}: {error}") from None
