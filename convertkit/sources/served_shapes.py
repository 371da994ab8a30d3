"""The input shapes that an export was served with.

Multi Model Server's `signature.json` has {"inputs": [{"data_name", "data_shape"}]}, where 0 stands
for the batch. SageMaker's `model-shapes.json` has [{"name", "shape"}], with the batch of training.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pydantic
from pydantic import AliasChoices, Field

from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.graph.attributes import DTYPES
from convertkit.sources.export_files import prefix_of
from convertkit.sources.source import Role

_Size = Annotated[int, Field(ge=-1, strict=True)]


class _Entry(pydantic.BaseModel):
    name: str = Field(validation_alias=AliasChoices("data_name", "name"))
    shape: list[_Size | None] = Field(validation_alias=AliasChoices("data_shape", "shape"))
    dtype: str | None = Field(None, validation_alias=AliasChoices("data_type", "dtype"))


@dataclass(frozen=True)
class ServedInput:
    name: str
    shape: tuple[int, ...]  # 0 is a size that the file leaves open
    dtype: str | None
    batch_axis: int | None
    time_axis: int | None  # of token ids


@dataclass(frozen=True)
class ServedShapes:
    file: Path
    inputs: list[ServedInput]

    @property
    def text_lengths(self) -> set[int]:
        """How many tokens the inputs of ids have."""
        return {x.shape[x.time_axis] for x in self.inputs if x.time_axis is not None}


def _entries(path: Path) -> list[_Entry]:
    limits.check_file(path, limits.YAML_BYTES)
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not valid JSON: {error}") from None
    listed = document.get("inputs") if isinstance(document, dict) else document
    try:
        entries = pydantic.TypeAdapter(list[_Entry]).validate_python(listed)
    except pydantic.ValidationError:
        entries = []
    if not entries or len({x.name for x in entries}) < len(entries):
        raise BadInput("it does not list each input once, with a name and a shape of whole numbers")
    return entries


def _batch_axis(shape: tuple[int, ...], is_tokens: bool, batches: Collection[int]) -> int | None:
    """The first open axis, or else the first. `batches` are the sizes that a batch may have."""
    is_single = shape[:1] == (1,) and (is_tokens or shape.count(0) > 1)  # one text or one image
    if 0 in shape and not is_single:
        return shape.index(0)
    if is_tokens and shape[1] in batches and shape[0] not in batches:
        return 1
    return 0 if shape else None


def _served(entry: _Entry, role: Role | None, batches: Collection[int]) -> ServedInput:
    shape = tuple(max(size or 0, 0) for size in entry.shape)
    if problem := limits.shape_problem(shape):
        raise BadInput(f"for '{entry.name}', {problem}")
    if entry.dtype not in (None, *DTYPES):
        raise BadInput(f"'{entry.name}' has the unknown type '{entry.dtype}'")
    kind = role.kind if role and len(shape) == 2 else None
    batch_axis = _batch_axis(shape, kind in ("ids", "types"), batches)
    time_axis = int(batch_axis == 0) if kind == "ids" else None
    return ServedInput(entry.name, shape, entry.dtype, batch_axis, time_axis)


def find_shapes_file(symbol: Path) -> Path | None:
    names = (f"{prefix_of(symbol)}-shapes.json", "signature.json", "model-shapes.json")
    return next((x for x in map(symbol.with_name, names) if x.is_file()), None)


def read_served_shapes(
    path: Path, variables: Collection[str], roles: Mapping[str, Role]
) -> ServedShapes:
    """Raises `BadInput` if the file is of another kind, or of a graph with other `variables`."""
    entries = _entries(path)
    if foreign := [x.name for x in entries if x.name not in variables]:
        raise BadInput(f"it describes '{foreign[0]}', which is no input of the graph")
    batches = {1, *(x.shape[0] or 0 for x in entries if len(x.shape) == 1)}
    return ServedShapes(path, [_served(x, roles.get(x.name), batches) for x in entries])
