"""Evenly spaced values, grids of indices and window functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from convertkit.graph.attributes import DType, Ints
from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast, const
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Constant, Tensor
from convertkit.ops.registry import at_least, converter
from convertkit.ops.shape import stack

Floats = NDArray[np.float64]


def table(size: int, dtype: str, values: Callable[[Floats], NDArray[Any]]) -> Tensor:
    """A constant vector: `values` of the positions 0, 1, ... in float64.

    A kernel may fuse a product with a sum, and so round once where MXNet rounds twice. That matters
    for values that are then truncated or compared.
    """
    require(size, f"the result would have the negative size {size}")

    def make() -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return values(np.arange(size, dtype=np.float64)).astype(dtype)

    return Tensor([size], dtype, Constant(make))


def _spaced(positions: Floats, start: float, stop: float, endpoint: bool) -> Floats:
    steps = len(positions) - endpoint
    return float(start) + positions * ((float(stop) - float(start)) / steps if steps > 0 else 0.0)


@converter("_linspace", ignore=["ctx"])
def linspace(
    *, start: float, stop: float, num: int, endpoint: bool = True, dtype: DType | None = None
) -> Tensor:
    return table(num, dtype or "float32", lambda n: _spaced(n, start, stop, endpoint))


@converter("_npi_linspace", ignore=["ctx"])
def numpy_linspace(
    *,
    num: int,
    start: float | None = None,
    stop: float | None = None,
    start_int: int = 0,
    stop_int: int = 0,
    start_uint: str = "0",
    stop_uint: str = "0",
    start_double: float = 0.0,
    stop_double: float = 0.0,
    value_type: Literal[0, 1, 2] = 0,
    endpoint: bool = True,
    dtype: DType | None = None,
) -> Tensor:
    """1.x saves `start` and `stop`. 2.0 saves three of each, and stores the ends exactly."""
    if start is not None and stop is not None:
        return linspace(start=start, stop=stop, num=num, endpoint=endpoint, dtype=dtype)
    if start is not None or stop is not None:
        raise Refusal("it needs both start and stop")
    first, last = (start_int, stop_int) if value_type == 0 else (start_double, stop_double)
    if value_type == 1:
        first, last = _unsigned(start_uint), _unsigned(stop_uint)
    result = dtype or "float32"

    def values(positions: Floats) -> NDArray[Any]:
        spaced = _spaced(positions, first, last, endpoint).astype(result)
        if endpoint:
            spaced[-1:] = np.array(last).astype(result)
        spaced[:1] = np.array(first).astype(result)
        return spaced

    return table(num, result, values)


def _unsigned(text: str) -> int:
    """These may exceed the range of an integer attribute."""
    if not text.isdecimal() or len(text) > 20 or int(text) >= 2**64:
        raise Refusal(f"'{text[:60]}' is not an unsigned 64-bit integer")
    return int(text)


@converter("_npi_logspace", ignore=["ctx"])
def logspace(
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: DType | None = None,
) -> Tensor:
    exponents = table(num, "float64", lambda n: _spaced(n, start, stop, endpoint))
    powers = build.elementwise(lambda x: expr.call("pow", const(base, "float64"), x), exponents)
    return build.cast(powers, dtype or "float32")


@converter("_npi_indices", ignore=["ctx"], check=at_least(0, "dimensions"))
def indices(*, dimensions: Ints, dtype: DType | None = None) -> Tensor:
    def grid(axis: int) -> Tensor:
        return build.view(dimensions, lambda at: expr.number(at[axis], dtype or "int64"))

    if not dimensions:
        raise Refusal("dimensions must not be empty")
    return stack(*map(grid, range(len(dimensions))))


_PI = np.float32(math.pi)  # as MXNet holds it, for every dtype


def _cosine_window(name: str, mean: float, *harmonics: float) -> None:
    @converter(name, ignore=["ctx"])
    def convert(*, M: int, dtype: DType | None = None) -> Tensor:
        result = dtype or "float32"
        if not expr.is_float(result):
            raise Refusal(f"a window must be floating point, not {result}")
        if M <= 1:
            return build.full([max(M, 0)], 1, result)

        def element(at: Shape) -> Expr:
            total = const(mean, result)
            for n, weight in enumerate(harmonics, 1):
                angle = expr.number(at[0], "float32") * float(2 * n * _PI) / (M - 1)
                total += weight * expr.call("cos", cast(angle, result))
            return total

        return build.compute([M], element)


_cosine_window("_npi_hanning", 0.5, -0.5)
_cosine_window("_npi_hamming", 0.54, -0.46)
_cosine_window("_npi_blackman", 0.42, -0.5, 0.08)
