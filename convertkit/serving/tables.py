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


def _may_be_pair(cells: list[str]) -> bool:
    """A sentence with a bare comma has two cells too, and so has a text beside its number."""
    if len(cells) != 2 or cells[1].startswith(" "):
        return False
    has_number = any(cell.strip().isdecimal() for cell in cells)
    return not has_number and not (cells[0][-1:].isdecimal() and cells[1][:1].isdecimal())


def _without_header(rows: Iterator[tuple[int, list[str]]], keys: Keys) -> Iterator[object]:
    width = 0
    for number, cells in rows:
        width = width or len(cells)
        if len(cells) != width or (width > 1 and not _may_be_pair(cells)):
            raise Refusal(
                400,
                f"line {number}: with no header, each row must be one text, or each a text and its "
                "pair. Quote a text that holds a comma, or add a header that names `text`.",
            )
        yield (
            cells[0]
            if width == 1
            else {keys.text or "text": cells[0], keys.pair or "pair": cells[1]}
        )


def records(text: str, separator: str, keys: Keys) -> Iterator[object]:
    """Texts, or objects with a text. `separator` holds unless a header shows another."""
    if own := _header_separator(text, keys):
        return _with_header(_rows(text, own), keys)
    return _without_header(_rows(text, separator), keys)
