"""What a graph itself says about its variables."""

from __future__ import annotations

import re

from convertkit.graph import attributes
from convertkit.graph.attributes import Ints
from convertkit.graph.nodes import Node


def is_parameter(node: Node) -> bool:
    """Whether a variable looks like a weight, going by what Gluon and MXNet attach to those."""
    marked = bool(node.attrs.keys() & {"__lr_mult__", "__init__"})
    return marked or bool(
        re.search(r"(weight|bias|gamma|beta|(moving|running)_(mean|var))$", node.name)
    )


def stored_shape(node: Node) -> tuple[int, ...]:
    """A variable's shape, in which an unknown size is 0 or -1. It is empty if none is stored."""
    try:
        return tuple(attributes.parse(node.attrs.get("__shape__", "()"), Ints))
    except ValueError:
        return ()


def allows_shape(node: Node, shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape can be the variable's value."""
    stored = stored_shape(node)
    return not stored or (
        len(stored) == len(shape)
        and not any(0 < a != b for a, b in zip(stored, shape, strict=True))
    )
