"""The legacy `norm`: the 1-norm or 2-norm over any axes. NumPy's is in `linalg/norm.py`."""

from __future__ import annotations

from typing import Literal

from convertkit.graph.attributes import DType, Ints
from convertkit.ir import expr
from convertkit.ir.build import along
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.floats import squared
from convertkit.ops.common.shapes import at_least_1d
from convertkit.ops.reduction._axes import numpy_axes, reduced
from convertkit.ops.registry import converter


@converter("norm", "_npx_norm")
def norm(
    data: Tensor,
    *,
    ord: Literal[1, 2] = 2,
    axis: Ints | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Tensor:
    axes = numpy_axes(data, axis or None)
    term = squared if ord == 2 else expr.absolute
    if ord == 2 and not expr.is_float(out_dtype or data.dtype):
        raise Refusal("MXNet's 2-norm of integers is wrong; cast the data to a float first")

    def element(at: Shape) -> Expr:
        # MXNet rescales as it goes; float64 keeps large squares finite just as well.
        total = along("sum", data, at, axes, lambda x: term(cast(x, "float64")))
        return cast(expr.call("sqrt", total) if ord == 2 else total, out_dtype or data.dtype)

    return at_least_1d(reduced(data, axes, keepdims, element))
