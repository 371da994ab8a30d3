"""Pooling over regions of interest. Each region is cut into bins, and each bin gives one value.

The feature map is first stored with its channels last. All channels of a bin read the same pixels,
so a kernel then finds a pixel once and reads whole vectors. Where data decides how many pixels or
samples a bin has, every bin loops over the largest number, and masks the rest.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import as_float32
from convertkit.ops.registry import Attributes, at_least, converter
from convertkit.ops.vision._geometry import larger, smaller
from convertkit.ops.vision._greedy import largest

# The most samples along one side of a bin, so that a region of absurd size cannot run for ever.
_MOST_SAMPLES = 4096
_Y, _X = 0, 1


class _Features:
    """A feature map and its regions. With `groups`, each group of bins has its own channels."""

    def __init__(
        self,
        data: Tensor,
        rois: Tensor,
        bins: Sequence[int],
        *,
        columns: int = 5,
        groups: Sequence[int] = (1, 1),
        channels: Dim | None = None,
    ) -> None:
        self.dtype = dtypes.floating(data, rois)
        build.expect_ndim(data, 4)
        build.expect_ndim(rois, 2)
        self.count, _ = build.expect_shape(rois, [rois.shape[0], columns])
        self.rois, self.bins, self.groups = rois, bins, groups
        self.batch, given, *self.sizes = data.shape
        self.channels = given if channels is None else channels
        needed = self.channels * math.prod(groups)
        require(given - needed, f"the data must have {needed} channels, and has {given}")
        require(dims.product([self.batch, *self.sizes]) - 1, "the feature map must not be empty")
        self._pixels = build.compute(
            [self.batch, *self.sizes, math.prod(groups), self.channels],
            lambda at: data[at[0], at[4] * math.prod(groups) + at[3], at[1], at[2]],
        )

    def number(self, index: Dim) -> Expr:
        return expr.number(index, self.dtype)

    def span(self, region: Dim, axis: int) -> tuple[Expr, Expr]:
        """A region's first and last coordinate along an axis."""
        return self.rois[region, 2 - axis], self.rois[region, 4 - axis]

    def pixel(self, at: Shape, y: Dim, x: Dim) -> Expr:
        """The pixel nearest (y, x), for the output at (region, bin row, bin column, channel)."""
        region, *place, channel = at
        group = [n * g // bins for n, g, bins in zip(place, self.groups, self.bins, strict=True)]
        image = build.position(self.rois[region, 0], self.batch)
        y, x = (dims.clamp(n, 0, size - 1) for n, size in zip((y, x), self.sizes, strict=True))
        return self._pixels[image, y, x, dims.flatten(group, self.groups), channel]

    def interpolated(self, at: Shape, point: Sequence[Expr]) -> Expr:
        """The bilinear value at (y, x), which is first moved onto the map."""
        y, x = (
            smaller(larger(n, 0), self.number(size - 1))
            for n, size in zip(point, self.sizes, strict=True)
        )
        top, left = expr.call("floor", y), expr.call("floor", x)
        row, column, down, across = expr.to_dim(top), expr.to_dim(left), y - top, x - left
        upper, lower = (
            self.pixel(at, n, column) * (1 - across) + self.pixel(at, n, column + 1) * across
            for n in (row, row + 1)
        )
        return upper * (1 - down) + lower * down

    def pooled(self, element: Callable[[Shape], Expr]) -> Tensor:
        """`element((region, bin row, bin column, channel))`, or 0 for a region of no image."""

        def guarded(at: Shape) -> Expr:
            image = self.rois[at[0], 0]
            return expr.select((image > -1) & (image < self.number(self.batch)), element(at), 0)

        return build.move_axis(
            build.compute([self.count, *self.bins, self.channels], guarded), 3, 1
        )


def _check(values: Attributes) -> None:
    bins = values["pooled_size"]
    if isinstance(bins, tuple) and len(bins) != 2:
        raise Refusal(f"pooled_size={bins} must be a height and a width")
    at_least(1, *sorted({"pooled_size", "output_dim", "sample_per_part"} & values.keys()))(values)
    at_least(0, *sorted({"group_size", "part_size"} & values.keys()))(values)
    for name in sorted({"spatial_scale", "trans_std"} & values.keys()):
        if not 0 <= values[name] <= 1:
            raise Refusal(f"{name}={values[name]} must be from 0 to 1")


def _unfused(product: Expr) -> Expr:
    """A product that is rounded before it is added to, as MXNet's is.

    Edges of bins often fall on whole numbers, where a fused multiply-add would move them a pixel.
    """
    return expr.select(expr.is_nan(product), 0, product)


def _as_count(x: Expr, most: Dim) -> Expr:
    return expr.number(dims.clamp(expr.to_dim(x), 0, most), "int32")


@dataclass(frozen=True)
class _Windows:
    """The pixels that each [region, bin] covers along one axis."""

    starts: Tensor
    lengths: Tensor
    longest: Dim

    @classmethod
    def of(
        cls, features: _Features, axis: int, edge: Callable[[Dim, int, Dim, str], Expr]
    ) -> _Windows:
        """`edge(region, axis, n, rounding)` is where bin `n` starts, rounded down or up."""
        shape, size = [features.count, features.bins[axis]], features.sizes[axis]
        starts = build.compute(shape, lambda at: _as_count(edge(at[0], axis, at[1], "floor"), size))
        lengths = build.compute(
            shape,
            lambda at: larger(
                _as_count(edge(at[0], axis, at[1] + 1, "ceil"), size) - starts[at], 0
            ),
        )
        return cls(starts, lengths, largest(lengths, size))


def _pool_windows(
    features: _Features, edge: Callable[[Dim, int, Dim, str], Expr], average: bool
) -> Tensor:
    """Each bin's mean or maximum, and 0 for an empty one. A maximum passes over NaN."""
    rows, columns = (_Windows.of(features, axis, edge) for axis in (_Y, _X))
    neutral = expr.const(0 if average else expr.lowest("float32"), features.dtype)

    def element(at: Shape) -> Expr:
        region, i, j, _ = at
        height, width = rows.lengths[region, i], columns.lengths[region, j]
        top, left = expr.to_dim(rows.starts[region, i]), expr.to_dim(columns.starts[region, j])

        def term(n: Shape) -> Expr:
            inside = (expr.number(n[0], "int32") < height) & (expr.number(n[1], "int32") < width)
            value = features.pixel(at, top + n[0], left + n[1])
            return expr.select(inside, value if average else larger(value, neutral), neutral)

        total = build.over("sum" if average else "max", [rows.longest, columns.longest], term)
        count = expr.cast(height * width, features.dtype)
        return expr.select(count > 0, total / count if average else total, 0)

    return features.pooled(element)


@converter("ROIPooling", "_npx_roi_pooling", check=_check)
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Ints, spatial_scale: float) -> Tensor:
    features = _Features(data, rois, pooled_size)

    def edge(region: Dim, axis: int, n: Dim, rounding: str) -> Expr:
        first, last = (
            expr.call("round", x * as_float32(spatial_scale)) for x in features.span(region, axis)
        )
        step = larger(last - first + 1, 1) / pooled_size[axis]
        return expr.call(rounding, features.number(n) * step) + first

    return _pool_windows(features, edge, average=False)


