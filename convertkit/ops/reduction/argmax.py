"""`argmax` and `argmin`."""

from __future__ import annotations

from convertkit.ir import build, expr
from convertkit.ir.build import along
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.shapes import at_least_1d
from convertkit.ops.reduction._axes import reduced
from convertkit.ops.registry import converter


def _position_of(
    kind: ReduceKind, data: Tensor, axis: int | None, keepdims: bool, dtype: str
) -> Tensor:
    """The first position of the extreme, or of a NaN."""
    rows = build.ravel(data) if axis is None else data
    n = build.axis_of(axis or 0, rows.ndim)
    size = rows.shape[n]
    require(size - 1, f"the {kind} of no elements has no position")

    def element(at: Shape) -> Expr:
        best = along(kind, rows, at, [n], lambda x: x)

        def candidate(inner: Shape) -> Expr:
            x = rows[build.put(at, n, *inner)]
            found = expr.equal(x, best) | expr.is_nan(x)
            return expr.select(found, expr.number(inner[0], "int32"), 2**31 - 1)

        return cast(build.over("min", [size], candidate), dtype)

    result = reduced(rows, [n], keepdims, element)
    return build.reshape(result, [1] * data.ndim) if keepdims and axis is None else result


def _register(kind: ReduceKind) -> None:
    @converter(f"arg{kind}")
    def legacy(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return at_least_1d(_position_of(kind, data, axis, keepdims, data.dtype))

    @converter(f"_npi_arg{kind}")
    def numpy(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return _position_of(kind, data, axis, keepdims, "int64")


_register("max")
_register("min")


@converter("argmax_channel")
def argmax_channel(data: Tensor) -> Tensor:
    return at_least_1d(_position_of("max", data, 1, False, data.dtype))
