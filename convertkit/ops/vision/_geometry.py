"""Geometry of bounding boxes: their two formats, overlaps, and offsets from anchors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from convertkit.ir import expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr, Operand
from convertkit.ir.tensor import Tensor

Format = Literal["corner", "center"]


def larger(a: Expr, b: Operand) -> Expr:
    """The maximum, and `b` if either is NaN."""
    return expr.select(a > b, a, b)


def smaller(a: Expr, b: Operand) -> Expr:
    """The minimum, and `b` if either is NaN."""
    return expr.select(a < b, a, b)


def one_of(index: Dim, values: Sequence[Expr]) -> Expr:
    """`values[index]`. All of them are computed."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    first, second = one_of(index, values[:half]), one_of(index - half, values[half:])
    return expr.select(expr.below(index, half), first, second)


def four(x: Tensor, row: Sequence[Dim], start: Dim = 0) -> list[Expr]:
    """The four coordinates of a box, which start at column `start` of a row."""
    return [x[*row, start + n] for n in range(4)]


class Box(NamedTuple):
    left: Expr
    top: Expr
    right: Expr
    bottom: Expr

    @classmethod
    def around(cls, x: Expr, y: Expr, width: Expr, height: Expr) -> Box:
        return cls(x - width * 0.5, y - height * 0.5, x + width * 0.5, y + height * 0.5)

    @classmethod
    def of(cls, values: Sequence[Expr], format: Format) -> Box:
        return cls(*values) if format == "corner" else cls.around(*values)

    @property
    def width(self) -> Expr:
        return self.right - self.left

    @property
    def height(self) -> Expr:
        return self.bottom - self.top

    def centered(self) -> list[Expr]:
        x, y = (self.left + self.right) * 0.5, (self.top + self.bottom) * 0.5
        return [x, y, self.width, self.height]

    def intersection(self, other: Box, inclusive: bool = False) -> Expr:
        """The shared area. With `inclusive`, right and bottom are a box's last pixels."""
        width = smaller(self.right, other.right) - larger(self.left, other.left)
        height = smaller(self.bottom, other.bottom) - larger(self.top, other.top)
        if inclusive:
            width, height = width + 1, height + 1
        return larger(width, 0) * larger(height, 0)


def area(values: Sequence[Expr], format: Format) -> Expr:
    """The area of a box, and 0 if its width or height is negative."""
    *_, width, height = values if format == "center" else Box(*values).centered()
    return expr.select((width < 0) | (height < 0), 0, width * height)


def decoded(anchor: Sequence[Expr], offsets: Sequence[Expr]) -> Box:
    """A centered anchor, moved by shares of its size and scaled by exponentials."""
    (x, y, width, height), (dx, dy, dw, dh) = anchor, offsets
    sizes = expr.call("exp", dw) * width, expr.call("exp", dh) * height
    return Box.around(dx * width + x, dy * height + y, *sizes)


def comparable(x: Expr) -> Expr:
    """`x` in the dtype in which it meets a float32 threshold."""
    return expr.cast(x, expr.widened(x.dtype))
