"""A bundle's compiled functions with its weights, on the first visible GPU."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tvm_ffi

from . import host
from .errors import Unavailable
from .library import Library
from .manifest import Manifest

_CPU, _CUDA, _POOLED = 1, 2, 2
_MAJOR, _MINOR = 75, 76  # attribute numbers of the compute capability
_DRIVER_VERSION = 13000
_RELAXED = 2
_MOST_GRAPHS, _MOST_SHAPES = 8, 1024

# TVM's memory pool is shared, and knows nothing of streams. So all models share one, and take
# turns.
_TURN = threading.RLock()


def local_gpu() -> int | None:
    """The compute capability, as in 90."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    major, minor = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, 0):
        return None
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, 0)
    return major.value * 10 + minor.value


def gpu_obstacle(target: dict[str, Any]) -> str | None:
    gpu, version = local_gpu(), ctypes.c_int()
    if gpu is None:
        return "this machine has no NVIDIA GPU with a driver"
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    if version.value < _DRIVER_VERSION:
        return f"it needs a driver for CUDA 13, and this one is for CUDA {version.value // 1000}"
    if gpu < target["ptx"] and not any(x <= gpu and x // 10 == gpu // 10 for x in target["gpus"]):
        oldest = min([target["ptx"], *target["gpus"]])
        return f"it needs a GPU of sm_{oldest} or later, and this one is sm_{gpu}"
    return None


@dataclass
class _Graph:
    """The launches of one call, to be replayed. It holds on to all the memory that they use."""

    handle: ctypes.c_void_p
    inputs: list[Any]
    outputs: list[Any]
    memory: list[Any]
    cudart: Any

    def __del__(self) -> None:
        self.cudart.cudaGraphExecDestroy(self.handle)


class CudaLibrary(Library):
    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        threads: int | None,
        replicas: int = 1,
        device: int = 0,
    ) -> None:
        with _TURN:
            super().__init__(folder, manifest, threads, replicas, device)
        self.lock = _TURN
        # A function that reads a size or a condition back from the device cannot be replayed.
        self._replayable = manifest["replayable"]
        self._graphs: dict[Any, _Graph | None] = {}
        self._seen: set[Any] = set()

    def _open_device(self, folder: Path, manifest: Manifest) -> tuple[int, ...]:
        if host.function("ffi.Module.create.cuda") is None:
            ctypes.CDLL(str((folder / "lib" / "libcudart.so.13").resolve()))
        host.load_runtime(
            folder, manifest["tvm"], "libtvm_runtime_cuda.so", "ffi.Module.create.cuda"
        )
        self._cudart, self._device = ctypes.CDLL("libcudart.so.13"), tvm_ffi.device("cuda", 0)
        return _CUDA, 0, _POOLED, _CPU, 0, _POOLED

    def _check(self, name: str, *args: Any) -> None:
        if code := getattr(self._cudart, name)(*args):
            raise Unavailable(f"{name} failed with CUDA error {code}")

    def _allocate(self, shape: Sequence[int], dtype: Any) -> Any:
        allocate = host.function("runtime.TVMTensorAllocWithScope")
        try:
            return allocate(
                tvm_ffi.Shape(list(shape)), tvm_ffi.dtype(str(dtype)), self._device, None
            )
        except RuntimeError as error:
            raise Unavailable(
                f"cannot allocate memory on the GPU: {str(error).splitlines()[-1]}"
            ) from None

    def _copy(self, source: Any, target: Any) -> Any:
        if 0 not in tuple(target.shape):
            with self.lock:
                host.function("runtime.TVMTensorCopyFromTo")(source, target)
                self.wait()
        return target

    def _upload(self, array: Any, target: Any) -> Any:
        if not isinstance(array, np.ndarray):
            self._check(
                "cudaDeviceSynchronize"
            )  # another framework's stream may still be writing it
        return self._copy(super().tensor(array) if isinstance(array, np.ndarray) else array, target)

    def _resident(self, array: np.ndarray) -> Any:
        return self._copy(tvm_ffi.from_dlpack(array), self._allocate(array.shape, array.dtype))

    def tensor(self, array: Any) -> Any:
        return self._upload(array, self._allocate(array.shape, array.dtype))

    def empty(self, shape: Sequence[int]) -> Any:
        return self._allocate(shape, "float32")

    def array(self, tensor: Any) -> np.ndarray:
        result = np.empty(tuple(tensor.shape), str(tensor.dtype))
        self._copy(tensor, tvm_ffi.from_dlpack(result))
        return result

    def wait(self) -> None:
        self._check("cudaStreamSynchronize", ctypes.c_void_p(tvm_ffi.get_raw_stream(self._device)))

    def _capture(self, tensors: list[Any]) -> _Graph | None:
        memory: list[Any] = []
        stream, graph, handle = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()

        def keep(_: Any, name: str, before: bool, result: Any, *__: Any) -> int:
            if name == "vm.builtin.alloc_storage" and not before:
                memory.append(result)
            return 0

        self._check("cudaStreamCreate", ctypes.byref(stream))
        with tvm_ffi.use_raw_stream(self._device, stream.value), self.observed(keep):
            self._check("cudaStreamBeginCapture", stream, _RELAXED)
            try:
                outputs = self.call("main", *tensors)
            finally:
                failed = self._cudart.cudaStreamEndCapture(stream, ctypes.byref(graph))
        self._cudart.cudaStreamDestroy(stream)
        if failed or self._cudart.cudaGraphInstantiate(
            ctypes.byref(handle), graph, ctypes.c_ulonglong(0)
        ):
            self._cudart.cudaGetLastError()
            return None
        self._cudart.cudaGraphDestroy(graph)
        return _Graph(handle, tensors, outputs, memory, self._cudart)

    def _results(self, arrays: Sequence[Any]) -> list[Any]:
        """Shapes that come a second time get a CUDA graph. Its outputs last until the next call."""
        shapes = tuple(tuple(x.shape) for x in arrays)
        if self._observing or not self._replayable:
            return self.call("main", *map(self.tensor, arrays))
        if shapes in self._seen and shapes not in self._graphs and len(self._graphs) < _MOST_GRAPHS:
            self._graphs[shapes] = self._capture(list(map(self.tensor, arrays)))
        if graph := self._graphs.get(shapes):
            for array, target in zip(arrays, graph.inputs, strict=True):
                self._upload(array, target)
            self._check(
                "cudaGraphLaunch",
                graph.handle,
                ctypes.c_void_p(tvm_ffi.get_raw_stream(self._device)),
            )
            return graph.outputs
        results = self.call("main", *map(self.tensor, arrays))
        if len(self._seen) < _MOST_SHAPES:
            self._seen.add(shapes)
        return results

    def run(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        with self.lock:
            return list(map(self.array, self._results(arrays)))

    def run_on_device(self, arrays: Sequence[Any]) -> list[Any]:
        with self.lock:
            return [self._copy(x, self._allocate(x.shape, x.dtype)) for x in self._results(arrays)]
