"""OpenCV's five ways to resize an image, which is HWC, or a batch of them, which is NHWC."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, cast, number
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import at_least, converter
from convertkit.ops.vision._interpolation import Tap, interpolate, nearest_two

Interpolation = Literal[0, 1, 2, 3, 4]  # OpenCV's numbers
_NEAREST, _LINEAR, _CUBIC, _AREA, _LANCZOS = range(5)
_FIXED_ONE = 2048  # OpenCV weighs bytes in fixed point, with 11 bits after the point
_LEAST_OVERLAP = 1e-3  # of a pixel; OpenCV leaves smaller slivers out of an area


def _step(size: Dim, new_size: Dim) -> Expr:
    """Old pixels for each new one. OpenCV inverts the opposite ratio, which rounds differently."""
    return 1 / (number(new_size, "float64") / number(size, "float64"))


def _centres(size: Dim, new_size: Dim) -> Tensor:
    """Where the centre of each new pixel lies among the old."""
    step = _step(size, new_size)
    return build.compute(
        [new_size], lambda at: cast((number(at[0], "float64") + 0.5) * step - 0.5, "float32")
    )


class _Filter(NamedTuple):
    """Along one axis, each new pixel is a weighted sum of consecutive old ones."""

    first: Tensor  # [new size]; pixels beyond the edges repeat them
    weights: Tensor  # [new size, taps]


def _cubic(distance: Expr) -> Expr:
    """Keys's cubic convolution, with OpenCV's parameter."""
    a, d = -0.75, expr.absolute(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return expr.select(d < 1, near, far)


def _lanczos(distance: Expr) -> Expr:
    angle = distance * math.pi
    value = expr.call("sin", angle) * expr.call("sin", angle / 4) * 4 / (angle * angle)
    return expr.select(expr.equal(distance, 0), 1, value)


def _centred_filter(size: Dim, new_size: Dim, kernel: Callable[[Expr], Expr], taps: int) -> _Filter:
    """`kernel` of the distance to each of the nearest pixels, scaled to a sum of 1."""
    centres = build.cast(_centres(size, new_size), "float64")
    first = build.elementwise(lambda x: expr.call("floor", x) - (taps // 2 - 1), centres)
    raw = build.compute(
        [new_size, taps],
        lambda at: kernel(first[at[0]] + number(at[1], "float64") - centres[at[0]]),
    )
    weights = build.compute(
        raw.shape, lambda at: raw[at] / build.along("sum", raw, at, [1], lambda x: x)
    )
    return _Filter(first, weights)


def _area_filter(size: Dim, new_size: Dim, shrinks: Expr) -> _Filter:
    """The mean of what a new pixel covers. If either axis grows, OpenCV blends only two pixels."""
    step, ratio = _step(size, new_size), number(new_size, "float64") / number(size, "float64")
    starts = build.compute([new_size], lambda at: number(at[0], "float64") * step)
    first = build.elementwise(lambda x: expr.call("floor", x), starts)

    def weight(at: Shape) -> Expr:
        start, pixel = starts[at[0]], first[at[0]] + number(at[1], "float64")
        overlap = expr.minimum(pixel + 1, start + step) - expr.maximum(pixel, start)
        share = expr.select(overlap > _LEAST_OVERLAP, overlap / step, 0)
        beyond = expr.maximum(number(at[0] + 1, "float64") - (first[at[0]] + 1) * ratio, 0)
        beyond = cast(cast(beyond, "float32"), "float64")
        second = beyond - expr.call("floor", beyond)
        blend = expr.select(expr.below(at[1], 1), 1 - second, second)
        return expr.select(shrinks, share, expr.select(expr.below(at[1], 2), blend, 0))

    return _Filter(first, build.compute([new_size, dims.ceil_div(size, new_size) + 1], weight))


def _filtered(data: Tensor, axis: int, along: _Filter) -> Tensor:
    weights = build.cast(along.weights, data.dtype)
    new_size, taps = weights.shape

    def term(at: Shape, tap: Dim) -> Expr:
        pixel = build.position(along.first[at[axis]] + number(tap, "float64"), data.shape[axis])
        return data[build.put(at, axis, pixel)] * weights[at[axis], tap]

    return build.compute(
        build.put(data.shape, axis, new_size),
        lambda at: build.over("sum", [taps], lambda tap: term(at, tap[0])),
    )


def _interpolate_bytes(image: Tensor, at: Shape, rows: list[Tap], columns: list[Tap]) -> Expr:
    """OpenCV's fixed-point arithmetic, which drops low bits at each step to stay within 16."""

    def fixed(tap: Tap) -> Expr:
        return cast(expr.call("nearbyint", tap.weight * _FIXED_ONE), "int32")

    def share(row: Tap) -> Expr:
        left, right = (
            cast(image[*at[:-3], row.pixel, column.pixel, at[-1]], "int32") * fixed(column)
            for column in columns
        )
        return (left + right) / 2**4 * fixed(row) / 2**16

    return cast((share(rows[0]) + share(rows[1]) + 2) / 4, "uint8")


