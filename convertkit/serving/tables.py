"""A CSV body as records. SageMaker's have no header, and a spreadsheet's has one."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator

from convertkit.serving.errors import Refusal
from convertkit.serving.questions import Keys

_SEPARATORS = ",\t;|"
_LONGEST_HEADER = 4096  # characters
_LONGEST_CELL = 2**26  # the csv module's own limit is less than a long passage


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line's number. A quoted empty text is a row."""
    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
    try:
        for cells in reader:
            if cells == [""] or any(map(str.strip, cells)):
                yield reader.line_num, cells
    except csv.Error as error:
        cause = f"its quotation marks do not pair up ({error})"
        raise Refusal(400, f"line {reader.line_num}: {cause}") from None


def _header_separator(text: str, keys: Keys) -> str | None:
    """The separator with which the first line names a column of texts, if there is one."""
    line = re.split("[\r\n]", text.lstrip(_SEPARATORS + " \r\n")[:_LONGEST_HEADER], maxsplit=1)[0]
    for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
        if keys.names_text(next(csv.reader([line], delimiter=separator), [])):
            return separator
    return None


def _with_header(rows: Iterator[tuple[int, list[str]]], keys: Keys) -> Iterator[object]:
    _, names = next(rows)
    found = keys.find(names)
    for number, cells in rows:
        if any(map(str.strip, cells[len(names) :])):
            cause = f"it has {len(cells)} cells and the header has {len(names)}"
            raise Refusal(400, f"line {number}: {cause}; quote a text that holds the separator")
        if cells != names:  # files that were joined repeat their header
            filled = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
            yield {found["text"]: ""} | filled


def _without_header(
    rows: Iterator[tuple[int, list[str]]], keys: Keys, may_be_pairs: bool
) -> Iterator[object]:
    """Two cells could also be a sentence with a bare comma, or a text beside its label."""
    width = 0
    for number, cells in rows:
        width = width or min(len(cells), 2 if may_be_pairs else 1)
        if len(cells) != width:
            raise Refusal(
                400,
                f"line {number}: it has {len(cells)} cells, and no header names `text`. Add one, "
                "or quote a text that holds a comma. For rows of a text and its pair, send "
                "Content-Type: text/csv; header=absent.",
            )
        yield dict(zip((keys.text or "text", keys.pair or "pair"), cells, strict=False))


def records(
    text: str, separator: str, keys: Keys, *, lacks_header: bool, needs_pair: bool
) -> Iterator[object]:
    """An object for each row. `separator` holds unless a header shows another."""
    if not lacks_header and (own := _header_separator(text, keys)):
        return _with_header(_rows(text, own), keys)
    return _without_header(_rows(text, separator), keys, may_be_pairs=lacks_header or needs_pair)
