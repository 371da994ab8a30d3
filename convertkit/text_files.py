"""Files of texts: one a line, or JSON Lines with `text` and `pair`."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from convertkit.errors import BadInput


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


def read_lines(file: Iterable[bytes], name: object) -> Iterator[Line]:
    """Empty lines are skipped. The first line decides whether the file is JSON Lines."""
    is_json = None
    for number, raw in enumerate(file, 1):
        try:
            line = raw.removeprefix(codecs.BOM_UTF8).decode().rstrip("\r\n")
            if "\0" in line:
                raise ValueError("it is not UTF-8 text")
            if not line.strip():
                continue
            if is_json is None:
                is_json = line.lstrip(" \t").startswith("{") and line.lstrip("{ \t").startswith('"')
            yield _record(line, number) if is_json else Line(number, line)
        except UnicodeError:
            raise BadInput(f"{name}, line {number}: it is not UTF-8 text") from None
        except ValueError as error:
            raise BadInput(f"{name}, line {number}: {error}") from None
