"""What users type to describe inputs: `--input NAME=DIMS[:DTYPE]` and `--dim NAME=N|LO..HI`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from convertkit.errors import BadInput, unknown
from convertkit.graph import limits
from convertkit.graph.attributes import DTYPES

Bounds = dict[str, tuple[int, int]]

_DTYPE_ALIASES = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "float": "float32"}
_NUMBER = "[0-9]{1,18}"


@dataclass(frozen=True)
class InputSpec:
    name: str
    shape: tuple[int | str, ...]
    dtype: str | None = None

    def __str__(self) -> str:
        suffix = f":{self.dtype}" if self.dtype else ""
        return f"{self.name}={','.join(map(str, self.shape))}{suffix}"


def natural_order(name: str) -> list[str]:
    """A key that sorts data2 before data10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def parse_input(text: str) -> InputSpec:
    name, _, layout = text.rpartition("=")
    sizes, _, dtype = layout.partition(":")
    if not name.strip():
        raise BadInput(f"input '{text}' must look like NAME=DIMS[:DTYPE], as in x=batch,seq:int32")
    dtype = dtype.strip().lower()
    dtype = _DTYPE_ALIASES.get(dtype, dtype)
    if dtype and dtype not in DTYPES:
        raise unknown("dtype", dtype, DTYPES)
    sizes = sizes.strip("()[] \t").removesuffix(",")
    shape = tuple(_size(word.strip(), text) for word in sizes.split(",")) if sizes else ()
    if problem := limits.shape_problem([1 if isinstance(size, str) else size for size in shape]):
        raise BadInput(f"input '{text}': {problem}")
    return InputSpec(name.strip(), shape, dtype or None)


def _size(word: str, text: str) -> int | str:
    if re.fullmatch(_NUMBER, word):
        return int(word)
    if not word.isidentifier():
        raise BadInput(f"input '{text}': '{word}' is neither a size nor a name such as batch")
    return word


def parse_inputs(texts: Iterable[str]) -> list[InputSpec]:
    specs: dict[str, InputSpec] = {}
    for spec in map(parse_input, texts):
        if specs.setdefault(spec.name, spec) != spec:
            raise BadInput(f"input '{spec.name}' is described twice: {specs[spec.name]} and {spec}")
    return list(specs.values())


def parse_dims(texts: Iterable[str]) -> Bounds:
    bounds: Bounds = {}
    for text in texts:
        found = re.fullmatch(rf"(\w+)=({_NUMBER})(?:\.\.({_NUMBER}))?", "".join(text.split()))
        if not found:
            raise BadInput(f"dimension '{text}' must look like NAME=N or NAME=LO..HI")
        lo, hi = int(found[2]), int(found[3] or found[2])
        if not lo <= hi < 2**31:
            raise BadInput(f"dimension '{text}' needs LO <= HI < 2147483648")
        if bounds.setdefault(found[1], (lo, hi)) != (lo, hi):
            raise BadInput(f"dimension '{found[1]}' is given twice")
    return bounds
