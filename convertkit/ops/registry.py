"""Converters by operator name. A converter's signature is its schema.

Positional parameters are the node's inputs, and keyword-only ones its typed attributes.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar, get_type_hints

from convertkit.errors import BadInput, nearest
from convertkit.graph import attributes
from convertkit.graph.nodes import Graph, Node
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Attributes = dict[str, Any]


class Context(Protocol):
    """The node's place in its graph, for a converter that has a keyword parameter of this type."""

    @property
    def numpy_shapes(self) -> bool: ...

    @property
    def subgraphs(self) -> tuple[Graph, ...]: ...

    def run(self, subgraph: int, inputs: Sequence[Tensor]) -> list[Tensor]: ...


@dataclass(frozen=True)
class Converter:
    name: str
    function: Callable[..., Tensor | Sequence[Tensor]]
    ignore: tuple[str, ...]
    reads: int | None
    check: Callable[[Attributes], None] | None

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _keywords(self) -> dict[str, Any]:
        hints = get_type_hints(self.function)
        parameters = self.signature.parameters.values()
        return {p.name: hints.get(p.name, str) for p in parameters if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def schema(self) -> dict[str, Any]:
        return {name: kind for name, kind in self._keywords.items() if kind is not Context}

    def attributes(self, node: Node) -> Attributes:
        """The node's attributes with defaults filled in. Refuses with every problem that it has."""
        values = {name: self.signature.parameters[name].default for name in self.schema}
        problems = []
        for name, text in node.attrs.items():
            if text == "None" and values.get(name) == ():
                continue  # how Gluon exports a shape that was left out
            if name in self.schema:
                try:
                    values[name] = attributes.parse(text, self.schema[name])
                except ValueError as error:
                    problems.append(f"{name}='{text[:60]}' is not supported: {error}")
            elif name == "op_type" and node.op == "Custom":
                continue  # it chose this converter
            elif name not in self.ignore and not attributes.is_hint(name):
                problems.append(f"unknown attribute '{name}'.{nearest(name, self.schema)}")
        absent = [
            k for k, v in values.items() if v is inspect.Parameter.empty and k not in node.attrs
        ]
        if absent:
            problems.append(f"the export lacks the attributes {', '.join(absent)}")
        try:
            self.signature.bind(*node.inputs[: self.reads], **dict.fromkeys(self._keywords))
        except TypeError:
            problems.append(f"it cannot take {len(node.inputs)} inputs")
        if problems:
            raise Refusal("; ".join(problems))
        if self.check:
            self.check(values)
        return values

    def __call__(self, node: Node, inputs: Sequence[Tensor], context: Context) -> list[Tensor]:
        extra = dict.fromkeys(self._keywords.keys() - self.schema.keys(), context)
        result = self.function(*inputs, **self.attributes(node), **extra)
        return [result] if isinstance(result, Tensor) else list(result)


CONVERTERS: dict[str, Converter] = {}  # with those of plug-ins
BUILT_IN: dict[str, Converter] = {}  # filled once all of this package is imported
REFUSED: dict[str, str] = {}


def operator_name(node: Node) -> str:
    """The name that a converter registers for a node. A `Custom` one has its `op_type` in it."""
    is_typed = node.op == "Custom" and "op_type" in node.attrs
    return f"Custom:{node.attrs['op_type']}" if is_typed else node.op


def converter_for(node: Node) -> Converter | None:
    return CONVERTERS.get(operator_name(node)) or CONVERTERS.get(node.op)


def _is_free(name: str) -> bool:
    """Whether `name` has no converter, or only the built-in one, which a plug-in may replace."""
    return name not in CONVERTERS or CONVERTERS[name] is BUILT_IN.get(name)


def converter(
    *names: str,
    ignore: Sequence[str] = (),
    reads: int | None = None,
    check: Callable[[Attributes], None] | None = None,
) -> Callable[[F], F]:
    """Registers a function for an operator and its aliases.

    `ignore` lists attributes that cannot change the result of inference. `reads` is the number of
    leading inputs that matter, where the rest are labels. `check` refuses combinations of
    attributes, so that an audit finds them without shapes.
    """

    def register(function: F) -> F:
        entry = Converter(names[0], function, tuple(ignore), reads, check)
        if taken := [name for name in names if not _is_free(name)]:
            raise BadInput(f"the operator '{taken[0]}' already has a converter")
        CONVERTERS.update(dict.fromkeys(names, entry))
        return function

    return register


def refuse(names: str, reason: str) -> None:
    """Records that these operators, separated by spaces, have no converter by design.

    `reason` completes "it is not converted, because ...". A plug-in may still convert one.
    """
    REFUSED.update(dict.fromkeys(names.split(), reason))


def at_least(least: int, *names: str) -> Callable[[Attributes], None]:
    """A `check` that the named numbers, or all items of the named lists, reach `least`."""

    def check(values: Attributes) -> None:
        for name in names:
            items = values[name] if isinstance(values[name], tuple) else (values[name],)
            if any(item is not None and item < least for item in items):
                raise Refusal(f"{name}={values[name]} must be at least {least}")

    return check
