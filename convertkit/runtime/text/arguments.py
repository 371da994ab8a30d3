"""The forms in which a caller may give texts.

Much can be iterated that is no list of texts: a dict gives its keys, a table its columns' names,
bytes give numbers, and a set has no order. None of these may be answered as if it were one.
"""

from __future__ import annotations

from collections.abc import KeysView, Mapping, Set
from typing import Any

from ..errors import BadInput

_PAIR_SPELLINGS = ("text_pair", "sentence2", "context")


def is_one_text(value: object) -> bool:
    return isinstance(value, str | Mapping)


def listed(values: Any, what: str) -> list[Any]:
    """The items of an ordered collection, such as a list, a generator or a table's column."""
    kind = type(values).__name__
    if isinstance(values, bytes | bytearray | memoryview):
        raise BadInput(f"{what} must be strings, not {kind}. Decode them first.")
    if isinstance(values, Set) and not isinstance(values, KeysView):
        raise BadInput(f"{what} must be in a list: a {kind} has no order for the answers to follow")
    if hasattr(values, "columns") or hasattr(values, "column_names"):
        raise BadInput(
            f'{what} must be a list, not a {kind}. Pass one column, as in table["text"].'
        )
    # A column's index is its rows' numbers. A row's is the names of its fields.
    if hasattr(values, "keys") and any(key == "text" for key in values.keys()):  # noqa: SIM118
        raise BadInput(f"{what} must be a list, not one row of a table. Pass dict(row).")
    try:
        items = iter(values)
    except TypeError:
        raise BadInput(f"{what} must be a string, or a list of strings, not {kind}") from None
    return list(items)


def text_and_pair(item: Any) -> tuple[Any, Any]:
    """Opens a dict with "text" and perhaps "pair". Like a line of JSON, it may hold other keys."""
    if not isinstance(item, Mapping):
        return item, None
    if "text" not in item:
        keys = ", ".join(map(repr, list(item)[:8])) or "none"
        raise BadInput(f'a dict must hold its text under "text", and its keys are: {keys}')
    if not isinstance(item["text"], str):
        raise BadInput(
            f'a dict is one text, so its "text" must be a string, not {type(item["text"]).__name__}'
        )
    if "pair" not in item and (other := next((x for x in _PAIR_SPELLINGS if x in item), None)):
        raise BadInput(f'a dict must hold its second text under "pair", not "{other}"')
    return item["text"], item.get("pair")


def paired(texts: Any, pairs: Any) -> list[tuple[Any, Any]]:
    """Each text with its pair, or with None."""
    items = [texts] if is_one_text(texts) else listed(texts, "texts")
    opened = [text_and_pair(item) for item in items]
    if pairs is None:
        return opened
    if isinstance(pairs, Mapping):
        raise BadInput("pairs must be a string, or a list of strings, not a dict")
    if any(pair is not None for _, pair in opened):
        raise BadInput('give pairs either under "pair" or as an argument, not both')
    pairs = [pairs] if isinstance(pairs, str) else listed(pairs, "pairs")
    if len(pairs) != len(items):
        raise BadInput(f"{len(items)} texts need {len(items)} pairs, not {len(pairs)}")
    return [(text, pair) for (text, _), pair in zip(opened, pairs, strict=True)]
