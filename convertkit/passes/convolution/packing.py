"""Packs the filters of convolutions, and applies the precision.

    before:  %y[f, i] = sum(c < 64, t < 3: %x[c, i + t] * %w[f, c, t])
    after:   %pixels[i, c] = %x[c, i]
             %sums[i, f] = convolve(t < 3, c < 64: %pixels[i + t, c], %w group 0 column f)
             %y[f, i] = %sums[i, f]

`store_channels_last` then removes the two transpositions wherever one layer meets the next. Panels
are 16 filters wide on every CPU, and a kernel's tile reads as many as suit the layer.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim, Shape
from convertkit.ir.nodes import Convolve, Expr, Load, ReduceKind, Winograd
from convertkit.ir.program import Function
from convertkit.ir.rewrite import find, substitute
from convertkit.ir.tensor import Array, Constant, Map, Tensor, extents, indices
from convertkit.passes.constants import evaluator
from convertkit.passes.convolution import winograd
from convertkit.passes.convolution.recognition import Convolution, recognise
from convertkit.passes.convolution.winograd import INPUTS, OUTPUTS
from convertkit.passes.operands import Ranges, computed, packed_weights, rounded
from convertkit.passes.options import Options
from convertkit.passes.packing import Floats, WeightFormat

PANEL = 16
FLOAT32 = WeightFormat(PANEL)

_FEWEST_TO_TRANSPOSE = 8  # channels. A colour image is read as it lies.
# Below these, converting the input takes longer than a lower precision saves. That keeps a
# network's first layer, which is the most sensitive, in float32.
_FEWEST_CHANNELS_TO_CONVERT, _FEWEST_USES_TO_CONVERT = 32, 64


@dataclass(frozen=True)
class _Filters:
    """A packed matrix for each group."""

    packed: Tensor
    scales: Tensor  # for int8: the scale of each filter
    sums: Tensor  # for int8: the sum of each filter's rounded weights


def _filters(
    layout: WeightFormat, shape: tuple[int, int, int], matrices: Callable[[], Floats], name: str
) -> _Filters:
    """`matrices` gives `[group][filter][depth]`, which is `shape`."""

    def of_each(function: Callable[[Floats], Array]) -> Constant:
        return Constant(lambda: np.stack([function(matrix) for matrix in matrices()]))

    groups, filters, depth = shape
    packed = of_each(lambda matrix: packed_weights(layout, matrix, name))
    return _Filters(
        Tensor((groups, *layout.shape(filters, depth)), layout.word, packed, name),
        Tensor((groups, filters), "float32", of_each(layout.scales), f"{name}.scales"),
        Tensor((groups, filters), "float32", of_each(layout.rounded_sums), f"{name}.sums"),
    )


def _without(values: Shape, position: int) -> Shape:
    return values[:position] + values[position + 1 :]


def _converted_input(
    found: Convolution, layout: WeightFormat, channel: Axis, name: str
) -> tuple[Load, Ranges | None, Shape]:
    """Copies the input to channels last, in the layout's dtype, and gives a load from the copy.

    Each group's channels are padded to the extent of `channel`. For a quantized copy, this also
    gives the ranges and the pixel's indices in them. All pixels of a window must share a range, so
    each pixel has its own only if windows are single pixels.
    """
    assert found.position is not None
    source, position = found.pixel.tensor, found.position
    here, sizes = _without(found.pixel.indices, position), _without(source.shape, position)
    apart = [n for n, index in enumerate(here) if dims.free(index).isdisjoint(found.taps)]

    def value(place: Shape, index: Dim) -> Expr:
        return source.load([*place[:position], index, *place[position:]])

    def extreme(kind: ReduceKind, row: Shape) -> Expr:
        kept = dict(zip(apart, row, strict=True))
        over = {n: Axis(size) for n, size in enumerate(sizes) if n not in kept}
        place = tuple(kept[n] if n in kept else over[n].index for n in range(len(sizes)))
        every = Axis(source.shape[position])
        return expr.reduce(kind, value(place, every.index), *over.values(), every)

    ranges = None
    if layout.quantized:
        (depth,) = dims.fixed([dims.product(extents([*found.taps, found.channel]))])
        ranges = Ranges.measure(tuple(sizes[n] for n in apart), extreme, layout.levels(depth), name)

    def element(at: Shape) -> Expr:
        group, member = dims.divide(at[-1], channel.extent)
        x = value(at[:-1], group * found.channels + member)
        if ranges:
            x = ranges.quantized(x, tuple(at[n] for n in apart), layout.activations)
        return expr.branch(expr.below(member, found.channels), rounded(x, layout.activations), 0)

    copy = computed((*sizes, found.groups * channel.extent), element, name)
    first = found.filter.index // found.filters * channel.extent
    return copy.load([*here, first + channel.index]), ranges, tuple(here[n] for n in apart)


@dataclass
class _Packer:
    layout: WeightFormat
    has_winograd: bool
    axes: dict[Shape, tuple[Axis, ...]] = field(default_factory=dict)
    known: dict[tuple[object, ...], _Filters] = field(default_factory=dict)

    def _shared(
        self,
        found: Convolution,
        layout: WeightFormat,
        shape: tuple[int, int, int],
        summed: tuple[Axis, ...],
        arrange: Callable[[Floats], Floats],
    ) -> _Filters:
        """Packs filters, once for all their uses. `arrange` gets them as `[filter][*summed]`."""
        own = (found.filter, *summed)
        axes = self.axes.setdefault(extents(own), own)
        weight = substitute(found.weight, dict(zip(own, indices(axes), strict=True)))
        if (key := (axes, weight, layout, shape)) not in self.known:
            values, name = evaluator(axes, weight), find(Load, weight)[0].tensor.name
            self.known[key] = _filters(
                layout, shape, lambda: arrange(np.asarray(values(), np.float32)), name
            )
        return self.known[key]

    def _layout(self, found: Convolution) -> WeightFormat:
        uses = dims.interval(dims.product(extents(found.taps)))[0] * found.filters
        pays = found.channels >= _FEWEST_CHANNELS_TO_CONVERT and uses >= _FEWEST_USES_TO_CONVERT
        return self.layout if pays else FLOAT32

    def _direct(self, found: Convolution, name: str) -> Expr:
        layout = self._layout(found)
        padded = layout.depth(found.channels)
        channel, summed = Axis(padded), (*found.taps, found.channel)
        (depth,) = dims.fixed([dims.product(extents([*found.taps, channel]))])
        shape = found.groups, found.filters, depth

        def arrange(filters: Floats) -> Floats:
            widths = [(0, 0)] * (filters.ndim - 1) + [(0, padded - found.channels)]
            return np.pad(filters, widths).reshape(shape)

        if found.position is not None and found.channels * found.groups >= _FEWEST_TO_TRANSPOSE:
            pixel, ranges, row = _converted_input(found, layout, channel, name)
            axes = (*found.taps, channel)
        else:
            pixel, ranges, row = found.pixel, None, ()
            axes = summed = (found.channel, *found.taps)
        filters = self._shared(found, layout, shape, summed, arrange)
        at = dims.divide(found.filter.index, found.filters)
        axes = tuple(axis for axis in axes if axis.extent != 1)
        total = Convolve("int32" if ranges else "float32", pixel, filters.packed, *at, axes)
        if ranges:
            return ranges.restored(total, row, filters.scales[at], filters.sums[at])
        return total * filters.scales[at] if layout.weights == "int8" else total

    def _by_winograd(self, found: Convolution, down: Axis, across: Axis, name: str) -> Expr:
        pixel, _, _ = _converted_input(found, FLOAT32, found.channel, name)
        others = [axis for axis in found.op.axes if axis not in (down, across, found.filter)]
        counts = tuple(dims.ceil_div(axis.extent, OUTPUTS) for axis in (down, across))
        tiles = (*extents(others), *counts)

        def transformed_input(at: Shape) -> Expr:
            *place, tile_row, tile_column, channel = at[1:]
            inner = Axis(INPUTS), Axis(INPUTS)
            y, x = tile_row * OUTPUTS + inner[0].index, tile_column * OUTPUTS + inner[1].index
            chosen = {down: y, across: x, found.channel: channel, **dict.fromkeys(found.taps, 0)}
            value = substitute(pixel, chosen | dict(zip(others, place, strict=True)))
            inside = expr.below(y, down.extent + 2) & expr.below(x, across.extent + 2)
            term = expr.branch(inside, value, 0)
            return Winograd("float32", "winograd_input", *dims.divide(at[0], INPUTS), term, inner)

        shape = INPUTS * INPUTS, found.filters, found.channels
        inputs = computed((shape[0], *tiles, found.channels), transformed_input, name)
        summed = (*found.taps, found.channel)
        filters = self._shared(found, FLOAT32, shape, summed, winograd.transformed).packed

        def product(at: Shape) -> Expr:
            row = inputs.load([*at[:-1], found.channel.index])
            return Convolve("float32", row, filters, at[0], at[-1], (found.channel,))

        products = computed((shape[0], *tiles, found.filters), product, name)
        inner = Axis(INPUTS), Axis(INPUTS)
        (tile_row, y), (tile_column, x) = (dims.divide(a.index, OUTPUTS) for a in (down, across))
        which = inner[0].index * INPUTS + inner[1].index
        term = products.load([which, *indices(others), tile_row, tile_column, found.filter.index])
        return Winograd("float32", "winograd_output", y, x, term, inner)

    def rewrite(self, tensor: Tensor, found: Convolution) -> None:
        # A lower precision is faster than Winograd's method, and does not go with it.
        may_transform = self.has_winograd and self._layout(found) == FLOAT32
        if may_transform and (image := winograd.image_axes(found)):
            body = self._by_winograd(found, *image, tensor.name)
        else:
            body = self._direct(found, tensor.name)
        axes = (*(axis for axis in found.op.axes if axis is not found.filter), found.filter)
        sums = Tensor(extents(axes), "float32", Map(axes, body), tensor.name)
        tensor.op = Map(found.op.axes, sums.load(indices(axes)))


def pack_convolutions(function: Function, options: Options) -> None:
    packer = _Packer(dataclasses.replace(options.weights, panel=PANEL), options.winograd)
    for tensor in function.tensors():
        if (found := recognise(tensor)) and found.is_worth_packing:
            packer.rewrite(tensor, found)
