"""The epilogue of a dense layer or a convolution: what is stored for each accumulator.

A tile computes the product of some rows with some columns of the packed matrix. Each result of the
kernel takes a range of those columns, which starts at a multiple of 8. Ranges may overlap, and may
leave gaps. An element takes one column, or two neighbours in a gated layer:

    packed column    0 .. 63    64 .. 127    128 .. 191          0  1  2  3  4  5
    result 0         q          k            v                   y0    y1    y2
    result 1                    cached k
    result 2                                 cached v

So a thread that holds 8 aligned columns of a row has all that their elements need. Nothing here
depends on where a tile keeps its accumulators.
"""

from __future__ import annotations

from collections.abc import Callable

from convertkit.codegen.builder import assigned
from convertkit.codegen.kernel import Kernel
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Convolve, Dot, Expr, Load
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Map, Tensor, extents, first_column, indices

Accumulator = Callable[[Dim], Expr]  # gives the float32 sum at a column of the packed matrix


def _products(op: Map) -> list[Dot | Convolve]:
    """In the order of their columns."""
    dots = sorted(find(Dot, op.body), key=lambda dot: first_column(dot, op.axes[-1]))
    return [*dots, *find(Convolve, op.body)]


class ResultColumns:
    """One result. Its element `n` of a row takes the `step` columns from `first + step * n` on."""

    def __init__(self, tensor: Tensor) -> None:
        assert isinstance(tensor.op, Map)
        self.tensor, self.op, self.products = tensor, tensor.op, _products(tensor.op)
        leading, axis = self.products[0], self.op.axes[-1]
        self.first = first_column(leading, axis) if isinstance(leading, Dot) else 0
        self.step = len(self.products)
        self.end = self.first + self.step * dims.fixed([axis.extent])[0]

    def starts_element(self, column: Dim) -> Expr:
        """Whether this column of the packed matrix is the first that one of the elements takes."""
        inside = expr.below(self.first - 1, column) & expr.below(column, self.end)
        return inside & expr.below(column % self.step, 1)

    def _at(self, row: Dim, column: Dim) -> dict[Axis, Dim]:
        *row_axes, last = self.op.axes
        return assigned(row_axes, row) | {last: (column - self.first) // self.step}

    def target(self, row: Dim, column: Dim) -> Load:
        """Where the element that starts at `column` is stored. It must exist."""
        place = self.op.place or indices(self.op.axes)
        return substitute(Load(self.tensor.dtype, self.tensor, place), self._at(row, column))

    def value(self, row: Dim, column: Dim, accumulator: Accumulator) -> Expr:
        products: dict[Expr, Expr] = {
            product: accumulator(column + n) for n, product in enumerate(self.products)
        }
        return substitute(replace(self.op.body, products), self._at(row, column))


class Epilogue:
    """All results of a kernel. Their products differ from `product` in the column alone."""

    def __init__(self, kernel: Kernel) -> None:
        self.results = [ResultColumns(tensor) for tensor in kernel.writes]
        self.product = self.results[0].products[0]
        *self.row_axes, self.column_axis = self.results[0].op.axes  # those of `product`
        self.rows = dims.product(extents(self.row_axes))
        self.columns = max(result.end for result in self.results)
