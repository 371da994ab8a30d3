"""A bundle's compiled functions with its weights, on one GPU."""

from __future__ import annotations

import ctypes
import math
import os
import weakref
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tvm_ffi

from .. import host
from ..errors import BadInput, Unavailable
from ..format.schema import Manifest
from ..inputs import GpuInput
from ..library import CPU, CUDA, POOLED, Library, Work
from .device import gpu
from .frames import Frame, Outputs, upload
from .graphs import Graph, GraphCache

T = TypeVar("T")
Launches = Callable[[list[Any]], Outputs]  # queues kernels on a frame's inputs

_GRAPHS_SHARE = 4  # a model's graphs hold at most a quarter of the GPU's memory

_loaded: weakref.WeakSet[CudaLibrary] = weakref.WeakSet()


def _keep_inherited_models() -> None:
    """Leaks the parent's models in a forked child, where freeing GPU memory would abort TVM."""
    for library in _loaded:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))


os.register_at_fork(after_in_child=_keep_inherited_models)


class _MemoryKeeper:
    """Watches the VM, and hands what it allocates to the graph that is being captured."""

    graph: Graph | None = None

    def observe(self, _: Any, name: str, before: bool, result: Any, *arguments: Any) -> int:
        if not before and name == "vm.builtin.alloc_storage" and self.graph:
            _, shape, _, dtype, *_ = arguments
            self.graph.hold(result, math.prod(shape) * np.dtype(str(dtype)).itemsize)
        return 0


class CudaLibrary(Library):
    """The calls on one GPU run one at a time, each on its caller's thread, under the GPU's lock."""

    def __init__(self, folder: Path, manifest: Manifest, threads: int, device: int) -> None:
        self.device, self.threads = device, threads
        _loaded.add(self)
        super().__init__(folder, manifest)
        # A function that reads a size or a condition back from the device cannot be replayed.
        self._replayable = manifest["replayable"]
        self._keeper = _MemoryKeeper()
        self._machine = self.gpu.locked(self._new_machine)
        self._capturing = self.gpu.locked(self._new_machine, self._keeper.observe)
        self.graphs = GraphCache(self.gpu.locked(self.gpu.total_memory) // _GRAPHS_SHARE)

    def _open_device(self, folder: Path, manifest: Manifest) -> tuple[int, ...]:
        if host.function("ffi.Module.create.cuda") is None:
            ctypes.CDLL(str((folder / "lib" / "libcudart.so.13").resolve()))
        host.load_runtime(
            folder, manifest["tvm"], "libtvm_runtime_cuda.so", "ffi.Module.create.cuda"
        )
        self.gpu = gpu(self.device)
        return CUDA, self.device, POOLED, CPU, 0, POOLED

    def _with_room(self, action: Callable[..., T], *arguments: Any) -> T:
        """Runs `action` under the lock. If memory runs out, frees what is cached and retries."""
        try:
            return self.gpu.locked(action, *arguments)
        except Unavailable as error:
            if "out of memory" not in str(error):
                raise

        def retry() -> T:
            self.graphs.clear()
            self.gpu.release_idle()
            # That clears the pools of all devices, and selects each GPU that it frees memory on.
            host.function("vm.builtin.memory_manager.clear")()
            self.gpu.check("cudaSetDevice", self.device)
            return action(*arguments)

        return self.gpu.locked(retry)

    def _resident(self, array: np.ndarray) -> Any:
        """TVM allocates the weights, so that they are freed with the model and not kept idle."""
        allocate = host.function("runtime.TVMTensorAllocWithScope")
        shape, dtype = tvm_ffi.Shape(array.shape), tvm_ffi.dtype(str(array.dtype))
        try:
            tensor = self.gpu.locked(allocate, shape, dtype, self.gpu.device, None)
        except RuntimeError as error:
            raise Unavailable(
                f"cannot allocate memory on the GPU: {str(error).splitlines()[-1]}"
            ) from None
        self.gpu.locked(upload, self.gpu, tensor.data_ptr(), array)
        return tensor

    def tensor(self, array: np.ndarray) -> Any:
        tensor = self.empty(array.shape, array.dtype.name)
        self.gpu.locked(upload, self.gpu, tensor.data_ptr(), array)
        return tensor

    def empty(self, shape: Sequence[int], dtype: str = "float32") -> Any:
        return self._with_room(self.gpu.empty, shape, np.dtype(dtype))

    def array(self, tensor: Any) -> np.ndarray:
        return self.gpu.locked(Outputs(self.gpu, [tensor]).download)[0]

    def pooled(self, tensor: Any) -> Any:
        return self._with_room(Outputs(self.gpu, [tensor]).copies)[0]

    def wait(self) -> None:
        self.gpu.locked(self.gpu.wait)

    def reserved(self, action: Callable[[], T], size: Hashable) -> T:
        return self.gpu.locked(action)

    def call(self, name: str, *tensors: Any) -> list[Any]:
        machine = self._observed.machine
        return self.gpu.locked(
            self._call_on, self._machine if machine is None else machine, name, tensors
        )

    def _captured(self, launches: Launches, arrays: Sequence[Any]) -> Graph:
        graph = Graph(self.gpu, Frame(self.gpu, arrays))
        try:
            self._keeper.graph, self._observed.machine = graph, self._capturing
            graph.capture(launches)
        finally:
            self._keeper.graph = self._observed.machine = None
        return graph

    def _queue(
        self, launches: Launches, arrays: Sequence[Any], key: Hashable, recurs: bool
    ) -> tuple[Frame, Outputs]:
        """Queues the inputs' copy and the launches, as a graph where these have come up before.

        Keep the frame until the next wait. A graph's outputs are overwritten by its next replay.
        """
        for array in arrays:
            if type(array) is GpuInput and array.device != self.device:
                raise BadInput(
                    f"an input is on GPU {array.device}, and the model is on GPU {self.device}"
                )
        if self._replayable and self._observed.machine is None:
            key = key, *[x.shape for x in arrays]
            if graph := self.graphs.find(key, lambda: self._captured(launches, arrays), recurs):
                graph.frame.upload(arrays)
                graph.launch()
                return graph.frame, graph.outputs
        frame = Frame(self.gpu, arrays)
        frame.upload(arrays)
        return frame, launches(frame.inputs)

    def _to_host(
        self, launches: Launches, arrays: Sequence[Any], key: Hashable, recurs: bool
    ) -> list[np.ndarray]:
        _frame, outputs = self._queue(launches, arrays, key, recurs)
        return outputs.download()

    def _to_device(self, arrays: Sequence[Any]) -> list[Any]:
        _frame, outputs = self._queue(self._main, arrays, "main", recurs=False)
        results = outputs.copies()
        self.gpu.wait()  # the results may be read on any stream
        return results

    def _main(self, inputs: list[Any]) -> Outputs:
        return Outputs(self.gpu, self.call("main", *inputs))

    def run(self, arrays: Sequence[Any], recurs: bool = False) -> list[np.ndarray]:
        return self._with_room(self._to_host, self._main, arrays, "main", recurs)

    def run_on_device(self, arrays: Sequence[Any]) -> list[Any]:
        return self._with_room(self._to_device, arrays)

    def replay(
        self, work: Work, arrays: Sequence[np.ndarray], key: Hashable, recurs: bool
    ) -> list[np.ndarray]:
        def launches(inputs: list[Any]) -> Outputs:
            outputs = Outputs(self.gpu, work(*inputs))
            outputs.gather()
            return outputs

        return self._with_room(self._to_host, launches, arrays, key, recurs)
