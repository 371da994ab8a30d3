"""The start of a plug-in for a node that has no converter."""

from __future__ import annotations

import json
import keyword
import re

from convertkit.graph import attributes
from convertkit.graph.attributes import Ints
from convertkit.graph.nodes import Graph, Node
from convertkit.ops.registry import operator_name

_TYPES = {
    "int": int,
    "float": float,
    "tuple[int, ...]": Ints,
    "tuple[float, ...]": tuple[float, ...],
}
_MOST_NAMED_INPUTS = 8


def _type_of(text: str) -> str:
    if text in ("True", "False"):
        return "bool"
    for name, kind in _TYPES.items():
        try:
            attributes.parse(text, kind)
        except ValueError:
            continue
        return "float" if name == "int" and re.search("[.eE]", text) else name
    return "str"


def _is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def skeleton(graph: Graph, node: Node) -> str:
    """The text of a plug-in for `node`, which `--plugin` loads as it is."""
    attrs = {key: text for key, text in node.attrs.items() if not attributes.is_hint(key)}
    if node.op == "Custom":
        attrs.pop("op_type", None)
    lines = [
        f"input{position}: Tensor,  # from {_quoted(graph.nodes[source].name)}"
        for position, (source, _) in enumerate(node.inputs)
    ]
    keywords = [
        f"{key}: {_type_of(text)},  # here {_quoted(text[:40])}"
        for key, text in attrs.items()
        if _is_identifier(key)
    ]
    if len(lines) > _MOST_NAMED_INPUTS:
        lines = ["*inputs: Tensor,"]
    elif keywords:
        lines.append("*,")
    others = [key for key in attrs if not _is_identifier(key)]
    ignored = f", ignore=[{', '.join(map(_quoted, others))}]" if others else ""
    parameters = "".join(f"\n    {line}" for line in lines + keywords)
    return f"""from convertkit.ir import build, expr
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops import converter


@converter({_quoted(operator_name(node))}{ignored})
def convert({parameters}
) -> Tensor:
    raise Refusal("its converter is still to be written")"""
