"""Folds a scale and a shift for each filter, such as a BatchNorm's, into the convolution.

    before:  %sum[f, i] = sum(c, t: %x[c, i + t] * %w[f, c, t])
             %y[f, i] = (%sum[f, i] - %mean[f]) * %scale[f] + %beta[f]
    after:   %sum[f, i] = sum(c, t: %x[c, i + t] * %scaled[f, c, t])
             %y[f, i] = %sum[f, i] + %shift[f]

The constants are combined in float64. If one comes out infinite or NaN, nothing is folded.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis
from convertkit.ir.nodes import Binary, Const, Expr, Load
from convertkit.ir.program import Function, consumers
from convertkit.ir.tensor import Constant, Map, Tensor, constant, extents, indices
from convertkit.passes.constants import evaluator, is_constant
from convertkit.passes.convolution.recognition import Convolution, recognise
from convertkit.passes.options import Options


@dataclass(frozen=True)
class _Affine:
    """`scale * sum + shift`, with a value of each for every filter."""

    scale: NDArray[np.float64]
    shift: NDArray[np.float64]

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(np.array([self.scale, self.shift], np.float32)).all())


def _per_filter(x: Expr, filter_: Axis) -> NDArray[np.float64] | None:
    if isinstance(x, Const):
        return np.asarray(x.value, np.float64)
    if x.free <= {filter_} and not x.reduces and is_constant(x):
        return evaluator((filter_,), x)().astype(np.float64)
    return None


def _through(x: Expr, source: Load, before: _Affine, filter_: Axis) -> _Affine | None:
    """`x` as an affine function of the convolution, given that `source` is `before`."""
    if x is source:
        return before
    if not isinstance(x, Binary) or x.dtype != "float32":
        return None
    orders = [(x.left, x.right)]
    if x.kind in ("add", "mul"):
        orders.append((x.right, x.left))
    for inner, operand in orders:
        value = _per_filter(operand, filter_)
        if value is None or not (known := _through(inner, source, before, filter_)):
            continue
        match x.kind:
            case "add":
                return _Affine(known.scale, known.shift + value)
            case "sub":
                return _Affine(known.scale, known.shift - value)
            case "mul":
                return _Affine(known.scale * value, known.shift * value)
            case "div":
                return _Affine(known.scale / value, known.shift / value)
    return None


def _fold(tensor: Tensor, found: Convolution, readers: dict[Tensor, list[Tensor]]) -> None:
    axes, count = found.op.axes, dims.fixed([found.filter.extent])
    last, affine = tensor, _Affine(np.ones(count), np.zeros(count))
    while len(readers[last]) == 1:
        (reader,) = readers[last]
        op = reader.op
        if not isinstance(op, Map) or op.place is not None or reader.shape != tensor.shape:
            break
        with np.errstate(all="ignore"):
            body, source = reader.inlined(indices(axes)), last.load(indices(axes))
            further = _through(body, source, affine, found.filter)
            if not further or not further.is_finite:
                break
        last, affine = reader, further
    if (affine.scale == 1).all():
        return
    order = (*found.taps, found.channel, found.filter)
    weights = evaluator(order, found.weight)
    scaled = Tensor(
        extents(order),
        "float32",
        Constant(lambda: np.multiply(weights(), affine.scale).astype(np.float32)),
        f"{tensor.name}.scaled",
    )
    term = found.pixel * scaled.load(indices(order))
    tensor.op = Map(axes, expr.reduce("sum", term, found.channel, *found.taps))
    shift = constant(affine.shift.astype(np.float32), f"{tensor.name}.shift")
    last.op = Map(axes, tensor.load(indices(axes)) + shift.load([found.filter.index]))


def fold_batch_norm(function: Function, options: Options) -> None:
    tensors = function.tensors()
    readers = consumers(tensors)
    readers.update({root: [] for root in function.roots()})  # their values must stay
    for tensor in tensors:
        found = recognise(tensor)
        if found and (found.is_worth_packing or found.is_depthwise):
            _fold(tensor, found, readers)
