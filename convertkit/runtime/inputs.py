"""Checks a call's arguments against the manifest, and converts them where nothing is lost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import BadInput, nearest
from .format.schema import ArraySpec, Input, Manifest

_CUDA = 2


@dataclass(frozen=True)
class GpuInput:
    """An input that is on a GPU. Its `producer` is asked for it once the stream is known."""

    producer: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    device: int


def describe(spec: ArraySpec) -> str:
    return f"{spec['dtype']}[{', '.join(map(str, spec['shape']))}]"


def on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _CUDA


def _in_order(specs: list[Input], given: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    names = [spec["name"] for spec in specs]
    expected = "The inputs are: " + ", ".join(f"{spec['name']} {describe(spec)}" for spec in specs)
    if len(given) > len(names):
        raise BadInput(
            f"{len(given)} inputs were given, and the model takes {len(names)}. {expected}"
        )
    values = dict(zip(names, given, strict=False))
    for name, value in named.items():
        if name not in names:
            raise BadInput(f"unknown input '{name}'.{nearest(name, names)} {expected}")
        if name in values:
            raise BadInput(f"the input '{name}' was given twice")
        values[name] = value
    if missing := [name for name in names if name not in values]:
        raise BadInput(f"missing input: {', '.join(missing)}. {expected}")
    return [values[name] for name in names]


def _converted(spec: Input, value: Any) -> Any:
    name, dtype = spec["name"], np.dtype(spec["dtype"])
    if on_gpu(value):
        import tvm_ffi

        tensor = tvm_ffi.from_dlpack(value)
        if str(tensor.dtype) != dtype.name or not tensor.is_contiguous():
            raise BadInput(f"on the GPU, the input '{name}' must be a contiguous {describe(spec)}")
        return GpuInput(value, tuple(tensor.shape), dtype, value.__dlpack_device__()[1])
    try:
        foreign = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if foreign else np.asarray(value)
    except (ValueError, TypeError) as error:
        raise BadInput(f"the input '{name}' is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise BadInput(f"the input '{name}' must be {describe(spec)}, not {array.dtype}")
    if array.dtype == dtype:
        return array
    if array.size and array.dtype.kind == "f" and dtype.kind != "f":
        raise BadInput(f"the input '{name}' must be {describe(spec)}, not {array.dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
    if array.dtype.kind != "f" and not np.array_equal(result, array):
        raise BadInput(f"the input '{name}' has values that {dtype} cannot hold")
    return result


def checked(manifest: Manifest, given: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    specs = manifest["inputs"]
    arrays = list(map(_converted, specs, _in_order(specs, given, named)))
    sizes: dict[str, tuple[int, str]] = {}
    for spec, array in zip(specs, arrays, strict=True):
        name, shape = spec["name"], tuple(array.shape)
        fixed = [
            (size, wanted)
            for size, wanted in zip(shape, spec["shape"], strict=False)
            if isinstance(wanted, int)
        ]
        if len(shape) != len(spec["shape"]) or any(size != wanted for size, wanted in fixed):
            raise BadInput(
                f"the input '{name}' must be {describe(spec)}, and has the shape {shape}"
            )
        for size, dim in zip(shape, spec["shape"], strict=True):
            if isinstance(dim, str):
                (first, where), (lo, hi) = (
                    sizes.setdefault(dim, (size, name)),
                    manifest["dims"][dim],
                )
                if size != first:
                    raise BadInput(
                        f"{dim} is {first} in the input '{where}', and {size} in '{name}'"
                    )
                if not lo <= size <= hi:
                    raise BadInput(
                        f"{dim} is {size} in the input '{name}', outside its bounds {lo}..{hi}"
                    )
    return arrays
