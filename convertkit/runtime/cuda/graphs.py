"""A call's launches as a CUDA graph, and the cache of such graphs."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from ctypes import byref, c_ulonglong, c_void_p
from typing import Any

from ..errors import Unavailable
from .device import Gpu
from .frames import Frame, Outputs
from .overlap import overlap_launches

MOST_GRAPHS = 128  # room for all of `predict`'s buckets, up to 32 texts of 512 tokens
# A capture costs several calls' time. So that many alternating shapes do not keep evicting one
# another, a shape must come up more often to enter a full cache.
_CALLS_TO_ENTER, _CALLS_TO_EVICT = 2, 8
_MOST_COUNTED = 1024
_RELAXED = 2  # the capture mode in which TVM's pool may call cudaMalloc


class Graph:
    """The launches of one call, to be replayed. It holds on to all the memory that they use."""

    outputs: Outputs  # once it is captured

    def __init__(self, gpu: Gpu, frame: Frame) -> None:
        self._gpu, self._handle = gpu, c_void_p()
        self.frame, self.bytes = frame, frame.bytes
        self._memory: list[Any] = []

    def hold(self, storage: Any, size: int) -> None:
        self._memory.append(storage)
        self.bytes += size

    def capture(self, launches: Callable[[list[Any]], Outputs]) -> None:
        """Records the launches, and runs none of them."""
        gpu, graph = self._gpu, c_void_p()
        stream = gpu.capture_stream()
        try:
            gpu.check("cudaStreamBeginCapture", stream, _RELAXED)
            with gpu.on_stream(stream):
                self.outputs = launches(self.frame.inputs)
        except BaseException:
            if not gpu.cudart.cudaStreamEndCapture(stream, byref(graph)):
                gpu.cudart.cudaGraphDestroy(graph)
            gpu.cudart.cudaGetLastError()
            raise
        gpu.check("cudaStreamEndCapture", stream, byref(graph))
        try:
            overlap_launches(gpu.driver, graph)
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

    def find(self, key: Hashable, capture: Callable[[], Graph], recurs: bool) -> Graph | None:
        """The graph to replay, or None if the call is to launch its kernels one by one."""
        if (graph := self._graphs.get(key)) is None:
            if len(self._calls) >= _MOST_COUNTED:
                self._calls.clear()
            self._calls[key] += _CALLS_TO_EVICT if recurs and key not in self._calls else 1
            if self._calls[key] < (_CALLS_TO_EVICT if self._full else _CALLS_TO_ENTER):
                return None
            try:
                graph = self._graphs[key] = capture()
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
        return graph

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
