"""A bundle's compiled functions with its weights, on one GPU."""

from __future__ import annotations

import ctypes
import math
import os
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tvm_ffi

from .. import host
from ..errors import BadInput, Unavailable
from ..format.schema import Manifest
from ..inputs import GpuInput
from ..library import Library, Work
from . import driver
from .device import CUDA, ON_DEVICE, byte_count, gpu
from .graphs import Frame, Graph, GraphCache, download, upload

T = TypeVar("T")

_CPU, _POOLED = 1, 2
_GRAPHS_SHARE = 4  # a model's graphs hold at most a quarter of the GPU's memory

_loaded: weakref.WeakSet[CudaLibrary] = weakref.WeakSet()


def _keep_inherited_models() -> None:
    """Leaks the parent's models in a forked child, where freeing GPU memory would abort TVM."""
    for library in _loaded:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))


os.register_at_fork(after_in_child=_keep_inherited_models)


class _Holder:
    """Watches the VM, and hands what it allocates to the graph that is being captured."""

    graph: Graph | None = None

    def observe(self, _: Any, name: str, before: bool, result: Any, *arguments: Any) -> int:
        if not before and name == "vm.builtin.alloc_storage" and self.graph:
            _, shape, _, dtype, *_ = arguments
            self.graph.hold(result, math.prod(shape) * np.dtype(str(dtype)).itemsize)
        return 0


class CudaLibrary(Library):
    """A library on a GPU. The calls on one GPU run one at a time, each on its caller's thread."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        threads: int | None,
        replicas: int = 1,
        device: int = 0,
    ) -> None:
        if host.whole_number("replicas", replicas, 1) > 1:
            raise BadInput(
                f"replicas={replicas} is for CPU bundles: calls on a GPU take turns. "
                "Leave it out, and batch the inputs instead."
            )
        if reason := driver.gpu_obstacle(manifest["target"], device):
            raise Unavailable(f"{folder} cannot run here: {reason}")
        _loaded.add(self)
        super().__init__(folder, manifest, threads, replicas, device)
        # A function that reads a size or a condition back from the device cannot be replayed.
        self._replayable = manifest["replayable"]
        self._holder = _Holder()
        with self._turn():
            self._capturing = self._observed_machine(self._holder.observe)
            self.graphs = GraphCache(self.gpu.total_memory() // _GRAPHS_SHARE)

    def _open_device(self, folder: Path, manifest: Manifest) -> tuple[int, ...]:
        if host.function("ffi.Module.create.cuda") is None:
            ctypes.CDLL(str((folder / "lib" / "libcudart.so.13").resolve()))
        host.load_runtime(
            folder, manifest["tvm"], "libtvm_runtime_cuda.so", "ffi.Module.create.cuda"
        )
        self.gpu = gpu(self.device)
        return CUDA, self.device, _POOLED, _CPU, 0, _POOLED

    def _turn(self) -> AbstractContextManager[None]:
        if driver.is_inherited():  # before the lock, which one of the parent's threads may hold
            raise Unavailable(driver.FORKED)
        return self.gpu.turn()

    def _dispatch(self, work: Callable[[Any], T], size: Hashable) -> T:
        with self._turn():
            return work(self._machines[0])

    def _with_room(self, action: Callable[[], T]) -> T:
        """Runs `action` in a turn. If memory runs out, gives up what is cached and tries again."""
        with self._turn():
            try:
                return action()
            except Unavailable as error:
                if "out of memory" not in str(error):
                    raise
            self.graphs.clear()
            self.gpu.release_idle()
            # That clears the pools of all devices, and selects each GPU that it frees memory on.
            host.function("vm.builtin.memory_manager.clear")()
            self.gpu.check("cudaSetDevice", self.device)
            return action()

    def _resident(self, array: np.ndarray) -> Any:
        """TVM allocates the weights, so that they are freed with the model and not kept idle."""
        allocate = host.function("runtime.TVMTensorAllocWithScope")
        shape, dtype = tvm_ffi.Shape(array.shape), tvm_ffi.dtype(str(array.dtype))
        with self._turn():
            try:
                tensor = allocate(shape, dtype, self.gpu.device, None)
            except RuntimeError as error:
                raise Unavailable(
                    f"cannot allocate memory on the GPU: {str(error).splitlines()[-1]}"
                ) from None
            upload(self.gpu, tensor.data_ptr(), array)
        return tensor

    def tensor(self, array: np.ndarray) -> Any:
        with self._turn():
            tensor = self.empty(array.shape, str(array.dtype))
            upload(self.gpu, tensor.data_ptr(), array)
        return tensor

    def empty(self, shape: Sequence[int], dtype: str = "float32") -> Any:
        return self._with_room(lambda: self.gpu.empty(shape, dtype))

    def array(self, tensor: Any) -> np.ndarray:
        with self._turn():
            return download(self.gpu, [tensor])[0]

    def _copy(self, tensor: Any) -> Any:
        copy = self.gpu.empty(tensor.shape, tensor.dtype)
        self.gpu.copy(copy.data_ptr(), tensor.data_ptr(), byte_count(tensor), ON_DEVICE)
        return copy

    def settled(self, tensor: Any) -> Any:
        return self._with_room(lambda: self._copy(tensor))

    def wait(self) -> None:
        with self._turn():
            self.gpu.wait()

    def _captured(self, frame: Frame, launches: Callable[[Frame], None]) -> Graph:
        graph, state = Graph(self.gpu, frame), self._this_thread
        outer = state.machine
        try:
            self._holder.graph, state.machine = graph, self._capturing
            graph.capture(lambda: launches(frame))
        finally:
            self._holder.graph, state.machine = None, outer
        return graph

    def _queued(
        self,
        launches: Callable[[Frame], None],
        arrays: Sequence[Any],
        key: Hashable,
        at_once: bool = False,
    ) -> Frame:
        """Queues the inputs' copy and the launches, as a graph where these have come up before.

        A graph's frame is overwritten by its next replay.
        """
        for array in arrays:
            if isinstance(array, GpuInput) and array.device != self.device:
                raise BadInput(
                    f"an input is on GPU {array.device}, and the model is on GPU {self.device}"
                )
        graph = None
        if self._replayable and self._this_thread.observed is None:
            graph = self.graphs.find(
                (key, *(x.shape for x in arrays)),
                lambda: self._captured(Frame(self.gpu, arrays), launches),
                at_once,
            )
        frame = graph.frame if graph else Frame(self.gpu, arrays)
        frame.upload(arrays)
        if graph:
            graph.launch()
        else:
            launches(frame)
        return frame

    def _main(self, frame: Frame) -> None:
        frame.outputs = self.call("main", *frame.inputs)

    def run(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        return self._with_room(lambda: self._queued(self._main, arrays, "main").download())

    def run_on_device(self, arrays: Sequence[Any]) -> list[Any]:
        def action() -> list[Any]:
            outputs = self._queued(self._main, arrays, "main").outputs
            results = list(map(self._copy, outputs))
            self.gpu.wait()  # the results may be read on any stream
            return results

        return self._with_room(action)

    def replay(
        self, work: Work, arrays: Sequence[np.ndarray], key: Hashable, at_once: bool
    ) -> list[np.ndarray]:
        def launches(frame: Frame) -> None:
            frame.outputs = work(*frame.inputs)
            frame.gather()

        return self._with_room(lambda: self._queued(launches, arrays, key, at_once).download())
