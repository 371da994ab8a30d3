"""Attribute strings, read as the types that a converter's signature asks for."""

from __future__ import annotations

import math
import re
import types
from typing import Any, Literal, NewType, Union, get_args, get_origin

from convertkit.graph import limits

DType = NewType("DType", str)
Ints = tuple[int, ...]

# In the order of MXNet's type flags.
DTYPES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8"),
    *("int64", "bool", "int16", "uint16", "uint32", "uint64"),
)

_BOOLEANS = {"1": True, "true": True, "0": False, "false": False}
_TRAINING_HINT = re.compile(
    r"__.*__|(.*_)?(lr_mult|wd_mult|ctx_group|force_mirroring|mirror_stage)"
)


def is_hint(name: str) -> bool:
    """Whether MXNet attaches this attribute to any node, with no effect on its result."""
    return _TRAINING_HINT.fullmatch(name) is not None


def parse(text: str, kind: Any) -> Any:
    """An attribute's text as the type `kind`. Raises ValueError, saying what was expected."""
    try:
        if len(text) <= limits.ATTRIBUTE_CHARACTERS:
            return _parse(text.strip(), kind)
    except (ValueError, KeyError, OverflowError):
        pass
    raise ValueError(f"expected {describe(kind)}")


def _parse(text: str, kind: Any) -> Any:
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        (inner,) = (option for option in options if option is not types.NoneType)
        return None if text == "None" else _parse(text, inner)
    if origin is Literal:
        value = _parse(text, type(options[0]))
        return options[options.index(value)]
    if origin is tuple:
        return tuple(_parse(item, options[0]) for item in _items(text))
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if kind is int:
        return _integer(text)
    if kind is float:
        return float(_BOOLEANS[text.lower()] if text in ("True", "False") else text)
    if kind is DType:
        return DTYPES[DTYPES.index(text)]
    if kind is str:
        return text
    raise TypeError(f"{kind} cannot be the type of an attribute")


def _integer(text: str) -> int:
    text = text.removesuffix("L")  # Python 2 wrote longs this way
    value = int(text) if text.lstrip("+-").isdigit() else float(text)
    if not math.isfinite(value) or value != int(value) or abs(value) > 2**63:
        raise ValueError(text)
    return int(value)


def _items(text: str) -> list[str]:
    """The items of `(1, 2)`, `[[1], [2]]` or a bare `1`."""
    if text[:1] + text[-1:] not in ("()", "[]"):
        return [text]
    items, depth, start = [], 0, 1
    for at, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if (character == "," and depth == 1) or at == len(text) - 1:
            items.append(text[start:at].strip())
            start = at + 1
    return items if items[-1] else items[:-1]


def describe(kind: Any) -> str:
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return " or ".join(map(describe, options))
    if origin is Literal:
        return " or ".join(map(str, options))
    if origin is tuple:
        return f"a list, each item {describe(options[0])}"
    names = {bool: "true or false", int: "an integer", float: "a number", types.NoneType: "None"}
    return f"one of {', '.join(DTYPES)}" if kind is DType else names.get(kind, "text")
