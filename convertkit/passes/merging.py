"""Computes the dense layers that read the same rows, and copies of their results, in one kernel.

    before:  %q[i, j] = dot(k: %x[i, k], %wq column j)
             %k[i, j] = dot(k: %x[i, k], %wk column j)
             %cache[%entries[i], j] = %k[i, j]
    after:   %all = maps:
               result 0[i, j] = dot(k: %x[i, k], %w column j)
               result 1[i, j] = dot(k: %x[i, k], %w column j + 64)
               result 2[%entries[i], j] = dot(k: %x[i, k], %w column j + 64)

`%w` has the panels of `%wq`, then those of `%wk`. Matrices are joined only if all their uses are,
so no weight is stored twice. The kernel takes the place of its first layer in the order of
computation, and takes in only tensors whose other operands are ready by then, so no cycle arises.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from convertkit.ir import dims
from convertkit.ir.build import MOST_READS
from convertkit.ir.dims import Shape
from convertkit.ir.nodes import Dot, Expr, Load
from convertkit.ir.program import Function, consumers
from convertkit.ir.regions import Regions
from convertkit.ir.rewrite import Rewriter
from convertkit.ir.tensor import Constant, Input, Map, MultiMap, Result, Tensor, indices
from convertkit.passes.epilogues import as_epilogue
from convertkit.passes.layers import DenseLayer, Inputs, readers_of
from convertkit.passes.options import Options

# Each result lengthens the kernel's code, and holds its memory from the launch on. Further layers
# form another group, which usually shares its kernel with the first.
_MOST_LAYERS = 6
_MOST_RESULTS = 12

_Group: TypeAlias = list[DenseLayer]


class _Merger:
    """Groups and merges the layers of one function."""

    def __init__(self, function: Function) -> None:
        self._tensors = function.tensors()
        self._position = {tensor: number for number, tensor in enumerate(self._tensors)}
        self._users, self._regions = consumers(self._tensors), Regions(function)
        self._roots, self._merged = set(function.roots()), set[Tensor]()

    def _can_join(self, tensor: Tensor, kernel: Sequence[Tensor], source: Tensor | None) -> bool:
        """Whether `tensor` can be computed with `kernel`, in which it may read `source` alone."""
        first = kernel[0]
        ready = all(
            isinstance(x.op, Constant | Input) or self._position[x] < self._position[first]
            for x in tensor.operands()
            if x is not source
        )
        if not ready or not self._regions.same_region(tensor, first):
            return False
        # What one result updates in place, no other may read or update.
        reads = [x for member in (*kernel, tensor) for x in member.reads()]
        maps = (x.op for x in (*kernel, tensor) if isinstance(x.op, Map))
        exclusive = all(reads.count(op.into) == 1 for op in maps if op.into)
        return exclusive and len(set(reads)) <= MOST_READS

    def groups(self) -> list[_Group]:
        """Every dense layer is in one, which may have no other."""
        inputs = Inputs()
        by_input: defaultdict[tuple[Shape, Load], list[_Group]] = defaultdict(list)
        for layer in filter(None, map(DenseLayer.of, self._tensors)):
            groups = by_input[inputs.key(layer)]
            latest = [x.tensor for x in groups[-1]] if groups else []
            if 0 < len(latest) < _MOST_LAYERS and self._can_join(layer.tensor, latest, None):
                groups[-1].append(layer)
            else:
                groups.append([layer])
        return [group for groups in by_input.values() for group in groups]

    def _results(self, group: _Group) -> dict[Tensor, Map]:
        """The layers and those readers that can be epilogues, less what only these read."""
        results = {layer.tensor: layer.op for layer in group}
        for layer in group:
            for reader in self._users[layer.tensor]:
                if len(results) == _MOST_RESULTS or reader in self._merged:
                    continue
                if self._can_join(reader, list(results), layer.tensor) and (
                    op := as_epilogue(reader, layer)
                ):
                    results[reader] = op
        return {
            tensor: op
            for tensor, op in results.items()
            if tensor in self._roots or any(user not in results for user in self._users[tensor])
        }

    def merge(self, group: _Group, matrix: Tensor) -> None:
        results, product = self._results(group), group[0].dot
        self._merged.update(results)
        if len(results) == 1:
            for tensor, only in results.items():
                tensor.op = only
            return
        rows, starts = group[0].rows, _first_columns(_matrices(group))

        def joined(x: Expr) -> Expr:
            if not isinstance(x, Dot):
                return x
            return Dot(x.dtype, product.axis, product.row, matrix, starts[x.weights] + x.column)

        def definition(tensor: Tensor, op: Map) -> Tensor:
            rewriter = Rewriter(dict(zip(op.axes[:-1], indices(rows), strict=True)), joined)
            op = dataclasses.replace(op.rewritten(rewriter), axes=(*rows, op.axes[-1]))
            return Tensor(tensor.shape, tensor.dtype, op, tensor.name)

        op = MultiMap(tuple(itertools.starmap(definition, results.items())))
        owner = Tensor((), "bool", op, group[0].tensor.name)
        for position, tensor in enumerate(results):
            tensor.op = Result(owner, position)


def _matrices(group: _Group) -> tuple[Tensor, ...]:
    return tuple(dict.fromkeys(layer.dot.weights for layer in group))


def _first_columns(matrices: Sequence[Tensor]) -> dict[Tensor, int]:
    widths = (panels * panel for panels, _, panel in (dims.fixed(x.shape) for x in matrices))
    return dict(zip(matrices, itertools.accumulate(widths, initial=0), strict=False))


def _concatenated(matrices: Sequence[Tensor]) -> Tensor:
    first, *others = matrices
    if not others:
        return first
    makers = [x.op.make for x in matrices if isinstance(x.op, Constant)]
    shape = sum(x.shape[0] for x in matrices), *first.shape[1:]
    op = Constant(lambda: np.concatenate([make() for make in makers]))
    return Tensor(shape, first.dtype, op, first.name)


def merge_dense_layers(functions: Sequence[Function], _: Options) -> None:
    by_matrices: defaultdict[tuple[Tensor, ...], list[tuple[_Merger, _Group]]] = defaultdict(list)
    for merger in map(_Merger, functions):
        for group in merger.groups():
            by_matrices[_matrices(group)].append((merger, group))
    readers = readers_of(itertools.chain(*by_matrices), functions)
    for matrices, uses in by_matrices.items():
        layers = {layer.tensor for _merger, group in uses for layer in group}
        if len(matrices) == 1 or all(readers[x] <= layers for x in matrices):
            matrix = _concatenated(matrices)
            for merger, group in uses:
                merger.merge(group, matrix)
        else:
            for merger, group in uses:
                for layer in group:
                    merger.merge([layer], layer.dot.weights)
