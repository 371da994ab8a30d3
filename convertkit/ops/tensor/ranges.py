"""Evenly spaced values: `arange`, `linspace` and `logspace`."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from convertkit.graph.attributes import DType
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr, const
from convertkit.ir.program import Refusal, unknown_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.floats import Float64s, table
from convertkit.ops.registry import at_least, converter


def _progression(position: Dim, start: float, step: float, dtype: str) -> Expr:
    first, stride = expr.const(start, dtype), expr.const(step, dtype)
    if all(float(x).is_integer() and abs(x) < 2**31 for x in (start, step)):
        return expr.number(int(start) + position * int(step), dtype)
    return first + expr.number(position, dtype) * stride


@converter("_arange", "_npi_arange", ignore=["ctx"], check=at_least(1, "repeat"))
def arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    if stop is None and infer_range:
        size = unknown_size(0)
    else:
        start, stop = (0.0, start) if stop is None else (start, stop)
        if step == 0 or not math.isfinite((stop - start) / step):
            raise Refusal(f"the range from {start} to {stop} by {step} has no end")
        size = max(math.ceil((stop - start) / step), 0) * repeat
    return build.view(
        [size], lambda at: _progression(at[0] // repeat, start, step, dtype or "float32")
    )


@converter("_contrib_arange_like", "_npx_arange_like", ignore=["ctx"], check=at_least(1, "repeat"))
def arange_like(
    data: Tensor, *, start: float = 0.0, step: float = 1.0, repeat: int = 1, axis: int | None = None
) -> Tensor:
    shape = data.shape if axis is None else (data.shape[build.axis_of(axis, data.ndim)],)
    return build.view(
        shape, lambda at: _progression(dims.flatten(at, shape) // repeat, start, step, data.dtype)
    )


def _spaced(positions: Float64s, start: float, stop: float, endpoint: bool) -> Float64s:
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

    def values(positions: Float64s) -> NDArray[Any]:
        spaced = _spaced(positions, first, last, endpoint).astype(result)
        if endpoint:
            spaced[-1:] = np.array(last).astype(result)
        spaced[:1] = np.array(first).astype(result)
        return spaced

    return table(num, result, values)


def _unsigned(text: str) -> int:
    """Parses a uint64 attribute, which may exceed the range of an `int` one."""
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
