"""The constants that one weight matrix of a dense layer is stored as."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from convertkit.ir import dims, expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr
from convertkit.ir.tensor import Array, Constant, Tensor
from convertkit.passes import rotation
from convertkit.passes.operands import check_weights
from convertkit.passes.packing import Floats, WeightFormat

_Maker = Callable[[], Array]


@dataclass(frozen=True)
class Matrix:
    packed: Tensor
    scales: Tensor  # for int8: the scale of each output channel
    sums: Tensor  # for int8: the sum of each channel's rounded weights
    factors: Tensor  # if it is rotated: what each block of the input is multiplied by


class _Arrays:
    """Makes a matrix's arrays on demand. Scales and sums are cached, to rotate only once."""

    def __init__(
        self, layout: WeightFormat, values: _Maker, gain: _Maker | None, name: str
    ) -> None:
        self._layout, self._values, self._gain, self._name = layout, values, gain, name
        self._scales_and_sums: tuple[Floats, Floats] | None = None

    @functools.cached_property
    def factors(self) -> Floats:
        gain = self._gain() if self._gain else None
        return rotation.input_factors(np.asarray(self._values(), np.float32), gain)

    def _stored_values(self) -> Floats:
        """The matrix as it is packed: rotated if the layout says so, and in int8 as codes."""
        layout, matrix = self._layout, np.asarray(self._values(), np.float32)
        if layout.rotated:
            matrix = rotation.rotated_weights(matrix, self.factors)
        check_weights(layout, matrix, self._name)
        if layout.weights != "int8":
            return matrix
        scales = layout.scales(matrix)
        codes = layout.codes(matrix, scales)
        self._scales_and_sums = scales, codes.sum(axis=1) * scales
        return codes

    def packed(self) -> Array:
        return self._layout.in_panels(self._stored_values())

    def scales_and_sums(self) -> tuple[Floats, Floats]:
        if self._scales_and_sums is None:
            self._stored_values()
        assert self._scales_and_sums is not None
        return self._scales_and_sums


def packed_matrix(
    layout: WeightFormat, shape: tuple[int, ...], values: _Maker, gain: _Maker | None, name: str
) -> Matrix:
    """`values` gives the matrix, whose `shape` is outputs by inputs. `gain` gives its input's."""
    (outputs, inputs), arrays = shape, _Arrays(layout, values, gain, name)

    def floats(kind: str, its_shape: tuple[int, ...], make: Callable[[], Floats]) -> Tensor:
        return Tensor(its_shape, "float32", Constant(make), f"{name}.{kind}")

    return Matrix(
        Tensor(layout.shape(outputs, inputs), layout.word, Constant(arrays.packed), name),
        floats("scales", (outputs,), lambda: arrays.scales_and_sums()[0]),
        floats("sums", (outputs,), lambda: arrays.scales_and_sums()[1]),
        floats("factors", rotation.blocks(inputs), lambda: arrays.factors),
    )


def unpacked(packed: Array) -> Floats:
    """The matrix that panels of floats hold, with its padding. An int32 word is two bfloat16."""
    rows = np.ascontiguousarray(packed.transpose(0, 2, 1)).reshape(-1, packed.shape[1])
    return (rows.view(ml_dtypes.bfloat16) if rows.dtype == np.int32 else rows).astype(np.float32)


def unpacked_weight(packed: Tensor, output: Dim, position: Dim) -> Expr:
    """One element of `unpacked`, as an expression."""
    (width,) = dims.fixed(packed.shape[2:])
    panel, column = dims.divide(output, width)
    if packed.dtype != "int32":
        return expr.cast(packed[panel, position, column], "float32")
    pair, half = dims.divide(position, 2)
    return widened_half(packed[panel, pair, column], half)


def widened_half(word: Expr, half: Dim) -> Expr:
    """The first or the second bfloat16 of a word, as float32. It multiplies, to need no branch."""
    to_the_top = expr.number(0x10000 - 0xFFFF * half, "int32")
    return expr.reinterpret(word * to_the_top & -0x10000, "float32")
