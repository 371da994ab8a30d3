"""FlowNet's `Correlation`."""

from __future__ import annotations

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast, number
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.registry import Attributes, at_least, converter
from convertkit.ops.tensor.pad import padded
from convertkit.ops.vision._windows import Slide


def _check_correlation(values: Attributes) -> None:
    at_least(1, "kernel_size", "stride1", "stride2")(values)
    at_least(0, "max_displacement", "pad_size")(values)
    if values["kernel_size"] % 2 == 0:
        raise Refusal(f"kernel_size={values['kernel_size']} must be odd")


@converter("Correlation", check=_check_correlation)
def correlation(
    first: Tensor,
    second: Tensor,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """FlowNet's comparison of two images' patches. Each channel of the result is a displacement."""
    wide = dtypes.accumulator(dtypes.floating(first, second))
    build.expect_ndim(first, 4)
    batch, channels, *sizes = build.expect_shape(second, first.shape)
    reach, radius = 2 * max_displacement + kernel_size, max_displacement // stride2
    steps = [Slide(size, reach, stride1, 1, pad_size).steps() for size in sizes]
    widths = [(p, p) for p in (0, 0, pad_size, pad_size)]
    first, second = (padded(x, widths, "constant", 0) for x in (first, second))
    side, patch = 2 * radius + 1, (channels, kernel_size, kernel_size)

    def term(at: Shape, tap: Shape) -> Expr:
        here = [o * stride1 + max_displacement + t for o, t in zip(at[3:], tap[1:], strict=True)]
        there = [n + (shift - radius) * stride2 for n, shift in zip(here, at[1:3], strict=True)]
        a, b = cast(first[at[0], tap[0], *here], wide), cast(second[at[0], tap[0], *there], wide)
        return a * b if is_multiply else expr.absolute(a - b)

    def element(at: Shape) -> Expr:
        total = build.over("sum", patch, lambda tap: term(at, tap))
        return cast(total / number(dims.product(patch), wide), first.dtype)

    result = build.compute([batch, side, side, *steps], element)
    return build.reshape(result, [batch, side * side, *steps])
