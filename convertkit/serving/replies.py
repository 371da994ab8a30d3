"""Answers as bytes, in the format that the caller accepts."""

from __future__ import annotations

import csv
import functools
import io
import json
from collections.abc import Mapping, Sequence

from convertkit.runtime.format.documents import finite
from convertkit.serving.bodies import CSV, JSON, JSON_LINES, TEXT
from convertkit.serving.errors import Refusal

EVENTS = "text/event-stream"
_FORMATS = {
    **{kind: kind for kind in (JSON, *JSON_LINES, CSV, EVENTS)},
    **dict.fromkeys((TEXT, "*/*", "application/*", "text/*"), JSON),
}

_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def _weight(choice: str) -> tuple[float, bool]:
    """An Accept header's preference: by the `q` parameter, and then for a type with no wildcard."""
    weight = choice.partition(";q=")[2].partition(";")[0]
    try:
        return float(weight or 1), "*" not in choice
    except ValueError:
        return 0, False


@functools.lru_cache(64)
def negotiated(accept: str) -> str:
    """The media type of the reply."""
    choices = (accept or JSON).lower().replace(" ", "").split(",")
    for choice in sorted(choices, key=_weight, reverse=True):
        if kind := _FORMATS.get(choice.partition(";")[0]):
            return kind
    raise Refusal(406, f"Accept must allow one of: {JSON}, {JSON_LINES[0]}, {CSV}")


def _json(value: object) -> str:
    try:
        return _encode_json(value)
    except ValueError:
        return _encode_json(finite(value))


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # which is also JSON's escape of a surrogate


def as_json(value: object) -> bytes:
    """As `convertkit predict` prints it: a number that is not finite is null."""
    return _utf8(_json(value))


def _as_csv(answers: Sequence[object]) -> str:
    """A row for each answer, with no header, as SageMaker joins them. A structure is JSON."""
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    for answer in answers:
        values = answer.values() if isinstance(answer, Mapping) else [answer]
        writer.writerow(x if isinstance(x, str) else _json(x) for x in values)
    return table.getvalue()


def encoded(answers: Sequence[object], is_list: bool, kind: str) -> bytes:
    if kind == CSV:
        return _utf8(_as_csv(answers))
    if kind in JSON_LINES:
        return b"".join(as_json(answer) + b"\n" for answer in answers)
    # One call for each answer lets other threads run in between.
    joined = b", ".join(as_json(answer) for answer in answers)
    return b"[" + joined + b"]" if is_list else joined


def event(value: object, name: str | None = None) -> bytes:
    """A server-sent event."""
    heading = f"event: {name}\n".encode() if name else b""
    return heading + b"data: " + as_json(value) + b"\n\n"
