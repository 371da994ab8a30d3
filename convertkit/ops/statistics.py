"""Reductions that are built on the plain ones in `reduction.py`."""

from __future__ import annotations

import numpy as np

from convertkit.graph.attributes import Ints
from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast, is_nan, select
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.reduction import squared
from convertkit.ops.registry import CONVERTERS, converter


def legacy_reduction(
    name: str, data: Tensor, axis: Ints | None, keepdims: bool = False, exclude: bool = False
) -> Tensor:
    """The operator `sum`, `prod` or `mean`, with its rules for axes and for precision."""
    result = CONVERTERS[name].function(data, axis=axis, keepdims=keepdims, exclude=exclude)
    assert isinstance(result, Tensor)
    return result


def _skipping_nan(kind: ReduceKind) -> None:
    @converter(f"nan{kind}")
    def convert(
        data: Tensor, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        neutral = expr.identity(kind, data.dtype)
        numbers = build.elementwise(lambda x: select(is_nan(x), neutral, x), data)
        return legacy_reduction(kind, numbers, axis, keepdims, exclude)


_skipping_nan("sum")
_skipping_nan("prod")


@converter("moments")
def moments(data: Tensor, *, axes: Ints, keepdims: bool = False) -> list[Tensor]:
    """The mean and the variance."""
    if not axes:
        raise Refusal("axes must name at least one axis")
    mean = legacy_reduction("mean", data, axes, keepdims=True)
    squares = build.elementwise(lambda x, centre: squared(x - centre), data, mean)
    variance = legacy_reduction("mean", squares, axes, keepdims)
    return [build.reshape(mean, variance.shape), variance]


@converter("argmax_channel")
def argmax_channel(data: Tensor) -> Tensor:
    result = CONVERTERS["argmax"].function(data, axis=1)
    assert isinstance(result, Tensor)
    return result


@converter("_contrib_allclose")
def allclose(
    a: Tensor, b: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Tensor:
    wide = expr.widened(dtypes.shared(a, b))
    shape = build.expect_shape(b, a.shape)
    with np.errstate(over="ignore"):  # MXNet holds the tolerances as float32
        relative, absolute = float(np.float32(rtol)), float(np.float32(atol))

    def differs(at: Shape) -> Expr:
        x, y = a[at], b[at]
        gap = cast(select(x > y, x - y, y - x), wide)
        limit = absolute + relative * expr.absolute(cast(y, wide))
        close = expr.equal(x, y) | expr.compare("less_equal", gap, limit)
        return ~(close | (is_nan(x) & is_nan(y) & equal_nan))

    return build.compute([], lambda _: cast(~build.over("max", shape, differs), "uint8"))
