"""Runs the converters over a graph. An audit and a conversion both go through here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from convertkit.errors import CheckFailed
from convertkit.graph import limits
from convertkit.graph.nodes import Graph, Node
from convertkit.importer.liveness import live_nodes, read_inputs
from convertkit.importer.problems import Problem, Unsupported, attribute_problem, attribute_problems
from convertkit.ir import build, dims
from convertkit.ir.dims import Dim
from convertkit.ir.program import Check, Conditions, Refusal, collecting, has_hole, ordered
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import Converter, converter_for


@dataclass
class _Walk:
    """One attempt to convert a graph and its subgraphs. It collects problems, and goes on."""

    conditions: Conditions
    problems: list[Problem] = field(default_factory=list)
    size_names: dict[Dim, Dim] = field(default_factory=dict)

    def run(self, graph: Graph, variables: Mapping[str, Tensor]) -> list[Tensor] | None:
        """The graph's outputs, or None if one failed. Readers of a failed node are skipped."""
        values: dict[int, list[Tensor]] = {}
        for number, node in live_nodes(graph).items():
            if node.is_variable:
                values[number] = [variables[node.name]]
                continue
            if any(source not in values for source, _ in read_inputs(node)):
                continue
            if (converter := converter_for(node)) is None or attribute_problem(node, converter):
                continue
            if (outputs := self._convert(graph, node, converter, values)) is not None:
                values[number] = outputs
        for number, output in graph.heads:
            if output >= len(values.get(number, ())):
                if number in values:
                    node = graph.nodes[number]
                    self.problems.append(Problem(node.name, node.op, f"it has no output {output}"))
                return None
        return [values[number][output] for number, output in graph.heads]

    def _convert(
        self, graph: Graph, node: Node, converter: Converter, values: dict[int, list[Tensor]]
    ) -> list[Tensor] | None:
        inputs: list[Tensor] = []
        self.conditions.where, self.conditions.node = str(node), id(node)
        try:
            for source, output in read_inputs(node):
                if output >= len(values[source]):
                    raise Refusal(
                        f"it reads output {output} of {graph.nodes[source]}, which has none"
                    )
                inputs.append(values[source][output])
            outputs = converter(node, inputs, _Context(self, node, graph.numpy_shapes))
            outputs = [build.with_short_sizes(tensor, self.size_names) for tensor in outputs]
            for tensor in outputs:
                for made in ordered([tensor], lambda x: [] if x.name else x.operands()):
                    made.name = made.name or node.name or node.op
                least = [max(dims.interval(size)[0], 0) for size in tensor.shape]
                if problem := limits.shape_problem(least):
                    raise Refusal(problem)
        except Exception as error:  # a plug-in's converter may raise anything
            cause = (
                ""
                if isinstance(error, Refusal)
                else f"the converter raised {type(error).__name__}: "
            )
            self.problems.append(
                Problem(node.name, node.op, f"{cause}{error}", tuple(map(repr, inputs)))
            )
            return None
        return outputs


@dataclass(frozen=True)
class _Context:
    owner: _Walk
    node: Node
    numpy_shapes: bool

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.node.subgraphs

    def run(self, subgraph: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        if subgraph >= len(self.node.subgraphs):
            raise Refusal(f"the export lacks its subgraph {subgraph}")
        graph = self.node.subgraphs[subgraph]
        names = list(dict.fromkeys(node.name for node in graph.variables()))
        if len(names) != len(inputs):
            raise Refusal(f"its subgraph {subgraph} takes {len(names)} inputs, not {len(inputs)}")
        outputs = self.owner.run(graph, dict(zip(names, inputs, strict=True)))
        self.owner.conditions.where = str(self.node)
        if outputs is None:
            raise Refusal(f"its subgraph {subgraph} cannot be converted")
        return outputs


def import_graph(graph: Graph, variables: Mapping[str, Tensor]) -> tuple[list[Tensor], list[Check]]:
    """The graph's outputs and the run-time checks. Raises `Unsupported` with every problem."""
    conditions = Conditions(filled=True)
    while conditions.filled:  # once a size that 1.x left open is known, start again with it
        conditions = Conditions(holes=conditions.holes)
        attempt = _Walk(conditions, attribute_problems(graph))
        with collecting(conditions):
            outputs = attempt.run(graph, variables)
    if attempt.problems or outputs is None:
        raise Unsupported(list(dict.fromkeys(attempt.problems)), graph)
    if conditions.holes and any(has_hole(tensor.symbols()) for tensor in ordered(outputs)):
        open_sizes = (str(size) for size in conditions.holes.values() if has_hole(dims.free(size)))
        raise CheckFailed(f"nothing in the graph decides the size of {', '.join(open_sizes)}")
    return outputs, [c for c in conditions.checks.values() if not has_hole(dims.free(c.slack))]
