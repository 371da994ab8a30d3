"""Reductions to a truth value: `all`, `any`, `allclose` and `constraint_check`."""

from __future__ import annotations

from convertkit.graph.attributes import Ints
from convertkit.ir import build, expr
from convertkit.ir.build import along
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast, is_nan, select
from convertkit.ir.program import require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import as_float32
from convertkit.ops.common.shapes import measured
from convertkit.ops.reduction._axes import numpy_axes, reduced
from convertkit.ops.registry import converter


def _register(kind: str, *names: str) -> None:
    @converter(*names)
    def convert(data: Tensor, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
        axes = numpy_axes(data, axis)

        def element(at: Shape) -> Expr:
            misses = along("max", data, at, axes, lambda x: cast(x, "bool") ^ (kind == "all"))
            return misses ^ (kind == "all")

        return reduced(data, axes, keepdims, element)


_register("all", "_npi_all", "_np_all")
_register("any", "_npi_any", "_np_any", "_np_sometrue")


@converter("_contrib_allclose")
def allclose(
    a: Tensor, b: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Tensor:
    wide = expr.widened(dtypes.shared(a, b))
    shape = build.expect_shape(b, a.shape)
    relative, absolute = as_float32(rtol), as_float32(atol)

    def differs(at: Shape) -> Expr:
        x, y = a[at], b[at]
        gap = cast(select(x > y, x - y, y - x), wide)
        limit = absolute + relative * expr.absolute(cast(y, wide))
        close = expr.equal(x, y) | expr.compare("less_equal", gap, limit)
        return ~(close | (is_nan(x) & is_nan(y) & equal_nan))

    return build.compute([], lambda _: cast(~build.over("max", shape, differs), "uint8"))


@converter("_npx_constraint_check")
def constraint_check(data: Tensor, *, msg: str = "Constraint violated.") -> Tensor:
    """True if every element is. Otherwise the call fails with `msg`, as it does in MXNet."""
    violated = build.over("max", data.shape, lambda at: ~expr.cast(data[at], "bool"))
    violations = measured("violations", violated, 1)
    require(-violations, msg)
    return build.compute((), lambda _: expr.below(violations, 1))
