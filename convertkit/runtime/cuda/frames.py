"""A call's inputs and outputs on the device, and their copies from and to the host.

A CUDA graph keeps both for all its replays. So each works out its layout once, and a replay pays
only for the copies.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .device import MOST_PINNED, ON_DEVICE, TO_DEVICE, TO_HOST, Block, Gpu, Pinned

_ALIGNMENT = 256  # as cudaMalloc's


class _Layout:
    """Where arrays lie when they are packed into one buffer."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.shapes = [tuple(x.shape) for x in arrays]
        self.dtypes = [np.dtype(str(x.dtype)) for x in arrays]
        self.sizes = [
            math.prod(shape) * dtype.itemsize
            for shape, dtype in zip(self.shapes, self.dtypes, strict=True)
        ]
        aligned = (-(-size // _ALIGNMENT) * _ALIGNMENT for size in self.sizes)
        *self.offsets, self.bytes = itertools.accumulate(aligned, initial=0)
        self._pinned: Pinned | None = None
        self._views: list[np.ndarray] = []

    def views(self, pinned: Pinned) -> list[np.ndarray]:
        """The arrays within a staging buffer, as far as it holds them."""
        if pinned is not self._pinned:
            places = zip(self.shapes, self.dtypes, self.offsets, self.sizes, strict=True)
            self._views = [
                np.ndarray(shape, dtype, pinned.memory, offset)
                for shape, dtype, offset, size in places
                if offset + size <= pinned.bytes
            ]
            self._pinned = pinned
        return self._views


def upload(gpu: Gpu, address: int, array: np.ndarray) -> None:
    """Copies an array to the device without a staging buffer, and waits."""
    array = np.ascontiguousarray(array)
    gpu.copy(address, array.ctypes.data, array.nbytes, TO_DEVICE)
    gpu.wait()


class Frame:
    """A call's inputs, which share one block so that one copy fills them."""

    def __init__(self, gpu: Gpu, arrays: Sequence[Any]) -> None:
        self._gpu = gpu
        self._layout = layout = _Layout(arrays)
        self.bytes, self._block = layout.bytes, gpu.allocate(layout.bytes)
        places = zip(layout.offsets, layout.shapes, layout.dtypes, strict=True)
        self.inputs = [gpu.view(self._block, *place) for place in places]

    def upload(self, arrays: Sequence[Any]) -> None:
        """Queues the copies. Inputs on the GPU must stay as they are until the next wait."""
        gpu, address, layout = self._gpu, self._block.address, self._layout
        on_host = [n for n, array in enumerate(arrays) if isinstance(array, np.ndarray)]
        end = layout.offsets[on_host[-1]] + layout.sizes[on_host[-1]] if on_host else 0
        if end > MOST_PINNED:
            for n in on_host:
                upload(gpu, address + layout.offsets[n], arrays[n])
        elif end:
            pinned = gpu.pinned(TO_DEVICE, end)
            views = layout.views(pinned)
            for n in on_host:
                views[n][...] = arrays[n]
            gpu.copy(address, pinned.address, end, TO_DEVICE)
        if len(on_host) < len(arrays):
            for array, offset, size in zip(arrays, layout.offsets, layout.sizes, strict=True):
                if not isinstance(array, np.ndarray):
                    gpu.copy_from_producer(address + offset, array.producer, size)


class Outputs:
    """Tensors on the device, to be copied out."""

    def __init__(self, gpu: Gpu, tensors: Sequence[Any]) -> None:
        self._gpu, self._tensors = gpu, tensors  # which own the memory
        self._layout = layout = _Layout(tensors)
        # Each copy's source, its offset in the layout, and its size.
        addresses = [x.data_ptr() for x in tensors]
        self._parts = list(zip(addresses, layout.offsets, layout.sizes, strict=True))
        self._gathered: Block | None = None

    def gather(self) -> None:
        """Queues copies of the tensors into one block, so that `download` needs only one."""
        if len(self._parts) > 1 and self._layout.bytes <= MOST_PINNED:
            block = self._gathered = self._gpu.allocate(self._layout.bytes)
            for source, offset, size in self._parts:
                self._gpu.copy(block.address + offset, source, size, ON_DEVICE)

    def copies(self) -> list[Any]:
        """Queues a copy of each tensor, in device memory of its own."""
        gpu, layout, copies = self._gpu, self._layout, []
        for (source, _, size), shape, dtype in zip(
            self._parts, layout.shapes, layout.dtypes, strict=True
        ):
            block = gpu.allocate(size)
            gpu.copy(block.address, source, size, ON_DEVICE)
            copies.append(gpu.view(block, 0, shape, dtype))
        return copies

    def download(self) -> list[np.ndarray]:
        """The tensors as arrays, after one wait."""
        gpu, layout = self._gpu, self._layout
        if layout.bytes > MOST_PINNED:
            results = list(map(np.empty, layout.shapes, layout.dtypes))
            for result, (source, _, size) in zip(results, self._parts, strict=True):
                gpu.copy(result.ctypes.data, source, size, TO_HOST)
            gpu.wait()
            return results
        pinned = gpu.pinned(TO_HOST, layout.bytes)
        if self._gathered:
            gpu.copy(pinned.address, self._gathered.address, layout.bytes, TO_HOST)
        else:
            for source, offset, size in self._parts:
                gpu.copy(pinned.address + offset, source, size, TO_HOST)
        views = layout.views(pinned)
        gpu.wait()
        return [view.copy() for view in views]
