"""Finds an export's symbol and its weights, under the names that MXNet and SageMaker give them."""

from __future__ import annotations

import re
from pathlib import Path

from convertkit.errors import BadInput
from convertkit.graph.params import read_params
from convertkit.graph.symbol import read_graph
from convertkit.sources.source import Request

_BARE_WEIGHTS = ("params", "params.best")  # of SageMaker's algorithms, and of training toolkits


def only_one(files: list[Path], folder: Path, kind: str, flag: str) -> Path:
    if not files:
        raise BadInput(f"{folder} has no {kind} file")
    if len(files) > 1:
        listing = "".join(f"\n  {file}" for file in files)
        how = f"with {flag}" if flag else "as SOURCE"
        raise BadInput(f"several {kind} files fit; name one {how}:{listing}")
    return files[0]


def prefix_of(symbol: Path) -> str:
    """What the names of an export's files start with."""
    return re.sub(r"-?(symbol)?\.json$", "", symbol.name)


def _is_weights(path: Path) -> bool:
    return path.suffix == ".params" or path.name in _BARE_WEIGHTS


def _symbols_beside(weights: Path) -> list[Path]:
    """The symbols whose names go with that of a file of weights."""
    if weights.name in _BARE_WEIGHTS:
        return sorted(weights.parent.glob("*symbol.json"))
    prefix = re.sub(r"(-\d+)?\.params$", "", weights.name)
    names = (f"{prefix}-symbol.json", f"{prefix}symbol.json", "symbol.json")
    return [x for x in map(weights.with_name, names) if x.is_file()][:1]


def find_symbol(path: Path) -> Path | None:
    if _is_weights(path) and (symbols := _symbols_beside(path)):
        return only_one(symbols, path.parent, "-symbol.json", "")
    candidates = (path, Path(f"{path}-symbol.json"), Path(f"{path}symbol.json"))
    if found := next((candidate for candidate in candidates if candidate.is_file()), None):
        return found
    if path.is_dir():
        return only_one(sorted(path.glob("*symbol.json")), path, "-symbol.json", "")
    return path if path.suffix == ".json" else None


def belongs_to_export(path: Path) -> bool:
    """Whether these are a symbol's weights. A script may leave a checkpoint under the same name."""
    if not (path.is_file() and _is_weights(path) and (symbols := _symbols_beside(path))):
        return False
    variables = (node.name for symbol in symbols for node in read_graph(symbol).variables())
    return not read_params(path).keys().isdisjoint(variables)


def find_weights(symbol: Path, request: Request) -> Path | None:
    """The file that the user named, or else the one whose name goes best with the symbol's."""
    named, source = Path(request.weights or "").expanduser(), Path(request.source).expanduser()
    if request.weights and not named.is_dir():
        return named
    if _is_weights(source) and not source.is_dir():
        return source
    folder, prefix = named if request.weights else symbol.parent, prefix_of(symbol)
    suffixed = sorted(folder.glob("*.params"))
    files = [x for x in suffixed if re.fullmatch(rf"{re.escape(prefix)}(-?\d+)?\.params", x.name)]
    files = files or [folder / name for name in _BARE_WEIGHTS if (folder / name).is_file()]
    if not (files or prefix):  # symbol.json says nothing of its weights' name
        files = suffixed
    return only_one(files, folder, ".params", "--weights") if files or request.weights else None
