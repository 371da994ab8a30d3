"""An export on disk: loading it, and what can be inferred about its inputs."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from convertkit.errors import BadInput
from convertkit.graph import attributes
from convertkit.graph.attributes import DTYPES, Ints
from convertkit.graph.params import Arrays, read_params
from convertkit.graph.specs import InputSpec, parse_input
from convertkit.graph.symbol import Graph, Node, read_graph
from convertkit.graph.variables import is_parameter
from convertkit.sources.attribute_names import under_graph_names
from convertkit.sources.export_files import find_weights
from convertkit.sources.served_shapes import ServedShapes, find_shapes_file, read_served_shapes
from convertkit.sources.source import InMxnet, Provenance, Request, Role, Source, Traced
from convertkit.sources.unpacked_cells import packed_cells

SPEC_HINT = "__convertkit_input__"  # `convertkit trace` leaves each input's description here

_PASSES_VALUES_ON = re.compile(
    r"(?i).*(cast|reshape|expand_dims|squeeze|transpose|swapaxis|copy|broadcast_(axis|like|add)|split|slice|blockgrad).*"
)
_MOST_TYPES = 4
_TAKES_LENGTHS = re.compile(r"(?i).*(sequence|softmax$|less|greater|rnn|subtract_scalar).*")


@dataclass(frozen=True)
class Export(Source):
    """A symbol and its weights, with what the files beside them say."""

    served: ServedShapes | None = None
    shapes_problem: str | None = None  # why a file of shapes beside the symbol is of no use
    labels_file: Path | None = None  # where the labels were found, unless the user gave them

    @property
    def folder(self) -> Path:
        return self.main.path.parent


def _stored_spec(node: Node, numpy_shapes: bool) -> InputSpec | None:
    if SPEC_HINT in node.attrs:
        stored = parse_input(f"x={node.attrs[SPEC_HINT]}")
        return InputSpec(node.name, stored.shape, stored.dtype)
    try:
        shape = attributes.parse(node.attrs.get("__shape__", "None"), Ints | None)
    except ValueError:
        return None
    if shape is None or not (shape or numpy_shapes):
        return None
    unknown = -1 if numpy_shapes else 0
    names = (
        "batch" if n == 0 else re.sub(r"\W", "_", f"size_{node.name}_{n}")
        for n in range(len(shape))
    )
    sizes = (name if size <= unknown else size for name, size in zip(names, shape, strict=True))
    return InputSpec(
        node.name, parse_input(f"x={','.join(map(str, sizes))}").shape, stored_dtype(node)
    )


def stored_dtype(node: Node) -> str | None:
    return dict(zip(map(str, range(len(DTYPES))), DTYPES, strict=True)).get(
        node.attrs.get("__dtype__", "")
    )


def _roles(graph: Graph, inputs: set[str]) -> dict[str, Role]:
    """Follows each input through casts and reshapes, to see whether it is ids or lengths."""
    origins: dict[int, set[str]] = defaultdict(set)
    roles: dict[str, Role] = {}
    for number, node in enumerate(graph.nodes):
        sources = [origins[source] for source, _ in node.inputs]
        if node.is_variable and node.name in inputs:
            origins[number] = {node.name}
        elif (
            node.op.lower().endswith("embedding")
            and sources
            and node.attrs.get("input_dim", "").isdigit()
        ):
            roles |= dict.fromkeys(sources[0], Role("ids", int(node.attrs["input_dim"])))
        elif _TAKES_LENGTHS.fullmatch(node.op) and sources:
            skipped = 0 if re.search("less|greater|scalar", node.op) else 1
            roles = dict.fromkeys(set().union(*sources[skipped:]), Role("length")) | roles
        elif _PASSES_VALUES_ON.fullmatch(node.op) and sources:
            origins[number] = sources[0]
    # Beside a larger table, one with only a few rows embeds token types.
    most = max((int(role.bound) for role in roles.values()), default=0)
    return {
        name: Role("types", role.bound)
        if 0 < int(role.bound) <= min(_MOST_TYPES, most - 1)
        else role
        for name, role in roles.items()
    }


def traced(symbol: Path, weights: Arrays) -> Traced:
    graph = read_graph(symbol)
    inputs = {node.name: node for node in graph.variables() if not is_stored(node, weights)}
    specs = (
        _stored_spec(node, graph.numpy_shapes) for node in inputs.values() if not is_parameter(node)
    )
    # --input can make an input of any variable, so those that have an array get a role too.
    roles = _roles(graph, {node.name for node in graph.variables()})
    return Traced(symbol, graph, [spec for spec in specs if spec], roles)


def is_stored(node: Node, weights: Arrays) -> bool:
    """Whether a variable takes its value from the weights.

    A script that saves an executor's `arg_dict` saves its last batch too. So a variable that is
    marked as an input, or has MXNet's default name for one, stays an input.
    """
    is_input = SPEC_HINT in node.attrs or (
        re.fullmatch(r"data\d*", node.name) is not None and not is_parameter(node)
    )
    return node.name in weights and not is_input


def _with_served_shapes(export: Export) -> Export:
    """Reads the file of shapes beside the symbol.

    A file that does not fit is no error yet, since --input may describe every input.
    """
    if not (file := find_shapes_file(export.main.path)):
        return export
    variables = {x.name for x in export.main.graph.variables() if not is_parameter(x)}
    try:
        return replace(export, served=read_served_shapes(file, variables, export.main.roles))
    except BadInput as error:
        problem = f"{file.name} is not used: {error}."
        return replace(export, shapes_problem=problem).with_notes(problem)


def load(request: Request, symbol: Path) -> Export:
    graph = read_graph(symbol)  # a broken graph is the more useful thing to hear of
    params = find_weights(symbol, request)
    saved = read_params(params) if params else {}
    try:
        packed = packed_cells(graph, saved)
    except BadInput as error:
        raise BadInput(f"{params}: {error}") from None
    renamed = under_graph_names(graph, saved)
    weights = renamed or saved | packed
    export = Export(
        symbol.name,
        "export",
        {"main": traced(symbol, weights)},
        weights,
        provenance=Provenance(params.name if params else None),
        in_mxnet=InMxnet(request.python, params_file=None if renamed or packed else params),
        ledger=request.ledger,
    )
    if renamed:
        export = export.with_notes(
            "The weights have the names of save_parameters. By their shapes, they fit the graph "
            "in only one way."
        )
    return _with_served_shapes(export)