def _nearest(data: Tensor, shape: Shape) -> Tensor:
    def element(at: Shape) -> Expr:
        y, x = (
            build.position(number(at[n], "float64") * _step(data.shape[n], shape[n]), data.shape[n])
            for n in (-3, -2)
        )
        return data[*at[:-3], y, x, at[-1]]

    return build.compute(shape, element)


def _linear(data: Tensor, shape: Shape) -> Tensor:
    height, width = data.shape[-3:-1]
    ys, xs = _centres(height, shape[-3]), _centres(width, shape[-2])

    def element(at: Shape) -> Expr:
        # OpenCV clamps x before it computes the weights, and y after. That changes uint8 results.
        column = expr.minimum(expr.maximum(xs[at[-2]], 0), number(width - 1, "float32"))
        rows, columns = nearest_two(ys[at[-3]], height, "edge"), nearest_two(column, width, "edge")
        if data.dtype == "uint8":
            return _interpolate_bytes(data, at, rows, columns)
        return interpolate(lambda y, x: data[*at[:-3], y, x, at[-1]], rows, columns, data.dtype)

    return build.compute(shape, element)


def _resized(data: Tensor, height: Dim, width: Dim, interp: int) -> Tensor:
    # With the other filters, how OpenCV rounds bytes depends on the CPU's vectors.
    integers = {_NEAREST: ["uint8", "int32"], _LINEAR: ["uint8"]}.get(interp, [])
    allowed = ["float32", "float64", *integers]
    if data.dtype not in allowed:
        raise Refusal(f"with interp={interp} the image must be {' or '.join(allowed)}")
    sizes, shape = data.shape[-3:-1], (*data.shape[:-3], height, width, data.shape[-1])
    for size in sizes:
        require(size - 1, "the image must not be empty")
    if (height, width) == sizes:
        return data
    if interp in (_NEAREST, _LINEAR):
        return _nearest(data, shape) if interp == _NEAREST else _linear(data, shape)
    shrinks = expr.below(height, sizes[0] + 1) & expr.below(width, sizes[1] + 1)
    for axis in (data.ndim - 2, data.ndim - 3):
        if interp == _AREA:
            along = _area_filter(data.shape[axis], shape[axis], shrinks)
        else:
            kernel, taps = (_cubic, 4) if interp == _CUBIC else (_lanczos, 8)
            along = _centred_filter(data.shape[axis], shape[axis], kernel, taps)
        data = _filtered(data, axis, along)
    return data


@converter("_image_resize", "_npx__image_resize", check=at_least(1, "size"))
def resize(
    data: Tensor, *, size: Ints = (), keep_ratio: bool = False, interp: Interpolation = 1
) -> Tensor:
    """`size` is (width, height), or one number: both sides, or with `keep_ratio` the shorter."""
    build.expect_ndim(data, 3, 4)
    if len(size) not in (1, 2):
        raise Refusal(f"size={size} must have one or two values")
    if len(size) == 2 or not keep_ratio:
        return _resized(data, size[-1], size[0], interp)
    height, width = data.shape[-3:-1]
    shorter = dims.minimum(height, width)
    return _resized(data, height * size[0] // shorter, width * size[0] // shorter, interp)


@converter("_cvimresize", "_npi_cvimresize", check=at_least(1, "w", "h"))
def opencv_resize(data: Tensor, *, w: int, h: int, interp: Interpolation = 1) -> Tensor:
    build.expect_ndim(data, 3)
    return _resized(data, h, w, interp)
