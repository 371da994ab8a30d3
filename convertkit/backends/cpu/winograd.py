"""The transforms before and after the products of Winograd's convolution.

Channels are last, so a vector holds one element of the tile for many channels. A tile is
transformed down its columns into scratch memory, and then along its rows, with the matrix's numbers
built into the code. The rest of the map's body, such as a bias and an activation, is the epilogue.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Expr, Winograd
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Map, extents
from convertkit.passes.convolution.winograd import MATRICES


def tile_transform(b: CpuBuilder) -> Match | None:
    """A map that holds a `Winograd`."""
    op = b.kernel.op
    if not isinstance(op, Map) or not find(Winograd, op.body):
        return None
    return Match(b, lambda _: _Transform(b, op).write())


def _times(matrix: NDArray[np.float64], values: Sequence[Expr]) -> list[Expr]:
    def combined(row: NDArray[np.float64]) -> Expr:
        terms = (x * float(factor) for x, factor in zip(values, row, strict=True) if factor)
        return functools.reduce(operator.add, terms)

    return [combined(row) for row in matrix]


class _Transform:
    def __init__(self, b: CpuBuilder, op: Map) -> None:
        self.b, self.op = b, op
        (self.node,) = find(Winograd, op.body)
        self.matrix = MATRICES[self.node.kind]
        self.side, self.inputs = self.matrix.shape
        # A tile's elements lie along one axis in the input transform, and two in the output one.
        within = dims.free(self.node.row) | dims.free(self.node.column)
        *leading, self.channel = op.axes
        self.tiled = [axis for axis in leading if axis in within]
        self.others = [axis for axis in leading if axis not in within]

    def _element(self, tile: Sequence[Dim], row: Dim, column: Dim) -> dict[Axis, Dim]:
        if len(self.tiled) == 1:
            return {self.tiled[0]: row * self.side + column}
        pairs = zip(self.tiled, tile, (row, column), strict=True)
        return {axis: number * self.side + within for axis, number, within in pairs}

    def write(self) -> None:
        b = self.b
        counts = [dims.ceil_div(axis.extent, self.side) for axis in self.tiled]
        tiles = [Axis(count) for count in counts] if len(counts) == 2 else []
        (channels,) = dims.fixed([self.channel.extent])
        with b.tasks(dims.product(extents([*self.others, *tiles]))) as task:
            at = assigned([*self.others, *tiles], task)
            at = {axis: b.hold_dim(index) for axis, index in at.items()}
            # A last, partial vector is moved back, and repeats some channels.
            with b.loop(-(-channels // b.lanes)) as n:
                start = b.hold_dim(dims.minimum(n * b.lanes, channels - b.lanes))
                self._tile(at | {self.channel: start + b.lane.dim}, [at[x] for x in tiles])

    def _tile(self, at: dict[Axis, Dim], tile: Sequence[Dim]) -> None:
        b, node, lane = self.b, self.node, self.b.lane
        term = substitute(node.term, at | self._element(tile, 0, 0))
        down, across = node.axes
        halfway = b.scratch([self.side, self.inputs, b.lanes])
        with b.loop(self.inputs) as column:
            values = [
                b.hold(substitute(term, {down: row, across: column}), lane)
                for row in range(self.inputs)
            ]
            for n, value in enumerate(_times(self.matrix, values)):
                b.store(halfway[n, column, lane.dim], value, lane)
        with b.loop(self.side) as row:
            values = [b.hold(halfway[row, n, lane.dim], lane) for n in range(self.inputs)]
            for n, value in enumerate(_times(self.matrix, values)):
                element = self._element(tile, row, n)
                inside = (expr.below(index, axis.extent) for axis, index in element.items())
                with b.when(functools.reduce(operator.and_, inside)):
                    body = replace(self.op.body, {node: b.hold(value, lane)})
                    target = b.target(self.op)
                    b.store(substitute(target, at | element), substitute(body, at | element), lane)
