"""Checks a call's arguments against the manifest, and converts them where nothing is lost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .errors import BadInput, nearest
from .format.schema import ArraySpec, Input, Manifest

_CUDA = 2  # as DLPack numbers it
_MOST_REMEMBERED = 1024


class GpuInput(NamedTuple):
    """An input that is on a GPU. Its `producer` is asked for it once the stream is known."""

    producer: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    device: int


def describe(spec: ArraySpec) -> str:
    return f"{spec['dtype']}[{', '.join(map(str, spec['shape']))}]"


def _gpu_of(value: Any) -> int | None:
    """The number of the GPU that a value is on, if it is on one."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    kind, number = value.__dlpack_device__()
    return number if kind == _CUDA else None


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


def _gpu_input(spec: Input, dtype: np.dtype, value: Any, device: int) -> GpuInput:
    import tvm_ffi

    tensor = value if type(value) is tvm_ffi.Tensor else tvm_ffi.from_dlpack(value)
    if str(tensor.dtype) != spec["dtype"] or not tensor.is_contiguous():
        raise BadInput(
            f"on the GPU, the input '{spec['name']}' must be a contiguous {describe(spec)}"
        )
    return GpuInput(value, tuple(tensor.shape), dtype, device)


def _host_array(spec: Input, dtype: np.dtype, value: Any) -> np.ndarray:
    name = spec["name"]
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


def _check_shapes(manifest: Manifest, shapes: Sequence[tuple[int, ...]]) -> None:
    sizes: dict[str, tuple[int, str]] = {}
    for spec, shape in zip(manifest["inputs"], shapes, strict=True):
        name = spec["name"]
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


class InputChecker:
    """Checks the arguments of a model's calls. It remembers the shapes that have passed."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._specs = manifest, manifest["inputs"]
        self._names = [spec["name"] for spec in self._specs]
        self._dtypes = [np.dtype(spec["dtype"]) for spec in self._specs]
        self._takes_gpu = manifest["target"]["device"] != "cpu" and "generation" not in manifest
        self._passed: set[tuple[tuple[int, ...], ...]] = set()

    def checked(self, given: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """Each input in order, as an array of its dtype or as a `GpuInput`."""
        if not given and list(named) == self._names:
            given = list(named.values())
        elif named or len(given) != len(self._specs):
            given = _in_order(self._specs, given, named)
        arrays = list(map(self._converted, self._specs, self._dtypes, given))
        shapes = tuple([array.shape for array in arrays])
        if shapes not in self._passed:
            _check_shapes(self._manifest, shapes)
            if len(self._passed) >= _MOST_REMEMBERED:
                self._passed.clear()
            self._passed.add(shapes)
        return arrays

    def _converted(self, spec: Input, dtype: np.dtype, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == dtype:
            return value
        if (device := _gpu_of(value)) is None:
            return _host_array(spec, dtype, value)
        if not self._takes_gpu:
            raise BadInput("this bundle takes its inputs from the CPU, and one is on a GPU")
        return _gpu_input(spec, dtype, value, device)
