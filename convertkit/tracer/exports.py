"""Helpers that the child's jobs share: errors, parameters and saving a symbol."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Mapping, Sequence


class Rejected(Exception):
    """Bad input, with a message that needs no traceback."""


def leaves(value: Any) -> list[Any]:
    """The arrays in nested lists, in order."""
    if isinstance(value, (list, tuple)):
        return [x for item in value for x in leaves(item)]
    return [value] if hasattr(value, "asnumpy") else []


def initialised(block: Any) -> dict[str, Any]:
    """A block's parameters by saved name, without deferred ones that were never initialised."""
    return {name: x for name, x in block._collect_params_with_prefix().items() if x._data}


def without_stack(error: BaseException) -> str:
    """An MXNet error's message without its C++ stack trace."""
    lines = [line.strip() for line in str(error).strip().splitlines()]
    return " ".join(
        line for line in lines if not line.startswith(("Traceback", "File ", "[bt]", "Stack trace"))
    )


def save_symbol(
    symbol_json: str, path: Path, inputs: Sequence[str], weights: Mapping[str, str]
) -> None:
    """Writes a symbol, with its weights and its inputs (data0, ... in Gluon) renamed."""
    graph = json.loads(symbol_json)
    given = ["data"] if len(inputs) == 1 else [f"data{n}" for n in range(len(inputs))]
    names: dict[str, Any] = {**weights, **dict(zip(given, inputs))}
    for node in graph["nodes"]:
        if node["op"] == "null":
            node["name"] = names.get(node["name"], node["name"])
    path.write_text(json.dumps(graph))
