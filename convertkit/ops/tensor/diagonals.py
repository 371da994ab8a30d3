"""Diagonals and triangles: reading them, filling them and listing their indices."""

from __future__ import annotations

from convertkit.graph.attributes import DType
from convertkit.ir import build, dims, expr
from convertkit.ir.build import axis_of
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.searching import count_up_to
from convertkit.ops.registry import at_least, converter


def _same(a: Dim, b: Dim) -> Expr:
    return expr.below(a, b + 1) & expr.below(b, a + 1)


@converter("_npi_eye", ignore=["ctx"])
def eye(*, N: int, M: int | None = None, k: int = 0, dtype: DType | None = None) -> Tensor:
    return build.view(
        [N, N if M is None else M],
        lambda at: expr.cast(_same(at[0] + k, at[1]), dtype or "float32"),
    )


@converter("_eye", ignore=["ctx"])
def legacy_eye(*, N: int, M: int = 0, k: int = 0, dtype: DType | None = None) -> Tensor:
    return eye(N=N, M=M if M > 0 else N, k=k, dtype=dtype)


@converter("_npi_identity", ignore=["ctx"])
def identity(*, shape: tuple[int, ...], dtype: DType | None = None) -> Tensor:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise Refusal(f"shape={shape} must be that of a square matrix")
    return eye(N=shape[0], dtype=dtype)


@converter("_npi_tri", ignore=["ctx"])
def tri(*, N: int, M: int | None = None, k: int = 0, dtype: DType | None = None) -> Tensor:
    return build.view(
        [N, N if M is None else M],
        lambda at: expr.cast(expr.below(at[1], at[0] + k + 1), dtype or "float32"),
    )


@converter("_npi_tril_indices", check=at_least(0, "n", "m"))
def tril_indices(*, n: int, m: int, k: int = 0) -> list[Tensor]:
    def staircase(steps: Dim) -> Dim:
        """The cells in rows of 1, 2, ... `steps` cells, each cut off at `m`."""
        rising = dims.clamp(steps, 0, m)
        return rising * (rising + 1) // 2 + dims.maximum(steps - m, 0) * m

    def before(row: Dim) -> Dim:
        return staircase(row + k) - staircase(k)

    ends = build.compute([n], lambda at: expr.number(before(at[0] + 1)))
    cells = build.view([before(n)], lambda at: expr.number(at[0]))
    rows = count_up_to(ends, cells)
    columns = build.compute(
        cells.shape, lambda at: expr.number(at[0] - before(build.position(rows[at], n)))
    )
    return [rows, columns]


def _side(data: Tensor) -> Dim:
    """The size that all of two or more axes share."""
    build.axis_of(1, data.ndim)
    for size in data.shape:
        same_size(size, data.shape[0])
    return data.shape[0]


@converter("_npi_diag_indices_from")
def diag_indices_from(data: Tensor) -> Tensor:
    return build.view([data.ndim, _side(data)], lambda at: expr.number(at[1]))


@converter("_npi_diagonal", "_np_diagonal")
def diagonal(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    plane = build.axes_of([axis1, axis2], data.ndim)
    matrices = build.transpose(data, [*(n for n in range(data.ndim) if n not in plane), *plane])
    *batch, height, width = matrices.shape
    top, left = max(-offset, 0), max(offset, 0)
    length = dims.maximum(dims.minimum(height - top, width - left), 0)
    return build.view([*batch, length], lambda at: matrices[*at[:-1], top + at[-1], left + at[-1]])


@converter("_npi_diagflat", "_np_diagflat")
def diagflat(data: Tensor, *, k: int = 0) -> Tensor:
    values = build.ravel(data)

    def element(at: Shape) -> Expr:
        return expr.branch(_same(at[0] + k, at[1]), values[at[0] if k >= 0 else at[1]], 0)

    return build.compute([data.count + abs(k)] * 2, element)


@converter("diag")
def legacy_diag(data: Tensor, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    if data.ndim == 1:
        return diagflat(data, k=k)
    return diagonal(data, offset=k, axis1=axis1, axis2=axis2)


@converter("_npi_diag", "_np_diag")
def diag(data: Tensor, *, k: int = 0) -> Tensor:
    build.expect_ndim(data, 1, 2)
    return legacy_diag(data, k=k)


@converter("_npi_trace", "_np_trace")
def trace(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    terms = diagonal(data, offset=offset, axis1=axis1, axis2=axis2)
    *batch, length = terms.shape
    return build.compute(batch, lambda at: build.over("sum", [length], lambda n: terms[*at, *n]))


@converter("_npi_fill_diagonal")
def fill_diagonal(data: Tensor, *, val: tuple[float, ...], wrap: bool = False) -> Tensor:
    """The values repeat. With `wrap`, a tall matrix's diagonal starts again after a row's gap.

    The other elements are the data's, as when MXNet runs this in place. Within a graph, MXNet
    leaves them unset.
    """
    if not val:
        raise Refusal("val must not be empty")
    if data.ndim != 2:
        _side(data)
    values = build.concatenate([build.full([1], value, data.dtype) for value in val], 0)

    def element(at: Shape) -> Expr:
        row, nth = at[0], at[0]
        if wrap and data.ndim == 2:
            gaps, row = dims.divide(row, data.shape[1] + 1)
            nth -= gaps
        on_diagonal = expr.const(True, "bool")
        for index in at[1:]:
            on_diagonal &= _same(row, index)
        return expr.select(on_diagonal, values[nth % len(val)], data[at])

    return build.compute(data.shape, element)


def _register_triangle(name: str, side: int) -> None:
    @converter(name)
    def convert(data: Tensor, *, k: int = 0) -> Tensor:
        axis_of(-1, data.ndim)
        if data.ndim == 1:
            data = build.broadcast_to(data, data.shape * 2)
        return build.compute(
            data.shape,
            lambda at: expr.select(expr.below(side * (at[-1] - at[-2] - k), 1), data[at], 0),
        )


_register_triangle("_npi_tril", 1)
_register_triangle("_npi_triu", -1)
