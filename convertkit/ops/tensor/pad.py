"""`Pad`, and NumPy's `pad`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.build import put
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import converter


def padded(data: Tensor, widths: Sequence[Ints], mode: str, value: float) -> Tensor:
    if len(widths) != data.ndim or any(len(pair) != 2 or min(pair) < 0 for pair in widths):
        raise Refusal(f"pad_width={tuple(widths)} must hold two widths for each axis of {data}")
    for axis, (before, after) in enumerate(widths):
        if before or after:
            data = _pad_axis(data, axis, before, after, mode, value)
    return data


def _pad_axis(data: Tensor, axis: int, before: int, after: int, mode: str, value: float) -> Tensor:
    size = data.shape[axis]
    if mode != "constant":
        require(size - 1, f"an empty axis cannot be padded with mode '{mode}'")

    def element(at: Shape) -> Expr:
        index = at[axis] - before
        if mode == "edge":
            return data[put(at, axis, dims.clamp(index, 0, size - 1))]
        if mode in ("reflect", "symmetric"):
            period = 2 * size - 2 if mode == "reflect" else 2 * size
            forward = index % period
            back = period - forward - (mode == "symmetric")
            return data[put(at, axis, dims.clamp(dims.minimum(forward, back), 0, size - 1))]
        outside = expr.const(value, data.dtype)
        if mode != "constant":
            outside = build.along(
                "max" if mode == "maximum" else "min", data, at, [axis], lambda x: x
            )
        inside = expr.below(-1, index) & expr.below(index, size)
        return expr.branch(inside, data[put(at, axis, index)], outside)

    return build.compute(put(data.shape, axis, before + size + after), element)


@converter("Pad", "pad", "_npx_pad")
def pad(
    data: Tensor,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: Ints,
    constant_value: float = 0.0,
) -> Tensor:
    pairs = [pad_width[n : n + 2] for n in range(0, len(pad_width), 2)]
    return padded(data, pairs, mode, constant_value)


@converter("_npi_pad")
def numpy_pad(
    data: Tensor,
    *,
    pad_width: tuple[Ints, ...],
    mode: Literal["constant", "edge", "reflect", "symmetric", "maximum", "minimum"] = "constant",
    constant_values: float = 0.0,
    constant_value: float = 0.0,
    reflect_type: Literal["even"] = "even",
) -> Tensor:
    if data.ndim == 1 and len(pad_width) == 2:
        pad_width = (pad_width[0] + pad_width[1],)
    return padded(data, pad_width, mode, constant_values or constant_value)
