"""One GPU: its lock, its memory, and copies to and from it.

All work runs on the GPU's legacy default stream. TVM's memory pool knows nothing of streams, and
is shared with every other bundle in the process, so a block that one call frees while its kernels
are still queued is safe to reuse only on the same stream. TVM also reads sizes and conditions back
on that stream.
"""

from __future__ import annotations

import ctypes
import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any, TypeVar

import numpy as np
import tvm_ffi

from ..errors import Unavailable
from ..library import CUDA
from . import driver

T = TypeVar("T")

TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3
MOST_PINNED = 2**26  # bytes in each direction. Pinned memory cannot be paged out.

_LEGACY_STREAM = 1  # as DLPack numbers it
_NON_BLOCKING, _NO_TIMING = 1, 2
_MOST_IDLE = 2**30  # bytes of freed blocks that are kept for reuse

_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def _described(capsule: object) -> _DLTensor:
    return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


class Block:
    """Device memory, which joins the `idle` blocks of its size when nothing refers to it."""

    def __init__(self, serial: int, address: int, idle: list[tuple[int, int]]) -> None:
        self._serial, self.address, self._idle = serial, address, idle

    def __del__(self) -> None:
        self._idle.append((self._serial, self.address))


class _Span:
    """Describes memory to NumPy, and keeps its owner alive."""

    def __init__(self, owner: object, address: int, shape: Sequence[int], dtype: np.dtype) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(shape),
            "typestr": dtype.str,
            "data": (address, False),
        }


