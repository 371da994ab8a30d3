"""Reads an image between its pixels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from convertkit.ir import build, expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr, cast, number


class Tap(NamedTuple):
    """One of the pixels along an axis that a position is interpolated from."""

    pixel: Dim  # always within the axis
    weight: Expr
    counts: Expr  # if false, the pixel is read as 0


def nearest_two(position: Expr, size: Dim, outside: Literal["zero", "edge"]) -> list[Tap]:
    """The taps of linear interpolation, on an axis that is not empty."""
    before = expr.call("floor", position)
    fraction, taps = position - before, []
    for pixel, weight in ((before, 1 - fraction), (before + 1, fraction)):
        inside = (pixel >= 0) & (pixel < number(size, position.dtype))
        counts = inside if outside == "zero" else expr.const(True, "bool")
        taps.append(Tap(build.position(pixel, size), weight, counts))
    return taps


def interpolate(
    read: Callable[[Dim, Dim], Expr], rows: Sequence[Tap], columns: Sequence[Tap], dtype: str
) -> Expr:
    """The weighted sum, in `dtype`, of `read(y, x)`: along each row, and then over the rows."""

    def weighted(taps: Sequence[Tap], value: Callable[[Dim], Expr]) -> Expr:
        terms = (expr.select(x.counts, value(x.pixel), 0) * cast(x.weight, dtype) for x in taps)
        return functools.reduce(operator.add, terms)

    return weighted(rows, lambda y: weighted(columns, lambda x: cast(read(y, x), dtype)))
