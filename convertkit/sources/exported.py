"""An export on disk: finding its files, and what can be inferred about its inputs."""

from __future__ import annotations

import glob
import re
from collections import defaultdict
from pathlib import Path

from convertkit.errors import BadInput
from convertkit.graph import attributes
from convertkit.graph.attributes import DTYPES, Ints
from convertkit.graph.params import Arrays, read_params
from convertkit.graph.specs import InputSpec, parse_input
from convertkit.graph.symbol import Graph, Node, read_graph
from convertkit.sources.source import Request, Role, Source, Traced

SPEC_HINT = "__convertkit_input__"  # `convertkit trace` leaves each input's description here

_PASSES_VALUES_ON = re.compile(
    r"(?i).*(cast|reshape|expand_dims|squeeze|transpose|swapaxis|copy|broadcast_(axis|like|add)|split|slice|blockgrad).*"
)
_MOST_TYPES = 4
_TAKES_LENGTHS = re.compile(r"(?i).*(sequence|softmax$|less|greater|rnn|subtract_scalar).*")


def only_one(files: list[Path], folder: Path, kind: str, flag: str) -> Path:
    if not files:
        raise BadInput(f"{folder} has no {kind} file")
    if len(files) > 1:
        listing = "".join(f"\n  {file}" for file in files)
        how = f"with {flag}" if flag else "as SOURCE"
        raise BadInput(f"several {kind} files fit; name one {how}:{listing}")
    return files[0]


def find_symbol(path: Path) -> Path | None:
    if path.suffix == ".params":
        path = path.with_name(re.sub(r"(-\d+)?\.params$", "", path.name))
    candidates = (path, Path(f"{path}-symbol.json"), Path(f"{path}symbol.json"))
    if found := next((candidate for candidate in candidates if candidate.is_file()), None):
        return found
    if path.is_dir():
        return only_one(sorted(path.glob("*symbol.json")), path, "-symbol.json", "")
    return path if path.suffix == ".json" else None


def belongs_to_export(path: Path) -> bool:
    """Whether these are a symbol's weights. A script may leave a checkpoint under the same name."""
    prefix = re.sub(r"(-\d+)?\.params$", "", str(path))
    symbols = [
        x for x in (Path(f"{prefix}-symbol.json"), Path(f"{prefix}symbol.json")) if x.is_file()
    ]
    if path.suffix != ".params" or not symbols:
        return False
    return (
        not read_params(path).keys().isdisjoint(x.name for x in read_graph(symbols[0]).variables())
    )


def _find_params(symbol: Path, request: Request) -> Path | None:
    if request.weights and not Path(request.weights).expanduser().is_dir():
        return Path(request.weights).expanduser()
    if request.source.endswith(".params"):
        return Path(request.source).expanduser()
    folder = Path(request.weights).expanduser() if request.weights else symbol.parent
    prefix = re.sub(r"-?(symbol)?\.json$", "", symbol.name)
    files = sorted(folder.glob(f"{glob.escape(prefix)}*.params"))
    files = [file for file in files if re.fullmatch(r"(-?\d+)?\.params", file.name[len(prefix) :])]
    return only_one(files, folder, ".params", "--weights") if files or request.weights else None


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
    # Beside a table of words, one of a few rows is of token types.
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


def is_parameter(node: Node) -> bool:
    """Whether a variable looks like a weight, going by what Gluon and MXNet attach to those."""
    marked = bool(node.attrs.keys() & {"__lr_mult__", "__init__"})
    return marked or bool(
        re.search(r"(weight|bias|gamma|beta|(moving|running)_(mean|var))$", node.name)
    )


def load(request: Request, symbol: Path) -> Source:
    read_graph(symbol)  # a broken graph is the more useful thing to hear of
    params = _find_params(symbol, request)
    weights = read_params(params) if params else {}
    about = {"weights": params.name if params else None}
    return Source(
        symbol.name,
        {"main": traced(symbol, weights)},
        weights,
        about,
        params_file=params,
        python=request.python,
    )
