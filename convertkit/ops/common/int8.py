"""What the quantised operators share: ranges, scales, rounding and the forms of a result.

A quantised value is three tensors: its integer codes, and the two ends of the range that they
stand for. A scale is codes per unit. One ulp in a scale can change a code, so every formula here
and in its callers keeps MXNet's order of operations.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Constant, Tensor

SPAN = {"int8": 127.5, "uint8": 255.5}  # the code that a range's magnitude maps to
SPAN_32 = 2.0**31  # the same for int32
BYTES = tuple(SPAN)
_LARGEST_INT32 = 2**31 - 128  # the largest int32 that float32 holds exactly


def expect_dtype(x: Tensor, *allowed: str) -> None:
    if x.dtype not in allowed:
        raise Refusal(f"{x} must be {' or '.join(allowed)}")


def scalar(value: Expr) -> Expr:
    """`value`, computed once for all the elements that use it."""
    return build.compute([1], lambda _: value)[0]


def scale_for(dtype: str, magnitude: Expr) -> Expr:
    """The scale of codes that reach `magnitude`. MXNet gives all zeros a large, finite one."""
    return expr.select(expr.equal(magnitude, 0), SPAN_32, SPAN[dtype] / magnitude)


def dequantizing_factor(first: Expr, second: Expr) -> Expr:
    """The real value of 1 in a product of codes with these scales. MXNet divides in float64."""
    return cast(1 / cast(first, "float64") / cast(second, "float64"), "float32")


class Range(NamedTuple):
    """The least and the greatest real value that codes stand for, each of shape [1]."""

    lo: Tensor
    hi: Tensor

    @staticmethod
    def of(lo: Tensor, hi: Tensor) -> Range:
        expect_dtype(lo, "float32")
        expect_dtype(hi, "float32")
        return Range(build.reshape(lo, [1]), build.reshape(hi, [1]))

    @staticmethod
    def fixed(least: float, most: float) -> Range:
        """A known range. Its ends are weights, so layers that differ only in them share kernels."""

        def weight(end: float) -> Tensor:
            with np.errstate(over="ignore"):
                array = np.array([end], np.float32)
            return Tensor([1], "float32", Constant(lambda: array))

        return Range(weight(least), weight(most))

    @staticmethod
    def symmetric(magnitude: Expr) -> Range:
        hi = build.compute([1], lambda _: magnitude)
        return Range(build.elementwise(lambda x: -x, hi), hi)

    @property
    def magnitude(self) -> Expr:
        return scalar(expr.maximum(call("fabs", self.lo[0]), call("fabs", self.hi[0])))

    def scale(self, dtype: str) -> Expr:
        return scalar(scale_for(dtype, self.magnitude))


def calibration(least: float | None, most: float | None) -> Range | None:
    """The range in a node's attributes. It counts only if both ends are there."""
    if least is None or most is None:
        return None
    return Range.fixed(least, most)


def product_range(first: Expr, second: Expr, unsigned: bool) -> Range:
    """The range of int32 products of codes with these magnitudes. `unsigned` if one is uint8."""
    return Range.symmetric((first / 127) * (second / (255 if unsigned else 127)) * SPAN_32)


class Inputs:
    """Hands out a node's inputs in order, for operators whose attributes say which are there."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors, self._taken = tensors, 0

    def take(self, *dtypes: str) -> Tensor:
        if self._taken == len(self._tensors):
            raise Refusal(f"its attributes call for more than its {self._taken} inputs")
        tensor = self._tensors[self._taken]
        expect_dtype(tensor, *dtypes)
        self._taken += 1
        return tensor

    def vector(self, size: int, *dtypes: str) -> Tensor:
        return build.reshape(self.take(*dtypes), [size])

    def range(self) -> Range:
        return Range.of(self.take("float32"), self.take("float32"))

    def finish(self) -> None:
        if self._taken < len(self._tensors):
            raise Refusal(f"its attributes call for {self._taken} inputs, not {len(self._tensors)}")


def saturated(x: Expr, dtype: str) -> Expr:
    """A float as an integer, truncated and held within the type's range. NaN is the lowest."""
    least, most = expr.exact_range(dtype)
    most = min(most, _LARGEST_INT32)
    return cast(expr.select(x > least, expr.select(x < most, x, most), least), dtype)


def rounded(x: Expr, dtype: str) -> Expr:
    """How oneDNN stores a float32 as `dtype`: ties go to the even code, and the ends saturate."""
    return x if dtype == "float32" else saturated(call("nearbyint", x), dtype)


def stored(values: Tensor, dtype: str) -> Tensor:
    return build.elementwise(lambda x: rounded(x, dtype), values)


def rescaled(codes: Tensor, scale: Expr, dtype: str) -> Tensor:
    return build.elementwise(lambda x: rounded(cast(x, "float32") * scale, dtype), codes)


def unfused_product(a: Expr, b: Expr) -> Expr:
    """`a * b`, rounded before it is added to anything.

    LLVM and NVRTC would fuse a plain product with the sum after it. The select keeps them apart.
    """
    return expr.select(expr.is_nan(a * b), math.nan, a * b)


def as_int32(codes: Tensor) -> Tensor:
    """Codes as int32, the type of their accumulators."""
    return build.view(codes.shape, lambda at: cast(codes[at], "int32"))


@dataclass(frozen=True)
class Output:
    """The form of a quantised result: floats, calibrated bytes, or else its int32 accumulators."""

    dtype: str
    calibrated: Range | None

    @staticmethod
    def of(floats: bool, least: float | None, most: float | None, unsigned: bool = False) -> Output:
        calibrated = calibration(least, most)
        if calibrated and floats:
            raise Refusal("it has both enable_float_output and a calibrated range for its output")
        if calibrated:
            return Output("uint8" if unsigned else "int8", calibrated)
        return Output("float32" if floats else "int32", None)

    @property
    def scale(self) -> Expr:
        """The scale of calibrated bytes, and 1 for the other forms."""
        return self.calibrated.scale(self.dtype) if self.calibrated else expr.const(1, "float32")

    def overwriting(self, values: Tensor, addend: Tensor) -> Tensor:
        """A fused sum's result. Bytes are stored in the addend, so they saturate as its type."""
        if not self.calibrated:
            return values
        return build.cast(stored(values, addend.dtype), self.dtype)

    def results(self, values: Tensor, accumulator_range: Range | None) -> list[Tensor]:
        """The node's outputs, from values that are scaled but not yet rounded."""
        if values.dtype != self.dtype:
            values = stored(values, self.dtype)
        span = accumulator_range if self.dtype == "int32" else self.calibrated
        return [values, *(span or ())]


def scaled_accumulators(
    accumulators: Tensor, bias: Tensor | None, scales: Tensor | None, axis: int
) -> Tensor:
    """`(accumulators + bias) * scales` in float32, with the channels along `axis`."""

    def element(at: Shape) -> Expr:
        total = cast(accumulators[at], "float32")
        if bias is not None:
            total += cast(bias[at[axis]], "float32")
        return total if scales is None else total * scales[at[axis]]

    return build.compute(accumulators.shape, element)
