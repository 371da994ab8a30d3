"""Keeps the channels last from one convolution to the next, so that nothing is transposed between.

    before:  %y[f, i] = %sums[i, f]
             %z[f, i] = max(%y[f, i], 0)
             %pixels[i, c] = %z[c, i]
             %next[i, f] = convolve(t, c: %pixels[i + t, c], ...)
    after:   %z[i, f] = max(%sums[i, f], 0)
             %next[i, f] = convolve(t, c: %z[i + t, c], ...)

The layout spreads from each convolution to whatever reads it: activations, residuals, pooling,
depthwise layers and joins. It is only an order of storage, so any choice gives the same values. A
tensor that must have MXNet's order, such as an output, stays as a transposing copy.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from convertkit.ir import dims
from convertkit.ir.dims import Axis
from convertkit.ir.nodes import Convolve, Expr, Load, Winograd
from convertkit.ir.program import Function
from convertkit.ir.rewrite import Rewriter, find, replace
from convertkit.ir.tensor import Constant, Map, Tensor, extents, indices, offset
from convertkit.passes.convolution.recognition import has_fixed_strides
from convertkit.passes.inlining import inline_into
from convertkit.passes.options import Options

_FEWEST_CHANNELS = 8  # fewer do not fill a vector, and a row of pixels does


def is_convolution(tensor: Tensor) -> bool:
    op = tensor.op
    return isinstance(op, Map) and bool(find(Convolve, op.body) or find(Winograd, op.body))


def _is_copy(tensor: Tensor) -> bool:
    op = tensor.op
    return isinstance(op, Map) and op.place is None and isinstance(op.body, Load)


def _read_in_place(x: Convolve) -> Load:
    """The convolution's input, read through as many copies as keep its strides fixed."""
    best = load = x.pixel
    wanted = dims.stride(offset(load), x.axes[-1])
    while _is_copy(load.tensor):
        (load,) = find(Load, load.tensor.inlined(load.indices))[:1]
        if has_fixed_strides(load, x.axes) and dims.stride(offset(load), x.axes[-1]) == wanted:
            best = load
    return best


@dataclass
class _Layout:
    stored: set[Tensor] = field(default_factory=set)  # with their channels last
    aliases: set[Tensor] = field(default_factory=set)  # that only transpose one of those
    constants: dict[tuple[Tensor, int], Tensor] = field(default_factory=dict)

    def _channel_axis(self, op: Map) -> Axis | None:
        """The one axis of a map that indexes the channels of its channels-last operands."""
        along = {
            axis
            for load in find(Load, op.body)
            if load.tensor in self.stored
            for axis in op.axes
            if axis in dims.free(load.indices[-1])
        }
        if len(along) != 1:
            return None
        (axis,) = along
        return axis if dims.interval(axis.extent)[0] >= _FEWEST_CHANNELS else None

    def _along(self, x: Expr, channel: Axis) -> Expr:
        """Redirects a load of weights, such as a depthwise layer's, to a channels-last copy."""
        if not isinstance(x, Load) or not isinstance(op := x.tensor.op, Constant):
            return x
        if channel.index not in x.indices or dims.stride(offset(x), channel) == 1:
            return x
        source, position = x.tensor, x.indices.index(channel.index)
        order = [*(n for n in range(source.ndim) if n != position), position]
        if (source, position) not in self.constants:
            shape = [source.shape[n] for n in order]
            make = Constant(lambda: op.make().reshape(dims.fixed(source.shape)).transpose(order))
            self.constants[source, position] = Tensor(shape, source.dtype, make, source.name)
        return self.constants[source, position].load([x.indices[n] for n in order])

    def visit(self, tensor: Tensor) -> None:
        inline_into([tensor], self.aliases)
        op = tensor.op
        if not isinstance(op, Map) or op.place is not None:
            return
        if is_convolution(tensor):
            in_place: dict[Expr, Expr] = {
                x.pixel: _read_in_place(x) for x in find(Convolve, op.body)
            }
            tensor.op = Map(op.axes, replace(op.body, in_place))
            self.stored.add(tensor)
        elif isinstance(op.body, Load) and op.body.tensor in self.stored and _transposes(op):
            self.aliases.add(tensor)
        elif tensor.ndim >= 3 and (channel := self._channel_axis(op)):
            body = Rewriter(rule=lambda x: self._along(x, channel))(op.body)
            axes = (*(axis for axis in op.axes if axis is not channel), channel)
            moved = Tensor(extents(axes), tensor.dtype, Map(axes, body), tensor.name)
            tensor.op = Map(op.axes, moved.load(indices(axes)))
            self.stored.add(moved)
            self.aliases.add(tensor)


def _transposes(op: Map) -> bool:
    """Whether a copy has the same axes as its source, in any order."""
    assert isinstance(op.body, Load)
    moving = {axis.index for axis in op.axes} - {0}
    return set(op.body.indices) - {0} == moving


def store_channels_last(function: Function, options: Options) -> None:
    tensors = function.tensors()
    if any(map(is_convolution, tensors)):
        layout = _Layout()
        for tensor in tensors:
            layout.visit(tensor)
