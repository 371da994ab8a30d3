"""Reads lines of text, JSON Lines, a JSON array, CSV, TSV or Parquet, one row at a time."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import BinaryIO

from convertkit.errors import BadInput
from convertkit.rows import tables
from convertkit.rows.columns import Columns, Layout, Row
from convertkit.rows.json_records import COMMENT, json_array, json_lines
from convertkit.rows.lines import BadLine, Line, read_pieces, whole_lines

_JSON_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:')
_JSON_ARRAY = re.compile(r'\s*\[\s*(["{]|$|\]\s*$)')
_MOST_COMMENTS = 100  # before JSON Lines. Plain texts can start with a # too.

_Record = tuple[int, str, object]  # a row's number and place, and a text or a dict


def _opening(pieces: Iterator[Line]) -> list[Line]:
    """The pieces of lines up to the first that is neither empty nor like a comment."""
    opening = []
    for piece in pieces:
        if piece.text.strip():
            opening.append(piece)
            if not COMMENT.match(piece.text) or len(opening) > _MOST_COMMENTS:
                break
    return opening


def _plain(lines: Iterable[Line], columns: Columns) -> Iterator[_Record]:
    for number, text in lines:
        if _JSON_OBJECT.match(text) and text.rstrip().endswith("}"):
            raise BadLine(number, "it is JSON, and the file began as plain text")
        header = number <= _MOST_COMMENTS and tables.header_in(text, columns)
        if header and _is_surely_header(header):
            raise BadLine(number, "it is a table's header; give the file the suffix .csv or .tsv")
        if text.strip():
            yield number, f"line {number}", text


def _is_surely_header(header: tables.Header) -> bool:
    """Whether a first line is a header, in a file whose suffix does not say that it is a table.

    A text such as "question, please" must not be taken for one.
    """
    is_terse = all(re.fullmatch(r"[\w#.-]*", name) for name in header.names)
    return len(header.names) > 1 and (header.separator == "\t" or (is_terse and not header.spaced))


def _table(lines: Iterator[Line], columns: Columns) -> Iterator[_Record]:
    header, rest = tables.find_header(lines, columns)
    try:
        Layout(header.names, columns, reads_answers=False)  # a record's dict would hide a double
    except ValueError as error:
        raise ValueError(f"the header: {error}") from None
    for count, (number, record) in enumerate(tables.records(rest, header), 1):
        yield count, f"line {number}", record


def _records(file: BinaryIO, suffix: str, columns: Columns) -> Iterator[_Record]:
    if suffix in (".parquet", ".pq"):
        yield from ((n, f"record {n}", x) for n, x in enumerate(tables.parquet_records(file), 1))
        return
    pieces = read_pieces(file)
    if not (opening := _opening(pieces)):
        return
    lines, first = whole_lines(itertools.chain(opening, pieces)), opening[-1]
    header = tables.header_in(opening[0].text.removesuffix("\n"), columns)
    if suffix in (".csv", ".tsv") and not _JSON_OBJECT.match(first.text):
        yield from _table(lines, columns)
    elif _JSON_ARRAY.match(first.text):
        elements = json_array(itertools.chain([first], pieces))
        yield from ((n, f"record {n}", x) for n, x in elements)
    elif _JSON_OBJECT.match(first.text) or suffix in (".json", ".jsonl", ".ndjson"):
        yield from ((n, f"line {n}", x) for n, x in json_lines(lines))
    elif columns != Columns() or (header and _is_surely_header(header)):
        yield from _table(lines, columns)
    else:
        yield from _plain(lines, columns)


def read_rows(
    file: BinaryIO, name: object, columns: Columns, reads_answers: bool = True
) -> Iterator[Row]:
    """Reads the rows. The suffix of `name` gives the format, or else the first line does.

    Without `reads_answers`, recorded and true answers are left unread, whatever they hold.
    """
    layout = functools.lru_cache(64)(lambda names: Layout(names, columns, reads_answers))
    try:
        for number, place, record in _records(file, PurePath(str(name)).suffix.lower(), columns):
            try:
                if isinstance(record, str):
                    yield Row(number, place, record)
                elif isinstance(record, dict):
                    yield layout(tuple(record)).row(record, number, place)
                else:
                    raise ValueError("it is neither a text nor an object with one")
            except ValueError as error:
                raise ValueError(f"{place}: {error}") from None
    except ValueError as error:
        raise BadInput(f"{name}, {error}") from None
