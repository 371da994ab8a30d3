"""The fields of a form, as `curl -F` and `curl -d` send them. Their values stay bytes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from convertkit.serving.errors import Refusal

_MOST_FIELDS = 16
_FORM = re.compile(rb"(data|body|text|pair)=|[\w.-]+=\S*\Z")


@dataclass
class Field:
    name: str = ""
    content: bytearray = field(default_factory=bytearray)
    content_type: str = ""
    file_name: str = ""


def _check_count(count: int) -> None:
    if count > _MOST_FIELDS:
        raise Refusal(400, f"the form has more than {_MOST_FIELDS} fields")


def is_urlencoded(content: bytes) -> bool:
    """Whether this is a form indeed: `curl -d` labels any text or JSON as one."""
    return _FORM.match(content) is not None


def urlencoded_fields(content: bytes) -> list[Field]:
    _check_count(content.count(b"&") + 1)
    fields = []
    for assignment in filter(None, content.split(b"&")):
        name, _, value = assignment.replace(b"+", b" ").partition(b"=")
        fields.append(Field(name.decode(errors="replace"), bytearray(unquote_to_bytes(value))))
    return fields


class _Parts:
    """Collects what the multipart parser reports."""

    def __init__(self) -> None:
        self.fields: list[Field] = []
        self.header, self.value = bytearray(), bytearray()
        self.is_complete = False

    def begin(self) -> None:
        self.fields.append(Field())
        _check_count(len(self.fields))

    def end_header(self) -> None:
        part, header, value = self.fields[-1], self.header.lower(), self.value.decode("latin-1")
        self.header, self.value = bytearray(), bytearray()
        if header == b"content-type":
            part.content_type = value
        elif header == b"content-disposition":
            options = parse_options_header(value)[1]
            part.name = options.get(b"name", b"").decode(errors="replace")
            part.file_name = options.get(b"filename", b"").decode(errors="replace")

    def end(self) -> None:
        self.is_complete = True


def multipart_fields(content: bytes, boundary: bytes) -> list[Field]:
    parts = _Parts()
    try:
        MultipartParser(
            boundary,
            {
                "on_part_begin": parts.begin,
                "on_header_field": lambda data, at, end: parts.header.extend(data[at:end]),
                "on_header_value": lambda data, at, end: parts.value.extend(data[at:end]),
                "on_header_end": parts.end_header,
                "on_part_data": lambda data, at, end: parts.fields[-1].content.extend(data[at:end]),
                "on_end": parts.end,
            },
        ).write(content)
    except FormParserError as error:
        raise Refusal(400, f"the body is not a multipart form: {error}") from None
    if not parts.is_complete:
        raise Refusal(400, "the multipart form lacks its closing boundary")
    return parts.fields
