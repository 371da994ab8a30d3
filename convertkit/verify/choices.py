"""Outputs that are a choice among scores: an argmax, a top-k, a sort's order or a comparison.

A rounding error may change such a choice, but only between scores that nearly tie. So MXNet is
asked for the scores too. A comparison counts as a choice between its two sides. Detections
are sorted by their scores, so those that nearly tie may change places.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convertkit.graph.nodes import Entry, Graph, Node
from convertkit.ops.registry import BUILT_IN
from convertkit.runtime.verify.comparison import Expected, as_rows

_KEEPS_ORDER = re.compile(
    r"(?i)(_np[ix]?_|_)?(cast|amp_cast|reshape|expand_dims|squeeze|flatten|copy|identity|blockgrad)"
)
_RANKS = re.compile(r"(_np[ix]_)?(argmax|argmin|argsort|topk)")
_SORTS = re.compile(r"(_np[ix]_)?(argsort|topk)")  # MXNet leaves equal scores in any order
_SUPPRESSES = re.compile(r"_(contrib|npx)_box_(nms|non_maximum_suppression)")
_SLICES = re.compile(r"(_np[ix]_)?slice(_axis)?")
_JOINS = re.compile(r"(?i)(_npi_)?(concat|concatenate|stack)")
_COMPARES = re.compile(r"(_npi_|broadcast_|_)(greater|less|lesser)(_equal)?(_scalar)?")


@dataclass(frozen=True)
class Choice:
    node: Node

    @property
    def scores(self) -> tuple[Entry, ...]:
        return self.node.inputs

    def _table(self, operands: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
        """The scores, and the axis along which to choose."""
        attributes = BUILT_IN[self.node.op].attributes(self.node)
        if _COMPARES.fullmatch(self.node.op):
            other = operands[1] if len(operands) > 1 else attributes["scalar"]
            margin = (operands[0] - other).reshape(-1)
            return np.stack([np.zeros_like(margin), margin], axis=1), 1
        axis = attributes["axis"]
        return (
            (operands[0].reshape(-1), 0) if axis is None else (operands[0], axis % operands[0].ndim)
        )

    def expected(self, output: np.ndarray, operands: Sequence[np.ndarray]) -> Expected:
        if not output.size or any(x.dtype.kind != "f" or not x.size for x in operands):
            return Expected.of(output)
        scores, axis = self._table(operands)
        outer, inner = math.prod(scores.shape[:axis]), math.prod(scores.shape[axis + 1 :])

        def rows(array: np.ndarray) -> np.ndarray:
            return array.reshape(outer, -1, inner).swapaxes(1, 2).reshape(outer * inner, -1)

        positions = rows(np.arange(output.size))
        first_wins = not _SORTS.fullmatch(self.node.op)
        return Expected(output.shape, rows(output), positions, rows(scores), first_wins)


@dataclass(frozen=True)
class Detections:
    """Rows that non-maximum suppression sorted, or some of their columns."""

    suppression: Entry
    table: Entry  # the output before its columns were picked
    score_index: int

    @property
    def scores(self) -> tuple[Entry, ...]:
        return self.suppression, self.table

    def expected(self, output: np.ndarray, operands: Sequence[np.ndarray]) -> Expected:
        suppressed, table = operands
        for rows in (output, table):
            whole = rows.shape == (*output.shape[:-1], suppressed.shape[-1])
            if whole and output.ndim > 1 and output.dtype.kind == "f":
                scores = rows[..., self.score_index].copy()
                return Expected(output.shape, as_rows(output), sorted_by=scores)
        return Expected.of(output)


def _detections_behind(graph: Graph, head: Entry) -> Detections | None:
    entry, last = head, graph.nodes[head[0]]
    while any(x.fullmatch(graph.nodes[entry[0]].op) for x in (_KEEPS_ORDER, _SLICES, _JOINS)):
        entry = graph.nodes[entry[0]].inputs[0]
    node = graph.nodes[entry[0]]
    if not _SUPPRESSES.fullmatch(node.op):
        return None
    table = last.inputs[0] if _SLICES.fullmatch(last.op) else head
    return Detections(entry, table, BUILT_IN[node.op].attributes(node)["score_index"])


def choice_behind(graph: Graph, head: Entry) -> Choice | Detections | None:
    if detections := _detections_behind(graph, head):
        return detections
    number, output = head
    while _KEEPS_ORDER.fullmatch(graph.nodes[number].op):
        number, output = graph.nodes[number].inputs[0]
    node = graph.nodes[number]
    if node.op.endswith("topk"):
        gives = node.attrs.get("ret_typ", "indices")
        return Choice(node) if (gives, output) in (("indices", 0), ("both", 1)) else None
    return Choice(node) if _RANKS.fullmatch(node.op) or _COMPARES.fullmatch(node.op) else None


class Outputs:
    """What to ask MXNet for, and how its answers become the expected outputs."""

    def __init__(self, graph: Graph) -> None:
        self._choices = [(head, choice_behind(graph, head)) for head in graph.heads]
        scores = (x for _, choice in self._choices if choice for x in choice.scores)
        self.heads = list(dict.fromkeys([*graph.heads, *scores]))

    def expected(self, results: Sequence[np.ndarray]) -> list[Expected]:
        values = dict(zip(self.heads, results, strict=True))
        return [
            choice.expected(values[head], [values[x] for x in choice.scores])
            if choice
            else Expected.of(values[head])
            for head, choice in self._choices
        ]
