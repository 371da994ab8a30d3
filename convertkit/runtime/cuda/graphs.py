"""The device memory of one call, its launches as a CUDA graph, and the cache of such graphs."""

from __future__ import annotations

import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Sequence
from ctypes import byref, c_ulonglong, c_void_p
from typing import Any

import numpy as np
import tvm_ffi

from ..errors import Unavailable
from .device import MOST_PINNED, ON_DEVICE, TO_DEVICE, TO_HOST, Block, Gpu, byte_count

MOST_GRAPHS = 32
# A capture costs several calls' time. So that many shapes in turn do not keep evicting one
# another, a shape must come up more often to enter a full cache.
_CALLS_TO_ENTER, _CALLS_TO_EVICT = 2, 8
_MOST_COUNTED = 1024
_ALIGNMENT = 256  # as cudaMalloc's
_RELAXED = 2  # the capture mode in which TVM's pool may call cudaMalloc


def _offsets(sizes: Sequence[int]) -> list[int]:
    """Where arrays lie when packed into one buffer, and then its size."""
    return [0, *itertools.accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]


class Frame:
    """A call's inputs, which share one block so that one copy fills them, and its outputs."""

    def __init__(self, gpu: Gpu, arrays: Sequence[Any]) -> None:
        self._gpu, self._sizes = gpu, list(map(byte_count, arrays))
        *self._offsets, self.bytes = _offsets(self._sizes)
        self._block = gpu.allocate(self.bytes)
        self.inputs = [
            gpu.view(self._block, offset, x.shape, x.dtype)
            for x, offset in zip(arrays, self._offsets, strict=True)
        ]
        self.outputs: list[Any] = []
        self._gathered: Block | None = None

    def upload(self, arrays: Sequence[Any]) -> None:
        """Queues the copies. The arrays must stay as they are until the next wait."""
        gpu, address = self._gpu, self._block.address
        places = list(zip(arrays, self._offsets, self._sizes, strict=True))
        on_host = [place for place in places if isinstance(place[0], np.ndarray)]
        end = max((offset + size for _, offset, size in on_host), default=0)
        if end > MOST_PINNED:
            for array, offset, _ in on_host:
                upload(gpu, address + offset, array)
        elif end:
            pinned = gpu.pinned(TO_DEVICE, end)
            for array, offset, _ in on_host:
                np.ndarray(array.shape, array.dtype, pinned, offset)[...] = array
            gpu.copy(address, pinned.ctypes.data, end, TO_DEVICE)
        for array, offset, size in places:
            if not isinstance(array, np.ndarray):
                gpu.copy_from_producer(address + offset, array.producer, size)

    def gather(self) -> None:
        """Queues copies of the outputs into one block, so that one copy brings them back."""
        sizes = list(map(byte_count, self.outputs))
        *offsets, end = _offsets(sizes)
        if len(sizes) > 1 and end <= MOST_PINNED:
            block = self._gathered = self._gpu.allocate(end)
            for tensor, offset, size in zip(self.outputs, offsets, sizes, strict=True):
                self._gpu.copy(block.address + offset, tensor.data_ptr(), size, ON_DEVICE)

    def download(self) -> list[np.ndarray]:
        return download(self._gpu, self.outputs, self._gathered)


def upload(gpu: Gpu, address: int, array: np.ndarray) -> None:
    """Copies an array through no buffer of ours, and waits."""
    array = np.ascontiguousarray(array)
    gpu.copy(address, array.ctypes.data, array.nbytes, TO_DEVICE)
    gpu.wait()


