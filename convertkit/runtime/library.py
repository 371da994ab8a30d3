"""A bundle's compiled functions with its weights. `cpu/` and `cuda/` each have a subclass."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tvm_ffi

from . import host
from .errors import BadInput, Unavailable
from .format.manifest import LIBRARY, SKIPPING, WEIGHTS
from .format.schema import Level, Manifest
from .format.weights import map_weights
from .shared_object import SharedObject, loader_path, open_shared_object

T = TypeVar("T")
Work = Callable[..., list[Any]]  # calls compiled functions on tensors, and gives tensors
# Called as `observer(function, name, before, result, *arguments)` around each call of the VM.
Observer = Callable[..., int]

CPU, CUDA = 1, 2  # DLPack's numbers for the kinds of device
POOLED = 2  # TVM's number for its allocator that reuses freed blocks


def magnitude(count: int) -> int:
    """A count's power-of-two bucket. Calls in the same bucket take about equally long."""
    return count.bit_length()


def bucket(size: int, least: int = 1, largest_step: int = 2**30) -> int:
    """The next power of two, or for large sizes the next multiple of `largest_step`.

    A size is padded to this, so that the shapes of calls recur and `replay` finds their graphs.
    """
    step = min(max(1 << max(size - 1, 0).bit_length(), least), largest_step)
    return max(-(-size // step), 1) * step


class VirtualMachine(dict[str, Any]):
    """The functions of one Relax virtual machine, which runs one call at a time."""

    def __init__(self, code: SharedObject, devices: tuple[int, ...]) -> None:
        with host.FORK_GATE:
            self._machine = code.module["vm_load_executable"]()
            self._code = code
            self["vm_initialization"](*devices)

    def __missing__(self, name: str) -> Any:
        function = self[name] = self._machine[name]
        function.release_gil = True  # whatever TVM_FFI_RELEASE_GIL_BY_DEFAULT says
        return function


class ThreadsMachine(threading.local):
    """A virtual machine, or none, for each thread."""

    machine: VirtualMachine | None = None


class Library(ABC):
    """Calls a bundle's compiled functions on tensors, which stay on the device between calls."""

    device: int  # the GPU's number, or 0
    threads: int  # of one call on the CPU

    def __init__(self, folder: Path, manifest: Manifest, level: Level | None = None) -> None:
        file = level["library"] if level else LIBRARY
        self.kernels = (level or manifest)["kernels"]
        self._observed = ThreadsMachine()  # set while a thread is inside `observed`
        with host.FORK_GATE:
            host.load_runtime(
                folder, manifest["tvm"], "libtvm_runtime.so", "vm.builtin.alloc_storage"
            )
            self._devices = self._open_device(folder, manifest)
            on_gpu = manifest["target"]["device"] != "cpu"  # which may still be running the code
            path = loader_path(folder / file, manifest["checksums"][file])
            self._code = open_shared_object(path, for_good=on_gpu)
        arrays = map_weights(folder / WEIGHTS, manifest)
        if level:
            arrays = [arrays[number] for number in level["weights"]]
        self.weights = tvm_ffi.Array([self._resident(array) for array in arrays])

    @abstractmethod
    def _open_device(self, folder: Path, manifest: Manifest) -> tuple[int, ...]:
        """Gives a virtual machine's devices: the kind, the number and the allocator of each."""

    @abstractmethod
    def _resident(self, array: np.ndarray) -> Any:
        """A weight as a tensor on the device."""

    @abstractmethod
    def tensor(self, array: np.ndarray) -> Any:
        """A copy of the array on the device."""

    @abstractmethod
    def empty(self, shape: Sequence[int], dtype: str = "float32") -> Any:
        """A new tensor on the device."""

    @abstractmethod
    def array(self, tensor: Any) -> np.ndarray:
        """The tensor's values on the host."""

    @abstractmethod
    def call(self, name: str, *tensors: Any) -> list[Any]:
        """Calls one of the compiled functions."""

    @abstractmethod
    def reserved(self, action: Callable[[], T], size: Hashable) -> T:
        """Runs `action` with a virtual machine reserved, so that its calls queue only once.

        Actions of equal `size` should take about equally long.
        """

    @abstractmethod
    def run_on_device(self, arrays: Sequence[Any]) -> list[Any]:
        """Calls `main` on checked inputs, and gives tensors."""

    def run(self, arrays: Sequence[Any], recurs: bool = False) -> list[np.ndarray]:
        """Calls `main` on checked inputs. `recurs` says that these shapes will come again."""
        return [self.array(result) for result in self.run_on_device(arrays)]

    def run_skipping(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """Like `run`, but the outputs' `skippable` positions are not computed, and hold zeros."""
        return [self.array(result) for result in self.call(SKIPPING, *map(self.tensor, arrays))]

    def replay(
        self, work: Work, arrays: Sequence[np.ndarray], key: Hashable, recurs: bool
    ) -> list[np.ndarray]:
        """`work` on these arrays. A GPU may repeat the launches of an earlier call instead.

        With the arrays' shapes, `key` must therefore settle all that `work` does, down to the
        addresses of the other tensors that it uses. `recurs` says that the call will come again.
        """
        return [self.array(x) for x in work(*map(self.tensor, arrays))]

    def pooled(self, tensor: Any) -> Any:
        """A result that `replay` will read, at an address that equal requests get again."""
        return tensor

    def wait(self) -> None:  # noqa: B027  (a CPU has finished when a call returns)
        """Returns once the device has finished."""

    @contextmanager
    def observed(self, observer: Observer) -> Iterator[None]:
        """Shows `observer` the calls that this thread makes. It may run on another thread."""
        machine, outer = self._new_machine(observer), self._observed.machine
        try:
            self._observed.machine = machine
            yield
        finally:
            self._observed.machine = outer

    def _new_machine(self, observer: Observer | None = None) -> VirtualMachine:
        machine = VirtualMachine(self._code, self._devices)
        if observer:
            machine["set_instrument"](observer)
        return machine

    def _call_on(self, machine: VirtualMachine, name: str, tensors: Sequence[Any]) -> list[Any]:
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
