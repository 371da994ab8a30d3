"""Geometry of bounding boxes: overlaps, anchors, and offsets from anchors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, Operand
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.registry import Attributes, converter

Format = Literal["corner", "center"]
Floats = tuple[float, ...]


def single(value: float) -> float:
    """An attribute as MXNet holds it, in float32 whatever the dtype of the data."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def larger(a: Expr, b: Operand) -> Expr:
    """`b` if either is NaN."""
    return expr.select(a > b, a, b)


def smaller(a: Expr, b: Operand) -> Expr:
    """`b` if either is NaN."""
    return expr.select(a < b, a, b)


def one_of(index: Dim, values: Sequence[Expr]) -> Expr:
    """`values[index]`. All of them are computed."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    first, second = one_of(index, values[:half]), one_of(index - half, values[half:])
    return expr.select(expr.below(index, half), first, second)


def four(x: Tensor, row: Sequence[Dim], start: Dim = 0) -> list[Expr]:
    """Four neighbours on the last axis."""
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
    """0 for a box that is inside out."""
    *_, width, height = values if format == "center" else Box(*values).centered()
    return expr.select((width < 0) | (height < 0), 0, width * height)


def decoded(anchor: Sequence[Expr], offsets: Sequence[Expr]) -> Box:
    """A centered anchor, moved by shares of its size and scaled by exponentials."""
    (x, y, width, height), (dx, dy, dw, dh) = anchor, offsets
    sizes = expr.call("exp", dw) * width, expr.call("exp", dh) * height
    return Box.around(dx * width + x, dy * height + y, *sizes)


def _expect_boxes(x: Tensor) -> None:
    if x.ndim < 2:
        raise Refusal(f"{x} must have at least 2 dimensions")
    build.expect_shape(x, (*x.shape[:-1], 4))


@converter("_contrib_box_iou", "_npx_box_iou")
def box_iou(lhs: Tensor, rhs: Tensor, *, format: Format = "corner") -> Tensor:
    dtypes.floating(lhs, rhs)
    _expect_boxes(lhs)
    _expect_boxes(rhs)

    def element(at: Shape) -> Expr:
        a, b = four(lhs, at[: lhs.ndim - 1]), four(rhs, at[lhs.ndim - 1 :])
        shared = Box.of(a, format).intersection(Box.of(b, format))
        return expr.select(shared <= 0, 0, shared / (area(a, format) + area(b, format) - shared))

    return build.compute((*lhs.shape[:-1], *rhs.shape[:-1]), element)


@converter("_contrib_box_decode", "_npx_box_decode")
def box_decode(
    data: Tensor,
    anchors: Tensor,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: Format = "center",
) -> Tensor:
    dtypes.floating(data, anchors)
    build.expect_ndim(data, 3)
    _expect_boxes(data)
    _expect_boxes(anchors)
    anchors = build.reshape(anchors, [data.shape[1], 4])
    stds = [single(std) for std in (std0, std1, std2, std3)]

    def element(at: Shape) -> Expr:
        batch, box, side = at
        offsets = [x * std for x, std in zip(four(data, [batch, box]), stds, strict=True)]
        if single(clip) > 0:
            offsets[2:] = (smaller(x, single(clip)) for x in offsets[2:])
        anchor = four(anchors, [box])
        anchor = anchor if format == "center" else Box(*anchor).centered()
        return one_of(side, decoded(anchor, offsets))

    return build.compute(data.shape, element)


@converter("_contrib_box_encode", "_npx_box_encode")
def box_encode(
    samples: Tensor, matches: Tensor, anchors: Tensor, refs: Tensor, means: Tensor, stds: Tensor
) -> list[Tensor]:
    dtype = dtypes.floating(samples, matches, anchors, refs, means, stds)
    build.expect_ndim(samples, 2)
    build.expect_ndim(refs, 3)
    build.expect_shape(matches, samples.shape)
    shape = build.expect_shape(anchors, (*samples.shape, 4))
    build.expect_shape(refs, (shape[0], refs.shape[1], 4))
    build.expect_shape(means, [4])
    build.expect_shape(stds, [4])

    def target(at: Shape) -> Expr:
        batch, box, side = at
        match = build.bounded_index(matches[batch, box], refs.shape[1], "clip", samples.count)
        x, y, width, height = Box(*four(anchors, [batch, box])).centered()
        to_x, to_y, to_width, to_height = Box(*four(refs, [batch, match])).centered()
        offsets = [(to_x - x) / width, (to_y - y) / height]
        offsets += [expr.call("log", to_width / width), expr.call("log", to_height / height)]
        normalized = (one_of(side, offsets) - means[side]) / stds[side]
        return expr.select(samples[batch, box] > 0.5, normalized, 0)

    masks = build.compute(shape, lambda at: expr.cast(samples[at[:2]] > 0.5, dtype))
    return [build.compute(shape, target), masks]


def _check_priors(values: Attributes) -> None:
    steps, offsets = values["steps"], values["offsets"]
    if not values["sizes"] or not values["ratios"]:
        raise Refusal("sizes and ratios must not be empty")
    if len(steps) != 2 or not steps[0] * steps[1] >= 0:
        raise Refusal(f"steps={steps} must be two numbers of one sign")
    if len(offsets) != 2 or not all(0 <= offset <= 1 for offset in offsets):
        raise Refusal(f"offsets={offsets} must be two numbers from 0 to 1")


@converter("_contrib_MultiBoxPrior", "_npx_multibox_prior", check=_check_priors)
def multibox_prior(
    data: Tensor,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    """Each pixel has every size at the first ratio, then the first size at the other ratios."""
    dtype = dtypes.floating(data)
    if data.ndim < 4:
        raise Refusal(f"{data} must have at least 4 dimensions")
    grid = data.shape[2:4]
    require(dims.product(grid) - 1, "the feature map must not be empty")
    height, width = (expr.number(size, "float32") for size in grid)
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]

    def element(at: Shape) -> Expr:
        row, column, kind, side = at
        size, ratio = (
            one_of(kind, [expr.const(x, "float32") for x in values])
            for values in zip(*kinds, strict=True)
        )
        step_y, step_x = steps if min(steps) > 0 else (1 / height, 1 / width)
        y = (expr.number(row, "float32") + offsets[0]) * step_y
        x = (expr.number(column, "float32") + offsets[1]) * step_x
        root = expr.call("sqrt", ratio)
        edge = one_of(side, Box.around(x, y, size * height / width * root, size / root))
        return expr.cast(expr.minimum(expr.maximum(edge, 0), 1) if clip else edge, dtype)

    priors = build.compute([*grid, len(kinds), 4], element)
    return build.reshape(priors, [1, dims.product(grid) * len(kinds), 4])
