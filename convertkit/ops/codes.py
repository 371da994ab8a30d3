"""What the quantised operators share: ranges, scales, rounding and integer products.

A quantised value is three tensors: its integer codes, and the two ends of the range that they
stand for. A scale is codes per unit. One ulp in a scale can change a code, so every formula here
and in its callers keeps MXNet's order of operations.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convertkit.graph.attributes import Ints
from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.program import Refusal, require, same_size
from convertkit.ir.tensor import Constant, Tensor
from convertkit.ops import linalg, shape
from convertkit.ops.slicing import padded

SPAN = {"int8": 127.5, "uint8": 255.5}  # the code that a range's magnitude maps to
SPAN_32 = 2.0**31
BYTES = tuple(SPAN)
_LARGEST_INT32 = 2**31 - 128  # that float32 holds


def expect_dtype(x: Tensor, *allowed: str) -> None:
    if x.dtype not in allowed:
        raise Refusal(f"{x} must be {' or '.join(allowed)}")


def scalar(value: Expr) -> Expr:
    """`value`, computed once for all the elements that use it."""
    return build.compute([1], lambda _: value)[0]


def scale_for(dtype: str, magnitude: Expr) -> Expr:
    """The scale of codes that reach `magnitude`. MXNet gives all zeros a large, finite one."""
    return expr.select(expr.equal(magnitude, 0), SPAN_32, SPAN[dtype] / magnitude)


def step(first: Expr, second: Expr) -> Expr:
    """What 1 stands for in a product of codes with these scales. MXNet divides in float64."""
    return cast(1 / cast(first, "float64") / cast(second, "float64"), "float32")


class Range(NamedTuple):
    lo: Tensor
    hi: Tensor

    @staticmethod
    def of(lo: Tensor, hi: Tensor) -> Range:
        expect_dtype(lo, "float32")
        expect_dtype(hi, "float32")
        return Range(build.reshape(lo, [1]), build.reshape(hi, [1]))

    @staticmethod
    def fixed(least: float, most: float) -> Range:
        """The ends are weights, not literals, so layers that differ only in them share kernels."""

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
    """The range of int32 products of codes with these magnitudes, if either kind is `unsigned`."""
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


def product(a: Expr, b: Expr) -> Expr:
    """`a * b`, rounded before it is added to anything.

    LLVM and NVRTC would fuse a plain product with the sum after it. The select keeps them apart.
    """
    return expr.select(expr.is_nan(a * b), math.nan, a * b)


def widened(codes: Tensor) -> Tensor:
    """Codes as int32, which is what their products are summed in."""
    return build.view(codes.shape, lambda at: cast(codes[at], "int32"))


def dense(data: Tensor, weight: Tensor, num_hidden: int, flatten: bool) -> Tensor:
    """The int32 sums of a fully connected layer on codes."""
    rows = widened(shape.flatten(data) if flatten else data)
    return linalg.fully_connected(
        rows, widened(weight), num_hidden=num_hidden, no_bias=True, flatten=False
    )


def convolution(
    data: Tensor,
    weight: Tensor,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints,
    dilate: Ints,
    pad: Ints,
    num_group: int,
) -> Tensor:
    """The int32 sums of a convolution on codes, with the channels first."""
    build.expect_ndim(data, 3, 4, 5)
    rank = data.ndim - 2
    stride, dilate, pad = stride or (1,) * rank, dilate or (1,) * rank, pad or (0,) * rank
    if any(len(values) != rank for values in (kernel, stride, dilate, pad)):
        raise Refusal(
            f"kernel, stride, dilate and pad need a value for each spatial axis of {data}"
        )
    inner, outer = data.shape[1] // num_group, num_filter // num_group
    same_size(inner * num_group, data.shape[1])
    same_size(outer * num_group, num_filter)
    build.expect_shape(weight, [num_filter, inner, *kernel])
    data = widened(padded(data, [(p, p) for p in (0, 0, *pad)], "constant", 0))
    space = []
    for size, k, d, s in zip(data.shape[2:], kernel, dilate, stride, strict=True):
        reach = (k - 1) * d + 1
        require(size - reach, f"the window of {reach} must fit into the padded size {size}")
        space.append((size - reach) // s + 1)

    def term(at: Shape, tap: Shape) -> Expr:
        where = (o * s + t * d for o, s, t, d in zip(at[2:], stride, tap[1:], dilate, strict=True))
        x = data[at[0], at[1] // outer * inner + tap[0], *where]
        return x * cast(weight[at[1], *tap], "int32")

    return build.compute(
        [data.shape[0], num_filter, *space],
        lambda at: build.over("sum", [inner, *kernel], lambda tap: term(at, tap)),
    )
