"""A bundle's compiled functions with its weights, on the CPU."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tvm_ffi

from . import host
from .cpu.replicas import FORK_GATE, Replicas
from .cpu.threads import thread_count
from .errors import BadInput, Unavailable
from .format.manifest import LIBRARY, WEIGHTS
from .format.schema import Level, Manifest
from .format.weights import ALIGNMENT, map_weights
from .shared_object import SharedObject, open_shared_object

T = TypeVar("T")
Work = Callable[..., list[Any]]  # calls compiled functions on tensors, and gives tensors

_CPU, _POOLED = 1, 2
_MOST_REPLICAS = 1024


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


def aligned(shape: Sequence[int], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT)


def magnitude(count: int) -> int:
    """A count's power-of-two bucket. Calls in the same bucket take about equally long."""
    return count.bit_length()


class _Machine(dict[str, Any]):
    """The functions of one Relax virtual machine, which runs one call at a time."""

    def __init__(self, code: SharedObject, devices: tuple[int, ...]) -> None:
        with FORK_GATE:
            self._machine = code.module["vm_load_executable"]()
            self._code = code
            self["vm_initialization"](*devices)

    def __missing__(self, name: str) -> Any:
        function = self[name] = self._machine[name]
        function.release_gil = True  # whatever TVM_FFI_RELEASE_GIL_BY_DEFAULT says
        return function


class _ThreadState(threading.local):
    machine: _Machine | None = None  # while the thread runs an action of `on_replica`
    observed: _Machine | None = None  # while it is inside `observed`


class Library:
    """Calls a bundle's compiled functions on TVM tensors, which stay on the device between calls.

    Up to `replicas` calls run at once, each on `threads` threads. Further calls wait their turn.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        threads: int | None,
        replicas: int = 1,
        device: int = 0,
        level: Level | None = None,
    ) -> None:
        file = level["library"] if level else LIBRARY
        self.kernels = (level or manifest)["kernels"]
        self.replicas = host.whole_number("replicas", replicas, 1, _MOST_REPLICAS)
        self.device = host.whole_number("device", device, 0)
        self.threads = thread_count(threads, self.replicas)
        self._this_thread = _ThreadState()
        with FORK_GATE:
            host.load_runtime(
                folder, manifest["tvm"], "libtvm_runtime.so", "vm.builtin.alloc_storage"
            )
            self.devices = self._open_device(folder, manifest)
            on_gpu = manifest["target"]["device"] != "cpu"  # which may still be running the code
            path = loader_path(folder / file, manifest["checksums"][file])
            self._code = open_shared_object(path, for_good=on_gpu)
        self._machines = [_Machine(self._code, self.devices) for _ in range(self.replicas)]
        self._replicas = Replicas(self._machines, self.threads)
        arrays = map_weights(folder / WEIGHTS, manifest)
        if level:
            arrays = [arrays[number] for number in level["weights"]]
        self.weights = tvm_ffi.Array([self._resident(array) for array in arrays])

    def _open_device(self, folder: Path, manifest: Manifest) -> tuple[int, ...]:
        if self.device:
            raise BadInput(
                f"device={self.device} selects a GPU, and {folder} is built for the CPU. "
                "Leave it out, or convert the model with --target cuda."
            )
        return _CPU, 0, _POOLED

    def _resident(self, array: np.ndarray) -> Any:
        return tvm_ffi.from_dlpack(array)

    def _observed_machine(self, observer: Callable[..., int]) -> _Machine:
        machine = _Machine(self._code, self.devices)
        machine["set_instrument"](observer)
        return machine

    @contextmanager
    def observed(self, observer: Callable[..., int]) -> Iterator[None]:
        """Calls `observer(function, name, before, result, *arguments)` around each VM call.

        It sees the calls that this thread makes, but may itself be called on another thread.
        """
        machine, outer = self._observed_machine(observer), self._this_thread.observed
        try:
            self._this_thread.observed = machine
            yield
        finally:
            self._this_thread.observed = outer

    def tensor(self, array: np.ndarray) -> Any:
        copy = aligned(array.shape, array.dtype)
        copy[...] = array
        return tvm_ffi.from_dlpack(copy)

    def empty(self, shape: Sequence[int], dtype: str = "float32") -> Any:
        return tvm_ffi.from_dlpack(aligned(shape, dtype))

    def array(self, tensor: Any) -> np.ndarray:
        return np.asarray(_Memory(tensor))

    def settled(self, tensor: Any) -> Any:
        """A result that `replay` will read, at an address that equal requests get again."""
        return tensor

    def wait(self) -> None:
        """Returns once the device has finished."""

    def on_replica(self, action: Callable[[], T], size: Hashable) -> T:
        """Runs `action` once a replica is free. All the calls in it then share one hand-over.

        Actions of equal `size` should take about equally long.
        """
        state = self._this_thread
        if state.machine is not None:
            return action()
        observed = state.observed

        def work(machine: _Machine) -> T:
            try:
                state.machine = machine if observed is None else observed
                return action()
            finally:
                state.machine = None

        return self._dispatch(work, size)

    def _dispatch(self, work: Callable[[_Machine], T], size: Hashable) -> T:
        return self._replicas.run(work, size)

    def call(self, name: str, *tensors: Any) -> list[Any]:
        if self._this_thread.machine is not None:
            return self._call_here(name, tensors)
        size = name, *(magnitude(math.prod(x.shape)) for x in tensors)
        return self.on_replica(lambda: self._call_here(name, tensors), size)

    def _call_here(self, name: str, tensors: Sequence[Any]) -> list[Any]:
        machine = self._this_thread.machine
        assert machine is not None
        try:
            return list(machine[name](*tensors, self.weights))
        except ValueError as error:
            raise BadInput(f"the inputs do not fit the model: {error}") from None
        except (MemoryError, RuntimeError) as error:
            cause = (
                "out of memory"
                if "bad_alloc" in str(error)
                else str(error).strip().splitlines()[-1]
            )
            raise Unavailable(f"the model could not run: {cause}") from None

    def replay(
        self, work: Work, arrays: Sequence[np.ndarray], key: Hashable, at_once: bool
    ) -> list[np.ndarray]:
        """`work` on these arrays. A GPU may repeat the launches of an earlier call instead.

        With the arrays' shapes, `key` must therefore settle all that `work` does, down to the
        addresses of the other tensors that it uses. `at_once` says that the call will recur.
        """
        return [self.array(x) for x in work(*map(self.tensor, arrays))]

    def run(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        return [self.array(result) for result in self.run_on_device(arrays)]

    def run_on_device(self, arrays: Sequence[Any]) -> list[Any]:
        tensors = [self.tensor(x) for x in arrays]
        size = tuple([magnitude(x.size) for x in arrays])
        return self.on_replica(lambda: self._call_here("main", tensors), size)


def loader_path(path: Path, checksum: str) -> str:
    """Names the library, even if an older one was loaded from the same path.

    The dynamic loader caches libraries by path, so the path is spelt differently for each checksum.
    """
    detour = "".join("./" if int(digit, 16) % 2 else ".//" for digit in checksum[:48])
    return f"{path.resolve().parent}/{detour}{path.name}"
