"""A request's bytes as a JSON document: a string, an object, or a list of those.

A Content-Type that names a format is believed. `curl -T`, `-F` and `-d` name none, so there the
body is JSON if it starts like JSON, and otherwise one text.
"""

from __future__ import annotations

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NoReturn

from python_multipart.multipart import parse_options_header

from convertkit.serving import forms, tables
from convertkit.serving.errors import Refusal
from convertkit.serving.limits import Limits
from convertkit.serving.questions import Keys

JSON, CSV, TSV, TEXT = "application/json", "text/csv", "text/tab-separated-values", "text/plain"
JSON_LINES = tuple(
    f"application/{name}" for name in ("jsonlines", "jsonl", "x-jsonlines", "x-ndjson", "ndjson")
)
URLENCODED, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_UNLABELLED = ("", "application/octet-stream", URLENCODED)
_BY_SUFFIX = {".json": JSON, ".jsonl": JSON_LINES[0], ".csv": CSV, ".tsv": TSV}

# Python also has codecs that are no character sets, and remembers each name that it is asked for.
_CHARSET = re.compile(
    r"utf-?8|utf-16([lb]e)?|(us-)?ascii|latin-?1|iso-8859-([1-9]|1[03-6])|(windows-|cp)125[0-8]"
    r"|shift_jis|euc-jp|euc-kr|gbk|gb2312|gb18030|big5|koi8-r"
)
_LIKE_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*(["{\[]|\]\s*\Z))')
_FILLED_LINE = re.compile(r"\S[^\r\n]*")


def _decoded(content: bytes, options: dict[bytes, bytes]) -> str:
    charset = options.get(b"charset", b"utf-8").decode("latin-1").lower()
    if content.startswith(codecs.BOM_UTF8):
        charset = "utf-8-sig"
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        charset = "utf-16"
    elif not _CHARSET.fullmatch(charset):
        raise Refusal(415, f"the charset '{charset}' is not supported; send UTF-8")
    try:
        text = content.decode(charset)
    except UnicodeDecodeError as error:
        cause = f"the body is not {error.encoding.upper()} text at byte {error.start:,}"
        raise Refusal(400, f"{cause}; send UTF-8, or name its charset in Content-Type") from None
    if "\0" in text:
        raise Refusal(400, "the body is not text: it has a zero byte")
    if not text.strip():
        raise Refusal(400, "the body is empty")
    return text


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


_decode_json = json.JSONDecoder(parse_constant=_refuse_constant).decode


def _parsed(text: str, what: str) -> object:
    try:
        return _decode_json(text)
    except ValueError as error:
        raise Refusal(400, f"{what} is not valid JSON: {error}") from None
    except RecursionError:
        raise Refusal(400, f"{what} is nested too deeply") from None


def json_document(content: bytes, content_type: str) -> object:
    """The body of a route that takes only JSON."""
    return _parsed(_decoded(content, parse_options_header(content_type)[1]), "the body")


def _json_lines(text: str) -> Iterator[object]:
    for number, line in enumerate(_FILLED_LINE.finditer(text), 1):
        yield _parsed(line[0], f"record {number}")


class BodyReader:
    def __init__(self, keys: Keys, limits: Limits, needs_pair: bool) -> None:
        self._keys, self._limits, self._needs_pair = keys, limits, needs_pair

    def document(self, content: bytes, content_type: str) -> object:
        label, options = parse_options_header(content_type)
        kind = label.decode("latin-1").lower()
        if kind == MULTIPART:
            return self._form(forms.multipart_fields(content, options.get(b"boundary", b"")), {})
        if kind == URLENCODED and forms.is_urlencoded(content):
            return self._form(forms.urlencoded_fields(content), options)
        return self._of_kind(kind, content, options)

    def _of_kind(self, kind: str, content: bytes, options: dict[bytes, bytes]) -> object:
        if kind == JSON or kind.endswith("+json"):
            return self._json(_decoded(content, options))
        if kind == TEXT:
            return _decoded(content, options)
        if kind in _UNLABELLED:
            return self._unlabelled(_decoded(content, options))
        if kind in JSON_LINES:
            return self._listed(_json_lines(_decoded(content, options)))
        if kind in (CSV, TSV):
            rows = tables.records(
                _decoded(content, options),
                "," if kind == CSV else "\t",
                self._keys,
                lacks_header=options.get(b"header", b"").lower() == b"absent",
                needs_pair=self._needs_pair,
            )
            return self._listed(rows)
        known = ", ".join((TEXT, JSON, JSON_LINES[0], CSV, MULTIPART))
        raise Refusal(415, f"the Content-Type '{kind}' is not supported; send one of: {known}")

    def _listed(self, records: Iterator[object]) -> list[object]:
        """Reads no further than shows that there are too many."""
        found = list(itertools.islice(records, self._limits.max_texts + 1))
        self._limits.check_count(len(found))
        if not found:
            raise Refusal(400, "the table has no rows")
        return found

    def _json(self, text: str) -> object:
        """One document, or else JSON Lines if the first line is a document of its own."""
        try:
            return _parsed(text, "the body")
        except Refusal as refusal:
            records = _json_lines(text)
            try:
                first = next(records)
            except Refusal:
                raise refusal from None
        return self._listed(itertools.chain([first], records))

    def _unlabelled(self, text: str) -> object:
        is_quoted = text.lstrip().startswith('"')
        if is_quoted or _LIKE_JSON.match(text):
            try:
                return self._json(text)
            except Refusal as refusal:
                if not is_quoted or refusal.status_code != 400:  # prose can open with a quotation
                    raise
        return text.rstrip("\r\n")  # the end of a file's last line is no part of its text

    def _form(self, fields: list[forms.Field], options: dict[bytes, bytes]) -> object:
        def options_of(field: forms.Field) -> dict[bytes, bytes]:
            return options | parse_options_header(field.content_type)[1]

        names = [field.name for field in fields]
        if names in (["data"], ["body"]):
            (field,) = fields
            kind = parse_options_header(field.content_type)[0].decode("latin-1").lower()
            if kind == TEXT or kind in _UNLABELLED:  # clients label any field so
                kind = _BY_SUFFIX.get(PurePath(field.file_name).suffix.lower(), "")
            return self._of_kind(kind, bytes(field.content), options_of(field))
        if len(self._keys.find(names, required=False)) != len(names) or not names:
            raise Refusal(
                400,
                "a form must have the one field `data`, or `text` and `pair`, and this has: "
                f"{', '.join(names) or 'none'}. To send it as a text, use Content-Type: {TEXT}.",
            )
        return {x.name: _decoded(bytes(x.content), options_of(x)).rstrip("\r\n") for x in fields}
