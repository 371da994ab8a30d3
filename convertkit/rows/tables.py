"""CSV, TSV and Parquet files as records."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from convertkit.errors import Unavailable
from convertkit.rows.columns import Columns, plain_name
from convertkit.rows.lines import LONGEST_LINE, BadLine, Line

_SEPARATORS = "\t,;|"
_MOST_TITLE_LINES = 20
_PARQUET_BATCH = 1024
# GLUE's files quote nothing, so a quotation mark in them is text. These columns give them away.
_GLUE_COLUMNS = {"index", "#1_string", "qid1"}
# CoLA's files have no header: the source, the label, the author's mark, and the sentence.
_COLA_ROW = re.compile(r"[\w-]+\t[01]\t[*?]*\t[^\t]+")
_COLA_NAMES = ["source", "label", "mark", "sentence"]


@dataclass(frozen=True)
class Header:
    names: Sequence[str]
    separator: str
    is_glue: bool = False
    spaced: bool = False  # whether a space follows a separator, as in prose


def header_in(line: str, columns: Columns) -> Header | None:
    """The line as a header that names a text, by the separator that gives most columns."""
    found = []
    for separator in _SEPARATORS:
        try:
            (names,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
        except csv.Error:
            continue
        if columns.has_text(names):
            is_glue = separator == "\t" and not _GLUE_COLUMNS.isdisjoint(map(plain_name, names))
            spaced = f"{separator} " in line
            names = [name.strip() for name in names]
            found.append(Header(names, separator, is_glue and '"' not in line, spaced))
    return max(found, key=lambda header: len(header.names), default=None)


def find_header(lines: Iterator[Line], columns: Columns) -> tuple[Header, Iterator[Line]]:
    """The header, and the lines of the records. Titles above the header are passed over."""
    filled = (line for line in lines if line.text.strip())
    first = next(filled)
    if _COLA_ROW.fullmatch(first.text):
        return Header(_COLA_NAMES, "\t", is_glue=True), itertools.chain([first], lines)
    for line in itertools.chain([first], itertools.islice(filled, _MOST_TITLE_LINES)):
        if header := header_in(line.text, columns):
            return header, lines
    raise BadLine(first.number, f"there is no header with a column named {columns.wanted_text()}")


def _is_unquoted(cells: Sequence[str], header: Header) -> bool:
    """Whether the quotation marks in a line of a TSV are text, which many programs leave so."""
    if header.separator != "\t" or len(cells) != len(header.names):
        return False
    opened = [cell for cell in cells if cell.startswith('"')]
    if header.is_glue:  # unless a spreadsheet saved it again, and so doubled its marks
        return not any('""' in cell[1:-1] for cell in opened)
    if opened and re.fullmatch(r'"([^"]|"")*', cells[-1]):  # it may go on in the next line
        return False
    return not all(re.fullmatch(r'"([^"]|"")*"', cell) for cell in opened)


def _cells(line: Line, following: Iterator[Line], header: Header) -> list[str]:
    plain = line.text.split(header.separator)
    if _is_unquoted(plain, header):
        return plain
    texts = (x.text + "\n" for x in itertools.chain([line], following))
    try:
        return next(
            csv.reader(
                texts, delimiter=header.separator, skipinitialspace=header.spaced, strict=True
            )
        )
    except csv.Error as error:
        raise BadLine(line.number, f"its quotation marks do not pair up ({error})") from None


def records(lines: Iterator[Line], header: Header) -> Iterator[tuple[int, dict[str, object]]]:
    """Each record, with the number of its first line. Empty rows and more headers are skipped."""
    csv.field_size_limit(LONGEST_LINE)
    width = len(header.names)
    for line in lines:
        cells = _cells(line, lines, header)
        if not any(map(str.strip, cells)) or list(map(str.strip, cells)) == list(header.names):
            continue
        if any(map(str.strip, cells[width:])):
            cause = f"it has {len(cells)} cells and the header has {width}"
            raise BadLine(line.number, f"{cause}; quote a text that holds {header.separator!r}")
        yield line.number, dict(itertools.zip_longest(header.names, cells[:width], fillvalue=""))


def parquet_records(file: BinaryIO) -> Iterator[dict[str, object]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise Unavailable("Parquet needs pyarrow: pip install 'convertkit[parquet]'") from None
    try:
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(_PARQUET_BATCH):
            yield from batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise ValueError(f"it is not a Parquet file that can be read: {error}") from None