def download(gpu: Gpu, tensors: Sequence[Any], gathered: Block | None = None) -> list[np.ndarray]:
    """The tensors as arrays, after one wait. `gathered` has them packed already."""
    results = [np.empty(tuple(x.shape), str(x.dtype)) for x in tensors]
    *offsets, end = _offsets([x.nbytes for x in results])
    if end > MOST_PINNED:
        for tensor, result in zip(tensors, results, strict=True):
            gpu.copy(result.ctypes.data, tensor.data_ptr(), result.nbytes, TO_HOST)
        gpu.wait()
        return results
    pinned = gpu.pinned(TO_HOST, end)
    if gathered:
        gpu.copy(pinned.ctypes.data, gathered.address, end, TO_HOST)
    else:
        for tensor, result, offset in zip(tensors, results, offsets, strict=True):
            gpu.copy(pinned.ctypes.data + offset, tensor.data_ptr(), result.nbytes, TO_HOST)
    gpu.wait()
    for result, offset in zip(results, offsets, strict=True):
        result[...] = np.ndarray(result.shape, result.dtype, pinned, offset)
    return results


class Graph:
    """The launches of one call, to be replayed. It holds on to all the memory that they use."""

    def __init__(self, gpu: Gpu, frame: Frame) -> None:
        self._gpu, self._handle = gpu, c_void_p()
        self.frame, self.bytes = frame, frame.bytes
        self._memory: list[Any] = []

    def hold(self, storage: Any, size: int) -> None:
        self._memory.append(storage)
        self.bytes += size

    def capture(self, launches: Callable[[], None]) -> None:
        """Records the launches, and runs none of them."""
        gpu, graph = self._gpu, c_void_p()
        stream = gpu.capture_stream()
        try:
            gpu.check("cudaStreamBeginCapture", stream, _RELAXED)
            with tvm_ffi.use_raw_stream(gpu.device, stream.value):
                launches()
        except BaseException:
            if not gpu.cudart.cudaStreamEndCapture(stream, byref(graph)):
                gpu.cudart.cudaGraphDestroy(graph)
            gpu.cudart.cudaGetLastError()
            raise
        gpu.check("cudaStreamEndCapture", stream, byref(graph))
        try:
            gpu.check("cudaGraphInstantiate", byref(self._handle), graph, c_ulonglong(0))
        finally:
            gpu.cudart.cudaGraphDestroy(graph)

    def launch(self) -> None:
        self._gpu.check("cudaGraphLaunch", self._handle, None)

    def __del__(self) -> None:
        if self._handle:
            self._gpu.cudart.cudaGraphExecDestroy(self._handle)


class GraphCache:
    """The most recently used graphs: at most `MOST_GRAPHS`, which hold at most `most_bytes`.

    The newest stays even if it is larger than that.
    """

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.counts = {"captures": 0, "failed_captures": 0, "replays": 0, "evictions": 0}
        self._graphs: OrderedDict[Hashable, Graph] = OrderedDict()
        self._calls: Counter[Hashable] = Counter()
        self._full = False

    def find(self, key: Hashable, capture: Callable[[], Graph], at_once: bool) -> Graph | None:
        """The graph to replay, or None if the call is to launch its kernels one by one."""
        if key not in self._graphs:
            if len(self._calls) >= _MOST_COUNTED:
                self._calls.clear()
            self._calls[key] += _CALLS_TO_EVICT if at_once and key not in self._calls else 1
            if self._calls[key] < (_CALLS_TO_EVICT if self._full else _CALLS_TO_ENTER):
                return None
            try:
                self._graphs[key] = capture()
            except Unavailable:
                # Another thread can break a capture, as by cudaDeviceSynchronize. Try again later.
                self._calls[key] = -_CALLS_TO_EVICT
                self.counts["failed_captures"] += 1
                return None
            del self._calls[key]
            self.counts["captures"] += 1
            self._evict()
        self._graphs.move_to_end(key)
        self.counts["replays"] += 1
        return self._graphs[key]

    def _evict(self) -> None:
        graphs = self._graphs
        self._full = len(graphs) >= MOST_GRAPHS
        while len(graphs) > MOST_GRAPHS or (
            len(graphs) > 1 and sum(x.bytes for x in graphs.values()) > self.most_bytes
        ):
            graphs.popitem(last=False)
            self.counts["evictions"] += 1
            self._full = True

    def clear(self) -> None:
        self._graphs.clear()
        self._calls.clear()
        self._full = False
