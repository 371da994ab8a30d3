"""`SpatialTransformer`, and its two halves: `GridGenerator` and `BilinearSampler`."""

from __future__ import annotations

from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast, number
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.registry import converter
from convertkit.ops.vision._interpolation import interpolate, nearest_two


@converter("BilinearSampler", ignore=["cudnn_off"])
def bilinear_sampler(data: Tensor, grid: Tensor) -> Tensor:
    """The grid's two channels are x and y, in which -1 and 1 are the first and the last pixel."""
    wide = expr.widened(dtypes.floating(data, grid))
    for x in (data, grid):
        build.expect_ndim(x, 4)
    batch, _, *space = build.expect_shape(grid, [data.shape[0], 2, *grid.shape[2:]])
    sizes = data.shape[3], data.shape[2]
    for size in sizes:
        require(size - 1, "the image must not be empty")

    def in_pixels(channel: int) -> Tensor:
        last = number(sizes[channel] - 1, wide)
        return build.compute(
            [batch, *space], lambda at: (cast(grid[at[0], channel, *at[1:]], wide) + 1) * last / 2
        )

    positions = in_pixels(0), in_pixels(1)

    def element(at: Shape) -> Expr:
        columns, rows = (
            nearest_two(positions[n][at[0], *at[2:]], sizes[n], "zero") for n in (0, 1)
        )
        return cast(interpolate(lambda y, x: data[*at[:2], y, x], rows, columns, wide), data.dtype)

    return build.compute([batch, data.shape[1], *space], element)


def _affine_grid(matrices: Tensor, target_shape: Ints, precision: str) -> Tensor:
    """Each row of six is a 2 x 3 matrix, which maps (x, y, 1) from the square of -1 to 1.

    The square's points are spaced in `precision`, in which MXNet's two operators differ.
    """
    wide = expr.widened(dtypes.floating(matrices))
    build.expect_ndim(matrices, 2)
    batch, _ = build.expect_shape(matrices, [matrices.shape[0], 6])
    if len(target_shape) != 2 or min(target_shape) < 2:  # MXNet divides by each size less one
        raise Refusal(f"target_shape={target_shape} must be a height and a width of at least 2")

    def spaced(size: int) -> Tensor:
        step = 2 / (size - 1)
        return build.compute([size], lambda at: cast(number(at[0], precision) * step - 1, wide))

    ys, xs = map(spaced, target_shape)

    def element(at: Shape) -> Expr:
        a, b, c = (cast(matrices[at[0], 3 * at[1] + n], wide) for n in range(3))
        return cast(a * xs[at[3]] + b * ys[at[2]] + c, matrices.dtype)

    return build.compute([batch, 2, *target_shape], element)


@converter("GridGenerator")
def grid_generator(
    data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Ints = (0, 0)
) -> Tensor:
    """A grid for BilinearSampler. For `warp`, the data is how far each pixel moves in x and y."""
    wide = expr.widened(dtypes.floating(data))
    if transform_type == "affine":
        return _affine_grid(data, target_shape, wide)
    build.expect_ndim(data, 4)
    shape = build.expect_shape(data, build.put(data.shape, 1, 2))

    def element(at: Shape) -> Expr:
        is_x = expr.below(at[1], 1)
        pixel, size = (
            expr.select(is_x, number(n[3], wide), number(n[2], wide)) for n in (at, shape)
        )
        return cast((cast(data[at], wide) + pixel) / ((size - 1) / 2) - 1, data.dtype)

    return build.compute(shape, element)


@converter("SpatialTransformer", ignore=["cudnn_off"])
def spatial_transformer(
    data: Tensor,
    matrices: Tensor,
    *,
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
    target_shape: Ints = (0, 0),
) -> Tensor:
    return bilinear_sampler(data, _affine_grid(matrices, target_shape, "float64"))
