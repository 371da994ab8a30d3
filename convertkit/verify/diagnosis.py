"""Finds the node at which a conversion first departs from MXNet, or at which NaN first appears."""

from __future__ import annotations

import dataclasses
from typing import Protocol

import numpy as np

from convertkit.errors import CheckFailed, ConvertkitError
from convertkit.graph.nodes import Node
from convertkit.graph.params import Arrays
from convertkit.importer.liveness import live_nodes
from convertkit.runtime.model import Model
from convertkit.runtime.verify.checking import described
from convertkit.runtime.verify.comparison import Expected, compare
from convertkit.sources.source import Source, Traced
from convertkit.verify.oracle import Failure, Oracle


class InFp32(Protocol):
    def __call__(self, source: Source, skip_padding: bool) -> Model:
        """Converts a source in fp32 for this CPU, with the inputs of the bundle under test."""


def _operators(source: Source) -> dict[int, Node]:
    return {n: node for n, node in live_nodes(source.main.graph).items() if not node.is_variable}


def _every_value(oracle: Oracle, inputs: Arrays) -> list[np.ndarray]:
    (values,) = oracle.run([(number, 0) for number in _operators(oracle.source)], [inputs])
    if isinstance(values, Failure):
        raise CheckFailed(values.reason)
    return values


def first_nan(oracle: Oracle, inputs: Arrays) -> str:
    source = oracle.source
    try:
        values = _every_value(oracle, inputs)
    except ConvertkitError as error:
        return f"The first node that gives NaN could not be found: {error}"
    for node, value in zip(_operators(source).values(), values, strict=True):
        if np.isnan(value).any():
            read = (source.main.graph.nodes[number].name for number, _ in node.inputs)
            bad = [x for x in read if x in source.weights and np.isnan(source.weights[x]).any()]
            cause = f", whose weight '{bad[0]}' holds NaN" if bad else ""
            return f"The first to give NaN is {node}{cause}."
    return "The NaN comes straight from an input or a weight."


def first_departure(oracle: Oracle, in_fp32: InFp32, precision: str, inputs: Arrays) -> str:
    """Converts the graph again for this CPU in fp32, with every node as an output."""
    source = oracle.source
    nodes = _operators(source)
    graph = dataclasses.replace(source.main.graph, heads=tuple((number, 0) for number in nodes))
    probe = Source(source.name, "export", {"main": Traced(source.main.path, graph)}, source.weights)
    try:
        expected = _every_value(oracle, inputs)
        # Whole values are compared, so padded rows must be computed too.
        actual = in_fp32(probe, skip_padding=False)(*inputs.values())
    except ConvertkitError as error:
        return f"The first node that departs could not be found: {error}"
    for node, ours, theirs in zip(nodes.values(), actual, expected, strict=True):
        if not (result := compare(ours, Expected.of(theirs), "fp32"))["ok"]:
            return f"The first to depart from MXNet is {node}: {described(result)}."
    cause = "fusing them" if precision == "fp32" else f"{precision}; try a higher precision"
    return f"Taken one by one in fp32 every node matches, so the difference comes from {cause}."
