"""A bundle's compiled functions with its weights, on the CPU."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tvm_ffi

from ..format.schema import Level, Manifest
from ..format.weights import ALIGNMENT
from ..library import CPU, POOLED, Library, ThreadsMachine, VirtualMachine, magnitude
from .replicas import Replicas

T = TypeVar("T")


class _Memory:
    """Exposes a TVM tensor's memory to NumPy as writable, which DLPack would not."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "typestr": np.dtype(str(tensor.dtype)).str,
            "data": (tensor.data_ptr(), False),
        }


def _aligned(shape: Sequence[int], dtype: Any, raw: np.ndarray | None = None) -> np.ndarray:
    """An array in the bytes `raw` if they are enough, or else in new ones. They are its `base`."""
    size = math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT
    if raw is None or len(raw) < size:
        raw = np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT)


class CpuLibrary(Library):
    """Up to `replicas` calls run at once, each on `threads` threads. Further calls are queued."""

    def __init__(
        self, folder: Path, manifest: Manifest, threads: int, replicas: int, level: Level | None
    ) -> None:
        self.device, self.threads = 0, threads
        super().__init__(folder, manifest, level)
        self._reserved = ThreadsMachine()  # set while a thread runs an action of `reserved`
        self._lent: dict[object, tuple[weakref.ref[np.ndarray], Any]] = {}  # by `empty`, with bases
        self._replicas = Replicas([self._new_machine() for _ in range(replicas)], threads)

    def _open_device(self, folder: Path, manifest: Manifest) -> tuple[int, ...]:
        return CPU, 0, POOLED

    def _resident(self, array: np.ndarray) -> Any:
        return tvm_ffi.from_dlpack(array)

    def tensor(self, array: np.ndarray) -> Any:
        copy = _aligned(array.shape, array.dtype)
        copy[...] = array
        return tvm_ffi.from_dlpack(copy)

    def empty(self, shape: Sequence[int], dtype: str = "float32") -> Any:
        """Reuses a freed tensor's memory, as the virtual machine does for activations.

        Linux would otherwise clear new pages for a decoder's cache in every call.
        """
        freed = (key for key, (array, _) in self._lent.copy().items() if array() is None)
        # Another thread may have taken one since the copy.
        claimed = filter(None, (self._lent.pop(key, None) for key in freed))
        array = _aligned(shape, dtype, next((raw for _, raw in claimed), None))
        self._lent[object()] = weakref.ref(array), array.base
        return tvm_ffi.from_dlpack(array)

    def array(self, tensor: Any) -> np.ndarray:
        return np.asarray(_Memory(tensor))

    def reserved(self, action: Callable[[], T], size: Hashable) -> T:
        reserved, observed = self._reserved, self._observed.machine
        if reserved.machine is not None:
            return action()

        def work(machine: VirtualMachine) -> T:
            try:
                reserved.machine = machine if observed is None else observed
                return action()
            finally:
                reserved.machine = None

        return self._replicas.run(work, size)

    def call(self, name: str, *tensors: Any) -> list[Any]:
        if (machine := self._reserved.machine) is not None:
            return self._call_on(machine, name, tensors)
        size = name, *(magnitude(math.prod(x.shape)) for x in tensors)
        return self.reserved(lambda: self.call(name, *tensors), size)

    def run_on_device(self, arrays: Sequence[Any]) -> list[Any]:
        tensors = [self.tensor(x) for x in arrays]
        size = tuple([magnitude(x.size) for x in arrays])
        return self.reserved(lambda: self.call("main", *tensors), size)
