"""Why a graph cannot be converted: each cause once, and what can be done about it."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convertkit.errors import CheckFailed, nearest
from convertkit.graph.nodes import Graph, Node
from convertkit.importer.labels import likely_labels
from convertkit.importer.liveness import downstream, live_nodes, live_operators
from convertkit.importer.predictions import keep_flags
from convertkit.importer.skeleton import skeleton
from convertkit.ir.program import Refusal
from convertkit.ops.registry import CONVERTERS, REFUSED, Converter, converter_for, operator_name

_NAMESPACE = re.compile(r"_(contrib|npi|npx|linalg|image|sparse)_|Custom:|")


@dataclass(frozen=True)
class Problem:
    node: str
    op: str
    message: str
    inputs: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"node '{self.node}' ({self.op}): {self.message}"]
        return "\n  input: ".join([*lines, *self.inputs])


@dataclass(frozen=True)
class Cause:
    """A problem that `count` nodes share."""

    example: Problem
    count: int

    def __str__(self) -> str:
        others = f"\n  {self.count} nodes have this problem." if self.count > 1 else ""
        return f"{self.example}{others}"


def causes(problems: Sequence[Problem]) -> list[Cause]:
    alike: defaultdict[tuple[str, str], list[Problem]] = defaultdict(list)
    for problem in problems:
        alike[problem.op, problem.message].append(problem)
    return [Cause(group[0], len(group)) for group in alike.values()]


class Unsupported(CheckFailed):
    def __init__(self, problems: Sequence[Problem], graph: Graph, hint: str = "") -> None:
        self.problems, self.advice = list(problems), list(_advice(graph, problems))
        if hint:
            self.advice.append(hint)
        super().__init__("\n".join([*map(str, causes(problems)), *self.advice]))


def _misspelt(name: str) -> str:
    """Suggests a similar name. Hundreds share a prefix, so only what follows it is compared."""
    match = _NAMESPACE.match(name)
    prefix = match.group() if match else ""
    known = [x.removeprefix(prefix) for x in CONVERTERS if x.startswith(prefix)]
    return nearest(name.removeprefix(prefix), known, likeness=0.85).replace("'", f"'{prefix}", 1)


def _why_no_converter(op: str, name: str) -> str:
    if name in REFUSED:
        return f"it is not converted, because {REFUSED[name].rstrip('.')}."
    if op == "Custom":
        return f"'{name}' is Python code of the model's own, and needs a plug-in.{_misspelt(name)}"
    return f"no converter for this operator.{_misspelt(name)}"


def attribute_problem(node: Node, converter: Converter) -> Problem | None:
    try:
        converter.attributes(node)
    except Refusal as refusal:
        return Problem(node.name, node.op, str(refusal))
    return None


def attribute_problems(graph: Graph) -> list[Problem]:
    """The problems that show without shapes: missing converters, and bad attributes."""
    problems = []
    why = functools.cache(_why_no_converter)  # looking for a misspelling is slow
    for node in live_operators(graph):
        if (converter := converter_for(node)) is None:
            problems.append(Problem(node.name, node.op, why(node.op, operator_name(node))))
        elif problem := attribute_problem(node, converter):
            problems.append(problem)
    return problems


def _with_their_graphs(graph: Graph) -> Iterator[tuple[Graph, Node]]:
    for node in live_nodes(graph).values():
        yield graph, node
        for subgraph in node.subgraphs:
            yield from _with_their_graphs(subgraph)


def _keep_advice(graph: Graph, problems: Sequence[Problem]) -> Iterator[str]:
    named, live = {(problem.node, problem.op) for problem in problems}, live_nodes(graph)
    failing = {
        number
        for number, node in live.items()
        if any(
            (x.name, x.op) in named
            for x in (node, *(y for g in node.subgraphs for y in g.all_nodes()))
        )
    }
    labels = likely_labels(graph)
    labelled = downstream(graph, {number for number, node in live.items() if node.name in labels})
    in_training = bool(failing) and failing <= labelled
    if failing and (flags := keep_flags(graph, labelled if in_training else failing, in_training)):
        where = "only training needs" if in_training else "some outputs do not need"
        yield f"  This lies in a branch that {where}. To convert without it, add: {flags}"


def _advice(graph: Graph, problems: Sequence[Problem]) -> Iterator[str]:
    """The remedies that apply: `--keep`, and a plug-in for each operator with no converter."""
    yield from _keep_advice(graph, problems)
    missing: dict[str, str] = {}
    for owner, node in _with_their_graphs(graph):
        name = operator_name(node)
        if not (node.is_variable or converter_for(node) or name in REFUSED or name in missing):
            missing[name] = skeleton(owner, node)
    for name, text in missing.items():
        yield f"  To convert '{name}', complete this file and pass it with --plugin:\n\n{text}\n"
