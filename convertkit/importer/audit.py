"""Which operators some graphs use, and whether each converts, as `audit-ops` reports it."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from convertkit.graph.nodes import Graph
from convertkit.importer.liveness import live_operators
from convertkit.importer.problems import Unsupported, causes


@functools.cache
def _known_to_relay() -> frozenset[str]:
    """The operators that TVM's last MXNet importer (0.19) had."""
    return frozenset(Path(__file__).with_name("known_to_relay.txt").read_text().split())


def _status(op: str, failing: Container[str]) -> str:
    if op in failing:
        return "unsupported"
    return "converted" if op in _known_to_relay() else "converted_here"


def operator_report(graphs: Iterable[Graph], refusal: Unsupported | None) -> dict[str, Any]:
    """Each operator's count and status, and the problems in `refusal`, which importing raised."""
    problems = refusal.problems if refusal else []
    counts = Counter(node.op for graph in graphs for node in live_operators(graph))
    failing = {problem.op for problem in problems}
    return {
        "operators": [
            {"name": op, "count": counts[op], "status": _status(op, failing)}
            for op in sorted(counts, key=str.lower)
        ],
        "problems": [dataclasses.asdict(problem) | {"text": str(problem)} for problem in problems],
        "causes": [
            {**dataclasses.asdict(cause.example), "count": cause.count, "text": str(cause)}
            for cause in causes(problems)
        ],
        "advice": refusal.advice if refusal else [],
    }
