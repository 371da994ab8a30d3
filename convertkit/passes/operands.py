"""Converts the input of a product with packed weights to what the microkernel multiplies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convertkit.errors import CheckFailed
from convertkit.ir import expr
from convertkit.ir.dims import Axis, Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.nodes import ReduceKind, Truncate
from convertkit.ir.tensor import Array, Map, Tensor, indices
from convertkit.passes.packing import Floats, WeightFormat, bfloat16_bits


def computed(shape: Shape, element: Callable[[Shape], Expr], name: str) -> Tensor:
    """A new map. Unlike `build.compute`, this adds no run-time check of its sizes."""
    axes = tuple(map(Axis, shape))
    body = element(indices(axes))
    return Tensor(shape, body.dtype, Map(axes, body), name)


def check_weights(layout: WeightFormat, matrix: Floats, name: str) -> None:
    largest = {"float16": 65504.0, "int8": float(np.finfo(np.float32).max)}.get(layout.weights)
    if largest and not max(matrix.max(), -matrix.min()) <= largest:
        raise CheckFailed(f"the weight '{name}' has values that {layout.weights} cannot hold")


def packed_weights(layout: WeightFormat, matrix: Floats, name: str) -> Array:
    check_weights(layout, matrix, name)
    return layout.pack(matrix)


def rounded(value: Expr, activations: str) -> Expr:
    """`value` rounded to the float format `activations`. Float16 saturates."""
    if activations == "bfloat16":
        return bfloat16_bits(value)
    if activations == "float16":
        return cast(expr.minimum(expr.maximum(value, -65504), 65504), "float16")
    return value


def quantized(value: Expr, least: Expr, scale: Expr, dtype: str) -> Expr:
    """The nearest integer code of `value`, where a code stands for `least + code * scale`."""
    scaled = (value - least) * (1 / expr.binary("max", scale, 1e-30)) + 0.5
    return cast(Truncate("int32", scaled), dtype)


@dataclass(frozen=True)
class Ranges:
    """Dynamic, asymmetric quantization: each row of an input has its own minimum and scale."""

    least: Tensor
    scale: Tensor

    @classmethod
    def measure(
        cls, rows: Shape, extreme: Callable[[ReduceKind, Shape], Expr], levels: int, name: str
    ) -> Ranges:
        least = computed(rows, lambda row: extreme("min", row), name)
        return cls(
            least, computed(rows, lambda row: (extreme("max", row) - least[row]) / levels, name)
        )

    def quantized(self, value: Expr, row: Shape, dtype: str) -> Expr:
        return quantized(value, self.least[row], self.scale[row], dtype)

    def restored(self, total: Expr, row: Shape, weight_scale: Expr, weight_sum: Expr) -> Expr:
        """Dequantizes an int32 accumulator."""
        return (
            cast(total, "float32") * self.scale[row] * weight_scale + self.least[row] * weight_sum
        )