def _rounded_span(
    features: _Features, region: Dim, axis: int, scale: float, shift: float = 0
) -> tuple[Expr, Expr]:
    """The start and the length of a region whose corners are rounded before they are scaled."""
    first, last = (expr.call("round", x) for x in features.span(region, axis))
    start, stop = (_unfused(x * as_float32(scale)) - shift for x in (first, last + 1))
    return start, larger(stop - start, 0.1)


@converter("_contrib_PSROIPooling", check=_check)
def psroi_pooling(
    data: Tensor,
    rois: Tensor,
    *,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Tensor:
    groups = [group_size or pooled_size] * 2
    features = _Features(data, rois, [pooled_size] * 2, groups=groups, channels=output_dim)

    def edge(region: Dim, axis: int, n: Dim, rounding: str) -> Expr:
        start, length = _rounded_span(features, region, axis, spatial_scale)
        return expr.call(rounding, _unfused(features.number(n) * (length / pooled_size)) + start)

    return _pool_windows(features, edge, average=True)


@converter("_contrib_DeformablePSROIPooling", check=_check)
def deformable_psroi_pooling(
    data: Tensor,
    rois: Tensor,
    trans: Tensor | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> Tensor:
    """`trans` moves each part of a region by a share of the region's size, for each class."""
    if no_trans != (trans is None):
        raise Refusal(f"no_trans={no_trans} needs {2 if no_trans else 3} inputs")
    require(group_size - 1, "group_size must be at least 1")
    features = _Features(
        data, rois, [pooled_size] * 2, groups=[group_size] * 2, channels=output_dim
    )
    parts = part_size or pooled_size
    classes: Dim = 1
    if trans is not None:
        dtypes.shared(data, trans)
        build.expect_ndim(trans, 4)
        require(trans.shape[1] - 2, "trans must have an x and a y for each class")
        classes = dims.maximum(trans.shape[1] // 2, 1)
        build.expect_shape(trans, [features.count, 2 * classes, parts, parts])
        require(-(output_dim % classes), f"{classes} classes must divide output_dim={output_dim}")

    def positions(axis: int, at: Shape) -> Expr:
        region, i, j, label, sample = at
        start, length = _rounded_span(features, region, axis, spatial_scale, 0.5)
        step = length / pooled_size
        start = _unfused(features.number((i, j)[axis]) * step) + start
        if trans is not None:
            part = (build.position(features.number(n) / pooled_size * parts, parts) for n in (i, j))
            share = trans[region, 2 * label + 1 - axis, *part] * as_float32(trans_std)
            start = start + _unfused(share * length)
        return start + _unfused(features.number(sample) * (step / sample_per_part))

    shape = [features.count, pooled_size, pooled_size, classes, sample_per_part]
    tables = [build.compute(shape, functools.partial(positions, axis)) for axis in (_Y, _X)]

    def element(at: Shape) -> Expr:
        label = dims.minimum(at[3] * classes // output_dim, classes - 1)

        def sample(n: Shape) -> tuple[list[Expr], Expr]:
            y, x = (tables[axis][*at[:3], label, n[axis]] for axis in (_Y, _X))
            height, width = map(features.number, features.sizes)
            return [y, x], (y >= -0.5) & (y <= height - 0.5) & (x >= -0.5) & (x <= width - 0.5)

        def term(n: Shape) -> Expr:
            point, inside = sample(n)
            return expr.select(inside, features.interpolated(at, point), 0)

        grid = [sample_per_part] * 2
        count = build.over("sum", grid, lambda n: expr.cast(sample(n)[1], features.dtype))
        return build.over("sum", grid, term) / larger(count, 1)

    return features.pooled(element)


def _align(
    features: _Features,
    ratio: int,
    span: Callable[[Dim, int], tuple[Expr, Expr]],
    placed: Callable[[Dim, Expr, Expr], tuple[Expr, Expr]] = lambda _, y, x: (y, x),
) -> Tensor:
    """The mean of a grid of samples in each bin. Samples more than a pixel outside count as 0.

    `span(region, axis)` is a start and a length, and `placed(region, y, x)` a sample's place on the
    map. Unless `ratio` is positive, the samples are at most a pixel apart.
    """

    def samples(region: Dim, axis: int) -> Expr:
        if ratio > 0:
            return expr.const(ratio, features.dtype)
        return expr.call("ceil", span(region, axis)[1] / features.bins[axis])

    def coordinates(axis: int) -> Tensor:
        """[region, bin, sample]. NaN marks the samples that only other regions have."""
        most: Dim = ratio
        if ratio <= 0:
            counts = build.compute(
                [features.count], lambda at: _as_count(samples(at[0], axis), _MOST_SAMPLES + 1)
            )
            most = largest(counts, _MOST_SAMPLES + 1)
        require(_MOST_SAMPLES - most, f"a bin may be at most {_MOST_SAMPLES} samples across")

        def element(at: Shape) -> Expr:
            (start, length), count = span(at[0], axis), samples(at[0], axis)
            step, n = length / features.bins[axis], features.number(at[2])
            place = start + _unfused(features.number(at[1]) * step) + (n + 0.5) * step / count
            return expr.select(n < count, place, math.nan)

        return build.compute([features.count, features.bins[axis], most], element)

    ys, xs = coordinates(_Y), coordinates(_X)
    height, width = map(features.number, features.sizes)

    def element(at: Shape) -> Expr:
        region, i, j, _ = at

        def term(n: Shape) -> Expr:
            y, x = placed(region, ys[region, i, n[0]], xs[region, j, n[1]])
            inside = (y >= -1) & (y <= height) & (x >= -1) & (x <= width)
            return expr.select(inside, features.interpolated(at, (y, x)), 0)

        total = build.over("sum", [ys.shape[2], xs.shape[2]], term)
        return total / larger(samples(region, _Y) * samples(region, _X), 1)

    return features.pooled(element)


@converter("_contrib_ROIAlign", check=_check)
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    build.expect_ndim(data, 4)
    groups = pooled_size if position_sensitive else (1, 1)
    channels, rest = dims.divide(data.shape[1], math.prod(groups))
    require(-rest, f"the {math.prod(groups)} bins must divide the {data.shape[1]} channels")
    features = _Features(data, rois, pooled_size, groups=groups, channels=channels)

    def span(region: Dim, axis: int) -> tuple[Expr, Expr]:
        start, stop = (_unfused(x * as_float32(spatial_scale)) for x in features.span(region, axis))
        if aligned:
            return start - 0.5, (stop - 0.5) - (start - 0.5)
        return start, larger(stop - start, 1)

    return _align(features, sample_ratio, span)


@converter("_contrib_RROIAlign", check=_check)
def rotated_roi_align(
    data: Tensor, rois: Tensor, *, pooled_size: Ints, spatial_scale: float, sampling_ratio: int = -1
) -> Tensor:
    """A region is an image, a center, a width, a height and an angle in degrees."""
    features, scale = _Features(data, rois, pooled_size, columns=6), as_float32(spatial_scale)

    def of_angle(function: str) -> Tensor:
        def element(at: Shape) -> Expr:
            radians = expr.cast(rois[*at, 5], "float64") * math.pi / 180
            return expr.call(function, expr.cast(radians, features.dtype))

        return build.compute([features.count], element)

    cos, sin = of_angle("cos"), of_angle("sin")

    def span(region: Dim, axis: int) -> tuple[Expr, Expr]:
        length = larger(rois[region, 4 - axis] * scale, 1)
        return length * -0.5, length

    def placed(region: Dim, y: Expr, x: Expr) -> tuple[Expr, Expr]:
        return (
            y * cos[region] - x * sin[region] + rois[region, 2] * scale,
            x * cos[region] + y * sin[region] + rois[region, 1] * scale,
        )

    return _align(features, sampling_ratio, span, placed)
