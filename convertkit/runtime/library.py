"""A bundle's compiled functions with its weights, on the CPU."""

from __future__ import annotations

import hashlib
import json
import math
import mmap
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tvm_ffi

from . import host
from .errors import BadInput, Unavailable
from .manifest import LIBRARY, WEIGHTS, Manifest

ALIGNMENT = 64
STORED_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BOOL": "bool",
}
_CPU, _POOLED = 1, 2


def map_weights(path: Path, size: int, header_checksum: str) -> list[np.ndarray]:
    """The safetensors package would copy every array; mapping them shares the page cache."""
    if not path.is_file() or path.stat().st_size != size:
        raise BadInput(f"the bundle is damaged: {path} is missing, or does not have {size:,} bytes")
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    start = 8 + int.from_bytes(content[:8], "little")
    if hashlib.sha256(content[:start]).hexdigest() != header_checksum:
        raise BadInput(f"the bundle is damaged: the header of {path} does not match its checksum")
    return [
        np.frombuffer(
            content, STORED_DTYPES[x["dtype"]], x["shape"][0], start + x["data_offsets"][0]
        )
        for x in json.loads(content[8:start]).values()
    ]


class _Memory:
    """Shows a TVM tensor to NumPy. Through DLPack it would be read-only."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "typestr": np.dtype(str(tensor.dtype)).str,
            "data": (tensor.data_ptr(), False),
        }


def aligned(shape: Sequence[int], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT)


class Library:
    """Tensors are TVM's, and stay on the device between calls. Calls take turns."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        threads: int | None,
        replicas: int = 1,
        device: int = 0,
    ) -> None:
        if (replicas, device) != (1, 0):
            raise BadInput("replicas must be 1, and device 0")
        self.threads, self.lock = host.thread_count(threads), threading.RLock()
        host.load_runtime(folder, manifest["tvm"], "libtvm_runtime.so", "vm.builtin.alloc_storage")
        self.devices = self._open_device(folder, manifest)
        self._module = _open_module(folder / LIBRARY, manifest["checksums"][LIBRARY])
        self._machine, self._observing = self._new_machine(), False
        arrays = map_weights(
            folder / WEIGHTS, manifest["weights"]["bytes"], manifest["weights"]["header"]
        )
        self.weights = tvm_ffi.Array([self._resident(array) for array in arrays])

    def _open_device(self, folder: Path, manifest: Manifest) -> tuple[int, ...]:
        return _CPU, 0, _POOLED

    def _resident(self, array: np.ndarray) -> Any:
        return tvm_ffi.from_dlpack(array)

    def _new_machine(self) -> Any:
        machine = self._module["vm_load_executable"]()
        machine["vm_initialization"](*self.devices)
        return machine

    @contextmanager
    def observed(self, observer: Callable[..., int]) -> Iterator[None]:
        """Calls `observer(function, name, before, result, *arguments)` around each VM call."""
        with self.lock:
            plain, self._machine, self._observing = self._machine, self._new_machine(), True
            self._machine["set_instrument"](observer)
            try:
                yield
            finally:
                self._machine, self._observing = plain, False

    def tensor(self, array: np.ndarray) -> Any:
        copy = aligned(array.shape, array.dtype)
        copy[...] = array
        return tvm_ffi.from_dlpack(copy)

    def empty(self, shape: Sequence[int]) -> Any:
        return tvm_ffi.from_dlpack(aligned(shape, np.float32))

    def array(self, tensor: Any) -> np.ndarray:
        return np.asarray(_Memory(tensor))

    def wait(self) -> None:
        """Returns once the device has finished."""

    def call(self, name: str, *tensors: Any) -> list[Any]:
        with self.lock:
            host.use_threads(self.threads)
            try:
                return list(self._machine[name](*tensors, self.weights))
            except ValueError as error:
                raise BadInput(f"the inputs do not fit the model: {error}") from None
            except (MemoryError, RuntimeError) as error:
                cause = (
                    "out of memory"
                    if "bad_alloc" in str(error)
                    else str(error).strip().splitlines()[-1]
                )
                raise Unavailable(f"the model could not run: {cause}") from None

    def run(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        return [self.array(result) for result in self.run_on_device(arrays)]

    def run_on_device(self, arrays: Sequence[Any]) -> list[Any]:
        return self.call("main", *map(self.tensor, arrays))


def _open_module(path: Path, checksum: str) -> Any:
    """The dynamic loader knows a library by its path, and would give a replaced bundle's old code.

    Spelling the same path differently for each checksum makes it look at the file again.
    """
    detour = "".join("./" if int(digit, 16) % 2 else ".//" for digit in checksum[:48])
    return tvm_ffi.load_module(f"{path.resolve().parent}/{detour}{path.name}")
