"""Counts the operations and the bytes of a kernel from its IR, at given sizes.

A node is counted once for each value of the axes that it depends on, which is the least that any
schedule can do. Index arithmetic is not counted, and a function such as `exp` counts as one
operation. Where data decides a length, as with masked attention, the whole of it is counted.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from convertkit.codegen.kernel import Kernel, LoopKernel
from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim, Symbol
from convertkit.ir.nodes import Binary, Call, Expr, Load, Reduce
from convertkit.ir.rewrite import substitute, walk
from convertkit.ir.tensor import Attention, Map, Tensor


@dataclass(frozen=True)
class Cost:
    operations: Counter[str]  # by the dtype of a product's inputs; all others are under float32
    whole: tuple[int, ...]  # the bytes of each tensor that it reads, and then of its results
    touched: tuple[int, ...]  # the bytes of those that it reads or writes


class _Tally:
    """Operations, and the elements that are loaded or stored of each tensor."""

    def __init__(self, values: Mapping[Symbol, int]) -> None:
        self._values = values
        self.operations: Counter[str] = Counter()
        self.elements: Counter[Tensor] = Counter()

    def most(self, size: Dim) -> int:
        return max(dims.interval(substitute(size, self._values))[1], 0)

    def add(self, tensor: Tensor, times: int = 1) -> None:
        op, operations = tensor.op, self.operations

        def points(atoms: Iterable[object]) -> int:
            return times * math.prod(self.most(x.extent) for x in set(atoms) if isinstance(x, Axis))

        for node in walk(*op.parts()):
            if isinstance(node, Load):
                self.elements[node.tensor] += points(node.free)
            elif isinstance(node, Reduce):
                operations["float32"] += points([*node.free, *node.axes])
            elif isinstance(node, Expr) and any(isinstance(x, Tensor) for x in node.args):
                # A sum of products with packed weights, such as `Dot`.
                (inputs,) = (x for x in node.args if isinstance(x, Load))
                operations[inputs.dtype] += 2 * points([*node.free, *node.args])
            elif isinstance(node, Binary | Call) and node.dtype.startswith("float"):
                operations["float32"] += points(node.free)
        if isinstance(op, Attention):
            features = self.most(op.d.extent) + self.most(op.e.extent)
            operations["float32"] += 2 * points([*op.outer, op.i, op.j]) * features
        if isinstance(op, Map):
            self.elements[tensor] += points(op.axes)


@functools.cache
def cost(kernel: Kernel, sizes: tuple[int, ...]) -> Cost:
    tally = _Tally(dict(zip(kernel.symbols, sizes, strict=True)))
    if isinstance(kernel, LoopKernel):
        for tensor in kernel.body:
            tally.add(tensor, times=tally.most(kernel.loop.count))
    else:
        tally.add(kernel.tensor)
    whole, touched = [], []
    for tensor in (*kernel.reads, *kernel.writes):
        count, width = tally.most(tensor.count), np.dtype(tensor.dtype).itemsize
        whole.append(count * width)
        # Packed weights have no `Load`, and are read whole.
        touched.append(min(tally.elements.get(tensor, count), count) * width)
    return Cost(tally.operations, tuple(whole), tuple(touched))
