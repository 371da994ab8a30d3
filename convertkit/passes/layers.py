"""What the passes that join dense layers share: finding a layer, and who reads its matrix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from convertkit.ir.dims import Axis, Dim, Shape
from convertkit.ir.nodes import Dot, Expr, Load
from convertkit.ir.program import Function
from convertkit.ir.rewrite import find, substitute
from convertkit.ir.tensor import Map, Tensor, extents, indices


@dataclass(frozen=True)
class DenseLayer:
    """A map that holds a `Dot`. Its last axis runs over the columns, and the others over rows."""

    tensor: Tensor
    op: Map
    dot: Dot  # any other `Dot` in the map differs only in the column

    @classmethod
    def of(cls, tensor: Tensor) -> Self | None:
        if isinstance(tensor.op, Map) and tensor.op.body.reduces:
            for dot in find(Dot, tensor.op.body):
                return cls(tensor, tensor.op, dot)
        return None

    @property
    def rows(self) -> tuple[Axis, ...]:
        return self.op.axes[:-1]


class Inputs:
    """Writes the inputs of dense layers over shared axes, so that equal ones are one expression."""

    def __init__(self) -> None:
        self._axes: dict[Shape, tuple[Axis, ...]] = {}

    def key(self, layer: DenseLayer) -> tuple[Shape, Load]:
        """Equal for layers that multiply the same rows, in the same order."""
        own = (*layer.rows, layer.dot.axis)
        shape = extents(own)
        shared = self._axes.setdefault(shape, tuple(map(Axis, shape)))
        return shape, substitute(layer.dot.row, dict(zip(own, indices(shared), strict=True)))


def loads_of(tensor: Tensor, *parts: Expr | Dim) -> list[Load]:
    return [load for load in find(Load, *parts) if load.tensor is tensor]


def readers_of(
    matrices: Iterable[Tensor], functions: Sequence[Function]
) -> dict[Tensor, set[Tensor]]:
    """The tensors, in all functions, that read each of the matrices."""
    readers: dict[Tensor, set[Tensor]] = {matrix: set() for matrix in matrices}
    for function in functions:
        for tensor in function.tensors():
            for source in tensor.reads():
                if source in readers:
                    readers[source].add(tensor)
    return readers
