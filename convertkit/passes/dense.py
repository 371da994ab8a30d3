"""Finds products with a constant matrix, packs the matrix, and applies the precision.

    before:  %y[i, j] = sum(k < 8: %x[i, k] * %w[j, k]), with %w: float32[20, 8]
    after:   %y[i, j] = dot(k < 8: %x[i, k], %w column j), with %w: float32[2, 8, 16]

Only these products run in a lower precision. They accumulate in float32. In int8, each layer has a
format of its own, which `_format_of_layer` chooses. A decoding step waits for its weights, so in
fp32 a decoder stores a matrix in bfloat16 if that changes no value, and so no result.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Dot, Load, ReduceKind, Rotated
from convertkit.ir.program import Function
from convertkit.ir.regions import varying
from convertkit.ir.rewrite import find, substitute
from convertkit.ir.tensor import Map, Tensor, extents, indices, offset, row_ranges
from convertkit.passes import rotation
from convertkit.passes.attention import sum_of_products
from convertkit.passes.constants import evaluator, is_constant
from convertkit.passes.inlining import inline_into
from convertkit.passes.matrices import Matrix, packed_matrix, unpacked_weight
from convertkit.passes.operands import Ranges, computed, rounded
from convertkit.passes.options import Options
from convertkit.passes.packing import WeightFormat, fits_bfloat16

# A layer with fewer outputs is usually a model's head, whose errors no later layer averages out. It
# is so small that float32 costs about as much as quantizing its input would.
_FEWEST_OUTPUTS_IN_INT8 = 16


def _format_of_layer(usual: WeightFormat, outputs: int, inputs: int, in_loop: bool) -> WeightFormat:
    """One layer's format. In int8 it is rotated or kept in float32, unless its input is short.

    The steps of a loop are left as they are, since its fused kernel has one format and no rotation.
    """
    if usual.weights != "int8" or inputs < rotation.SMALLEST_BLOCK or in_loop:
        return usual
    if outputs < _FEWEST_OUTPUTS_IN_INT8:
        return WeightFormat(usual.panel)
    return dataclasses.replace(usual, rotated=True)


@dataclass
class _Packer:
    axes: dict[Shape, tuple[Axis, Axis]] = field(default_factory=dict)
    matrices: dict[tuple[WeightFormat, Shape, Expr], Matrix] = field(default_factory=dict)
    read_in_place: set[Tensor] = field(default_factory=set)  # as the rows of a dense layer

    def matrix(self, layout: WeightFormat, weight: Expr, x: Expr, n: Axis, k: Axis) -> Matrix:
        """Packs a matrix, once for all its uses. Over shared axes, those are one expression."""
        shape = dims.fixed(extents([n, k]))
        axes = self.axes.setdefault(shape, (Axis(n.extent), Axis(k.extent)))
        weight = substitute(weight, {n: axes[0].index, k: axes[1].index})
        if (key := (layout, shape, weight)) not in self.matrices:
            name = find(Load, weight)[0].tensor.name
            # The gain cancels in the product, so that of the first input is right for every use.
            gain = rotation.norm_gain(x, k) if layout.rotated else None
            makers = evaluator(axes, weight), None if gain is None else evaluator((k,), gain)
            self.matrices[key] = packed_matrix(layout, shape, *makers, name)
        return self.matrices[key]

    def rewrite(
        self, tensor: Tensor, op: Map, k: Axis, x: Expr, weight: Expr, layout: WeightFormat
    ) -> None:
        *rows, n = op.axes
        matrix, at = self.matrix(layout, weight, x, n, k), indices(rows)
        (size,) = dims.fixed([k.extent])
        depth = Axis(layout.depth(size))

        def source(row: Shape, position: Dim) -> Expr:
            return substitute(x, {**dict(zip(rows, row, strict=True)), k: position})

        def prepared(convert: Callable[[Expr, Shape], Expr]) -> Load:
            """Reads a converted copy of the input, padded with zeros to the packed depth."""

            def element(where: Shape) -> Expr:
                value = convert(source(where[:-1], where[-1]), where[:-1])
                return expr.branch(expr.below(where[-1], size), value, 0)

            return computed((*extents(rows), depth.extent), element, tensor.name).load(
                [*at, depth.dim]
            )

        def rotated(levels: int) -> Load:
            """Reads a rotated copy of the input, which is quantized unless `levels` is 0."""

            def element(where: Shape) -> Expr:
                along = Axis(size)
                term = source(where[:-1], along.index)
                return Rotated(layout.activations, along, term, matrix.factors, levels, where[-1])

            copy = computed((*extents(rows), depth.extent), element, tensor.name)
            return copy.load([*at, depth.dim])

        def extreme(kind: ReduceKind, row: Shape) -> Expr:
            along = Axis(size)
            return expr.reduce(kind, source(row, along.index), along)

        body: Expr
        if layout.quantized:
            if layout.rotated:
                row = rotated(layout.levels(size))
                ranges = Ranges(*row_ranges(row.tensor))
            else:
                ranges = Ranges.measure(extents(rows), extreme, layout.levels(size), tensor.name)
                row = prepared(lambda value, row: ranges.quantized(value, row, layout.activations))
            total = Dot("int32", depth, row, matrix.packed, n.index)
            body = ranges.restored(total, at, matrix.scales[n.index], matrix.sums[n.index])
        else:
            if layout.rotated:
                row = rotated(levels=0)
            elif layout.activations != "float32":
                row = prepared(lambda value, _: rounded(value, layout.activations))
            elif isinstance(x, Load) and dims.stride(offset(x), k) == 1 and depth.extent == size:
                row = substitute(x, {**dict(zip(rows, at, strict=True)), k: depth.dim})
            else:
                row = prepared(lambda value, _: value)
            self.read_in_place.add(row.tensor)
            body = Dot("float32", depth, row, matrix.packed, n.index)
            if layout.weights == "int8":
                body *= matrix.scales[n.index]
        tensor.op = Map(op.axes, body)

    def tie(self) -> set[Tensor]:
        """Makes other readers of a packed matrix, such as a tied embedding, read that copy.

        A matrix that is also the input of a dense layer is left, as that kernel needs plain rows.
        """
        tied = set()
        for (_, shape, weight), matrix in self.matrices.items():
            n, k = axes = self.axes[shape]
            if (
                isinstance(weight, Load)
                and weight.indices == indices(axes)
                and weight.tensor.shape == shape
                and weight.tensor not in self.read_in_place
            ):
                element = unpacked_weight(matrix.packed, n.index, k.index)
                weight.tensor.op = Map(axes, element, view=True)
                tied.add(weight.tensor)
        return tied


def pack_dense_layers(functions: Sequence[Function], options: Options) -> None:
    packer = _Packer()
    tensors = [tensor for function in functions for tensor in function.tensors()]
    loops = varying(tensors)
    # A fused loop reads float32, and a matrix that it shares must not be stored twice.
    may_narrow = options.weights.lossless_bfloat16 and not any(loops.values())
    for tensor in tensors:
        op = tensor.op
        if not isinstance(op, Map) or not op.axes or not (parts := sum_of_products(op.body)):
            continue
        n, (k, a, b) = op.axes[-1], parts
        for x, weight in ((a, b), (b, a)):
            static = all(isinstance(size, int) for size in extents([n, k]))
            if static and n not in x.free and weight.free <= {n, k} and is_constant(weight):
                outputs, inputs = dims.fixed(extents([n, k]))
                layout = _format_of_layer(options.weights, outputs, inputs, bool(loops[tensor]))
                if may_narrow and inputs % 2 == 0 and fits_bfloat16(evaluator((n, k), weight)()):
                    layout = WeightFormat(layout.panel, "bfloat16", group=2)
                packer.rewrite(tensor, op, k, x, weight, layout)
                break
    if options.weights.weights == "float32" or options.weights.activations == "float16":
        tied = packer.tie()
        for function in functions:
            inline_into(function.tensors(), tied)
