"""Computes both products of a gated layer in one kernel.

    before:  %gate[i, j] = dot(k: %x[i, k], %w0 column j)
             %y[i, j] = gelu(%gate[i, j]) * dot(k: %x[i, k], %w1 column j)
    after:   %y[i, j] = gelu(dot(k: %x[i, k], %w column 2*j)) * dot(k: %x[i, k], %w column 2*j + 1)

The columns of the two matrices alternate in `%w`, so one thread has both accumulators of an
element. The two may also be halves of one matrix. They are interleaved only if all their uses are,
so no weight is stored twice.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convertkit.ir import dims
from convertkit.ir.nodes import Branch, Dot, Expr, Load
from convertkit.ir.program import Function, consumers
from convertkit.ir.regions import Regions
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Array, Constant, Map, Tensor, extents
from convertkit.passes.fusion import has_room
from convertkit.passes.inlining import inliner, pinned_tensors
from convertkit.passes.layers import DenseLayer, readers_of
from convertkit.passes.options import Options
from convertkit.passes.packing import WeightFormat


class _Columns(NamedTuple):
    """A range of the columns of a packed matrix."""

    matrix: Tensor
    start: int
    stop: int

    def unpacked(self) -> Array:
        """Outputs by inputs."""
        assert isinstance(self.matrix.op, Constant)
        panels = self.matrix.op.make()
        return panels.transpose(0, 2, 1).reshape(-1, panels.shape[1])[self.start : self.stop]


@dataclass(frozen=True)
class _Gate:
    tensor: Tensor
    sources: list[Tensor]  # the dense layers that `op` has inlined
    op: Map
    products: dict[Dot, _Columns]


def _products(op: Map) -> dict[Dot, _Columns] | None:
    """The map's `Dot`s, if they are two, and multiply one row with separate ranges of columns."""
    dots, last = find(Dot, op.body), op.axes[-1]
    if len(dots) != 2 or not isinstance(last.extent, int):
        return None
    a, b = dots
    if a.axis.extent != b.axis.extent or last in a.row.free:
        return None
    if substitute(b.row, {b.axis: a.axis.dim}) is not a.row:
        return None
    products = {}
    for dot in dots:
        if not isinstance(start := dot.column - last.index, int):
            return None
        products[dot] = _Columns(dot.weights, start, start + last.extent)
    first, second = products.values()
    overlap = first.matrix is second.matrix and abs(first.start - second.start) < last.extent
    return None if overlap else products


def _gate(tensor: Tensor, op: Map, sources: list[Tensor]) -> _Gate | None:
    """`tensor` with the dense layers `sources` inlined, if that gives a gated layer."""
    own = find(Dot, op.body)
    if op.body.reduces and not own:
        return None
    rows = dims.product(extents(op.axes[:-1]))
    for source in sources:
        if dims.product(source.shape[:-1]) != rows or not has_room(tensor, source):
            return None
    if any(dot.row.tensor in sources for dot in own):
        return None
    # A kernel reads its rows ahead of any branch, where they might be out of bounds.
    if any(x.tensor in sources for x in find(Load, *find(Branch, op.body))):
        return None
    inlined = op.rewritten(inliner(lambda load: load.tensor in sources))
    products = _products(inlined)
    return _Gate(tensor, sources, inlined, products) if products else None


def _gates(function: Function) -> Iterator[_Gate]:
    tensors = function.tensors()
    users, regions = consumers(tensors), Regions(function)
    pinned = pinned_tensors(function, tensors)
    inlinable: defaultdict[Tensor, list[Tensor]] = defaultdict(list)  # by their only reader
    for tensor in tensors:
        op, sources = tensor.op, inlinable[tensor]
        if not isinstance(op, Map) or op.place is not None or not op.axes:
            continue
        if sources and (gate := _gate(tensor, op, sources)):
            yield gate
        elif DenseLayer.of(tensor) and tensor not in pinned and len(users[tensor]) == 1:
            (reader,) = users[tensor]
            if regions.same_region(reader, tensor):
                inlinable[reader].append(tensor)


def _interleaved(halves: Sequence[_Columns], layout: WeightFormat) -> Tensor:
    matrix, start, stop = halves[0]
    (depth,) = dims.fixed(matrix.shape[1:2])

    def make() -> Array:
        pairs = np.stack([half.unpacked() for half in halves], axis=1, dtype=np.float32)
        return layout.in_panels(pairs.reshape(-1, depth))

    return Tensor(
        layout.shape(2 * (stop - start), depth), matrix.dtype, Constant(make), matrix.name
    )


def fuse_gated_layers(functions: Sequence[Function], options: Options) -> None:
    by_columns: defaultdict[tuple[_Columns, ...], list[_Gate]] = defaultdict(list)
    for function in functions:
        for gate in _gates(function):
            by_columns[tuple(gate.products.values())].append(gate)
    readers = readers_of((half.matrix for halves in by_columns for half in halves), functions)
    for halves, gates in by_columns.items():
        layers = {tensor for gate in gates for tensor in (gate.tensor, *gate.sources)}
        if not all(readers[half.matrix] <= layers for half in halves):
            continue
        matrix = _interleaved(halves, options.weights)
        for gate in gates:
            first, column = next(iter(gate.products)), 2 * gate.op.axes[-1].index
            paired: dict[Expr, Expr] = {
                dot: Dot(dot.dtype, first.axis, first.row, matrix, column + number)
                for number, dot in enumerate(gate.products)
            }
            gate.tensor.op = Map(gate.op.axes, replace(gate.op.body, paired))
