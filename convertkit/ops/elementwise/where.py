"""`where`, which chooses each element from one of two arrays or scalars."""

from __future__ import annotations

from convertkit.ir import build
from convertkit.ir.expr import Expr, cast, select
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.registry import converter


def _choose(condition: Expr, a: Expr, b: Expr) -> Expr:
    return select(cast(condition, "bool"), a, b)


@converter("where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    dtypes.shared(x, y)
    shape = build.expect_shape(y, x.shape)
    # A vector of conditions chooses whole rows.
    used = 1 if condition.ndim == 1 else x.ndim
    build.expect_shape(condition, shape[:used])
    return build.compute(shape, lambda at: _choose(condition[at[:used]], x[at], y[at]))


@converter("_npi_where")
def numpy_where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    dtypes.shared(x, y)
    return build.elementwise(_choose, condition, x, y)


@converter("_npi_where_lscalar")
def where_left_scalar(condition: Tensor, y: Tensor, *, scalar: float = 0.0) -> Tensor:
    return numpy_where(condition, build.full((), scalar, y.dtype), y)


@converter("_npi_where_rscalar")
def where_right_scalar(condition: Tensor, x: Tensor, *, scalar: float = 0.0) -> Tensor:
    return numpy_where(condition, x, build.full((), scalar, x.dtype))


@converter("_npi_where_scalar2")
def where_scalars(condition: Tensor, *, x: float = 0.0, y: float = 0.0) -> Tensor:
    return numpy_where(condition, build.full((), x, "float32"), build.full((), y, "float32"))