class Pinned:
    """A staging buffer in page-locked host memory, which copies can use without waiting."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.bytes = address, size
        self.memory = np.asarray(_Span(None, address, [size], np.dtype(np.uint8)))


class Gpu:
    """What the models on one GPU share. Its methods must be called through `locked`."""

    def __init__(self, number: int) -> None:
        self.number, self.device = number, tvm_ffi.device("cuda", number)
        self.cudart, self.driver = ctypes.CDLL("libcudart.so.13"), ctypes.CDLL("libcuda.so.1")
        self.lock, self._selected = threading.RLock(), False
        self._current = (c_int * 1)()  # receives the number of the thread's current GPU
        self._stream: c_void_p | None = None  # where copies go; None is the legacy stream
        self._memcpy = self.cudart.cudaMemcpyAsync
        self._memcpy.argtypes = c_void_p, c_void_p, c_size_t, c_int, c_void_p
        self._idle: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._serials = itertools.count()
        self._pinned: dict[int, Pinned] = {}
        self._capture_stream, self._event = c_void_p(), c_void_p()

    def check(self, name: str, *args: Any) -> None:
        if code := getattr(self.cudart, name)(*args):
            raise self._failure(name, code)

    def _failure(self, name: str, code: int) -> Unavailable:
        self.cudart.cudaGetLastError()
        self.cudart.cudaGetErrorString.restype = ctypes.c_char_p
        reason = self.cudart.cudaGetErrorString(code).decode()
        return Unavailable(f"{name} failed with CUDA error {code}: {reason}")

    def locked(self, action: Callable[..., T], *arguments: Any) -> T:
        """Runs `action` under this GPU's lock, with the GPU and its legacy stream selected.

        Afterwards the thread has its own context and stream again.
        """
        if driver.is_inherited():  # before the lock, which one of the parent's threads may hold
            raise Unavailable(driver.FORKED)
        with self.lock:
            if self._selected:
                return action(*arguments)
            self.check("cudaGetDevice", self._current)
            context = None if self._current[0] == self.number else c_void_p()
            try:
                self._selected = True
                if context is not None:
                    # Selecting a GPU creates a context on it, which takes hundreds of megabytes. A
                    # thread with no context yet reports GPU 0, and must not be sent "back" there.
                    self.driver.cuCtxGetCurrent(byref(context))
                    self.check("cudaSetDevice", self.number)
                if theirs := tvm_ffi.get_raw_stream(self.device):
                    self._follow(c_void_p(theirs))
                    with tvm_ffi.use_raw_stream(self.device, 0):
                        return action(*arguments)
                return action(*arguments)
            finally:
                self._selected = False
                if context is not None:
                    self.driver.cuCtxSetCurrent(context)

    @contextmanager
    def on_stream(self, stream: c_void_p) -> Iterator[None]:
        """Sends TVM's launches and our copies to a stream, so that a capture records them."""
        try:
            self._stream = stream
            with tvm_ffi.use_raw_stream(self.device, stream.value):
                yield
        finally:
            self._stream = None

    def _follow(self, stream: c_void_p) -> None:
        """Orders our work after the caller's TVM stream, which TVM's `__dlpack__` does not do."""
        if not self._event:
            self.check("cudaEventCreateWithFlags", byref(self._event), _NO_TIMING)
        self.check("cudaEventRecord", self._event, stream)
        self.check("cudaStreamWaitEvent", None, self._event, 0)

    def capture_stream(self) -> c_void_p:
        """It is non-blocking, or no other thread could use the legacy stream during a capture."""
        if not self._capture_stream:
            self.check("cudaStreamCreateWithFlags", byref(self._capture_stream), _NON_BLOCKING)
        return self._capture_stream

    def total_memory(self) -> int:
        free, total = c_size_t(), c_size_t()
        self.check("cudaMemGetInfo", byref(free), byref(total))
        return total.value

    def wait(self) -> None:
        self.check("cudaStreamSynchronize", None)

    def copy(self, target: int, source: int, size: int, direction: int) -> None:
        """Queues a copy."""
        if size and (code := self._memcpy(target, source, size, direction, self._stream)):
            raise self._failure("cudaMemcpyAsync", code)

    def pinned(self, direction: int, size: int) -> Pinned:
        """The staging buffer for one direction, with at least `size` bytes."""
        if pinned := self._pinned.get(direction):
            if pinned.bytes >= size:
                return pinned
            self.wait()  # an interrupted call may have left a copy queued
            self.check("cudaFreeHost", c_void_p(self._pinned.pop(direction).address))
        address, size = c_void_p(), max(1 << (size - 1).bit_length(), 2**20)
        self.check("cudaMallocHost", byref(address), c_size_t(size))
        pinned = self._pinned[direction] = Pinned(address.value or 0, size)
        return pinned

    def allocate(self, size: int) -> Block:
        """Reuses blocks, since cudaMalloc is slow and cudaFree waits for the whole device.

        The oldest block is taken first, so that equal requests find the graphs of earlier ones.
        """
        step = max(1 << max(size.bit_length() - 3, 0), 512)  # four sizes to each power of two
        size = max(-(-size // step), 1) * step
        idle = self._idle[size]
        if idle:
            idle.remove(oldest := min(idle))
            return Block(*oldest, idle)
        if sum(n * len(blocks) for n, blocks in self._idle.items()) > _MOST_IDLE:
            self.release_idle()
        address = c_void_p()
        self.check("cudaMalloc", byref(address), c_size_t(size))
        return Block(next(self._serials), address.value or 0, idle)

    def release_idle(self) -> None:
        for blocks in self._idle.values():
            while blocks:
                self.check("cudaFree", c_void_p(blocks.pop()[1]))

    def view(self, block: Block, offset: int, shape: Sequence[int], dtype: np.dtype) -> Any:
        """A tensor in `block`, which it keeps alive. NumPy only writes the DLPack capsule."""
        capsule = np.asarray(_Span(block, block.address + offset, shape, dtype)).__dlpack__()
        tensor = _described(capsule)
        tensor.device_type, tensor.device_id = CUDA, self.number
        return tvm_ffi.from_dlpack(capsule)

    def empty(self, shape: Sequence[int], dtype: np.dtype) -> Any:
        size = math.prod(shape) * dtype.itemsize
        return self.view(self.allocate(size), 0, shape, dtype)

    def copy_from_producer(self, target: int, producer: Any, size: int) -> None:
        """Queues a copy of a DLPack tensor, whose producer makes our stream wait for its own."""
        if type(producer) is tvm_ffi.Tensor:  # `locked` has made our stream wait for TVM's
            self.copy(target, producer.data_ptr(), size, ON_DEVICE)
            return
        if getattr(producer, "requires_grad", False):
            producer = producer.detach()  # PyTorch exports no other
        capsule = producer.__dlpack__(stream=_LEGACY_STREAM)
        tensor = _described(capsule)
        self.copy(target, (tensor.data or 0) + tensor.byte_offset, size, ON_DEVICE)


_gpus: dict[int, Gpu] = {}


def gpu(number: int) -> Gpu:
    return _gpus.get(number) or _gpus.setdefault(number, Gpu(number))
