"""Requests of the form {"inputs": {NAME: nested lists}}, which need no tokenizer."""

from __future__ import annotations

import math

import numpy as np

from convertkit.runtime.errors import BadInput
from convertkit.runtime.format.manifest import batch_names
from convertkit.runtime.format.schema import Input, Manifest, Size
from convertkit.runtime.inputs import InputChecker
from convertkit.serving.errors import Refusal
from convertkit.serving.limits import Limits

# A small body can ask for much: each id of a language model gives a logit for every token.
_MOST_IDS = 2**16
_MOST_OUTPUTS = 2**23
_TRIAL_SIZE = 32


def _check_numbers(name: str, value: object) -> None:
    """NumPy would make each item as wide as the longest string among them, whatever that takes."""
    items = [value]
    while (kinds := set(map(type, items))) == {list}:
        items = [item for inner in items if isinstance(inner, list) for item in inner]
    if not kinds <= {int, float, bool}:
        raise BadInput(f"the input '{name}' must be nested lists of numbers, of one depth")


def _check_values(spec: Input, array: np.ndarray, sizes: dict[Size, int]) -> None:
    """The compiled model clips an index as MXNet does, which would hide a caller's mistake."""
    name, role = spec["name"], spec.get("role")
    if not np.isfinite(array).all():
        raise BadInput(f"the input '{name}' has values that {array.dtype} cannot hold")
    if role == "ids" and array.size > _MOST_IDS:
        raise Refusal(413, f"the input '{name}' has more than {_MOST_IDS:,} ids; send it in parts")
    if role not in ("ids", "types", "positions", "length"):
        return
    if ((array < 0) | (array % 1 != 0)).any():
        raise BadInput(f"the input '{name}' must hold whole numbers from 0 up")
    bound = sizes.get(spec["bound"], spec["bound"])
    if isinstance(bound, int) and bound:
        most = bound if role == "length" else bound - 1
        if (array > most).any():
            raise BadInput(f"the input '{name}' must hold no number above {most:,}")


def checked(manifest: Manifest, inputs: object, limits: Limits) -> list[np.ndarray]:
    """The model's arguments in order."""
    if not isinstance(inputs, dict):
        names = ", ".join(spec["name"] for spec in manifest["inputs"])
        raise BadInput(
            f"'inputs' must be an object of nested lists: {names}. A text goes under 'text'."
        )
    for name, value in inputs.items():
        _check_numbers(name, value)
    arrays = InputChecker(manifest).checked((), inputs)
    sizes: dict[Size, int] = {}
    for spec, array in zip(manifest["inputs"], arrays, strict=True):
        sizes |= zip(spec["shape"], array.shape, strict=True)
    for name in batch_names(manifest):
        limits.check_count(sizes.get(name, 0), "rows")
    for spec, array in zip(manifest["inputs"], arrays, strict=True):
        _check_values(spec, array, sizes)
    shapes = (spec["shape"] for spec in manifest["outputs"])
    counts = (math.prod(n if isinstance(n, int) else sizes.get(n, 1) for n in x) for x in shapes)
    if sum(counts) > _MOST_OUTPUTS:
        raise Refusal(413, f"the outputs would have over {_MOST_OUTPUTS:,} numbers; send less")
    return arrays


def trial_inputs(manifest: Manifest) -> list[np.ndarray]:
    """Small inputs with which to warm a model."""
    batches = batch_names(manifest)
    sizes = {
        name: min(max(1 if name in batches else _TRIAL_SIZE, least), most)
        for name, (least, most) in manifest["dims"].items()
    }
    return [
        np.ones([sizes[n] if isinstance(n, str) else n for n in spec["shape"]], spec["dtype"])
        for spec in manifest["inputs"]
    ]
