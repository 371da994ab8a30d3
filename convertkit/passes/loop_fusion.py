"""Marks the recurrent loops that the device can run as one kernel.

    before:  %rnn = loop(step < time):
               %new[i, j] = tanh(dot(k: %state[i, k], %w column j) + %x[step, i, j])
    after:   %rnn = fused loop(step < time):
               %new[i, j] = tanh(dot(k: %state[i, k], %w column j) + %x[step, i, j])

A step of such a loop takes microseconds, so calling its kernels one by one costs as much as they
do. A loop whose steps hold other heavy work, such as attention, is left to the kernels for that.
"""

from __future__ import annotations

import dataclasses

from convertkit.ir.dims import Axis
from convertkit.ir.nodes import Dot, Expr, Load, Reduce
from convertkit.ir.program import Function
from convertkit.ir.regions import Regions
from convertkit.ir.rewrite import find
from convertkit.ir.tensor import Loop, Map, Tensor
from convertkit.passes.options import Options

# The time to compile one kernel grows faster than its length.
_MOST_TENSORS, MOST_PRODUCTS = 96, 12


def _innermost_reductions(body: Expr) -> list[Expr]:
    reducing = (x for x in find(Expr, body) if x.reduces)
    return [x for x in reducing if not any(isinstance(y, Expr) and y.reduces for y in x.args)]


def is_row_statistic(x: Expr) -> bool:
    """Whether `x` reduces a row of its own, as a mean does. A matrix product shares its rows."""
    if not isinstance(x, Reduce):
        return False
    outer = {atom for atom in x.free if isinstance(atom, Axis)}
    return all(outer <= load.free for load in find(Load, x))


def _is_dense_layer(op: Map) -> bool:
    """Whether it is one product, on a batch of rows, and an epilogue."""
    match find(Dot, op.body):
        case [dot] if op.axes and dot.column == op.axes[-1].index:
            rows = [axis for axis in op.axes[:-1] if axis.extent != 1]
            return len(rows) <= 1 and _innermost_reductions(op.body) == [dot]
    return False


def _fits(tensor: Tensor, loop: Loop) -> bool:
    """Whether the kernel of a fused loop can compute this tensor of its body."""
    op = tensor.op
    if not isinstance(op, Map) or op.place is not None or op.into is not None:
        return False
    # Memory is allocated before the first step.
    if loop.step in tensor.size_symbols() or tensor.count == 0:
        return False
    if find(Dot, op.body):
        return _is_dense_layer(op)
    statistics = [*_innermost_reductions(op.body), *find(Reduce, op.body)]
    return all(map(is_row_statistic, statistics))


def fuse_loops(function: Function, options: Options) -> None:
    loops = {x: x.op for x in function.tensors() if isinstance(x.op, Loop)}
    if not loops:
        return
    regions, measured = Regions(function), function.measured()
    for tensor, loop in loops.items():
        body = regions.body(loop)
        products = sum(len(find(Dot, *x.op.parts())) for x in body)
        small = len(body) <= _MOST_TENSORS and 0 < products <= MOST_PRODUCTS
        regular = loop.condition is None and measured.keys().isdisjoint(body)
        empty = any(x.count == 0 for x in (*loop.states, *loop.emits))
        if small and regular and not empty and all(_fits(x, loop) for x in body):
            tensor.op = dataclasses.replace(loop, fused=True)
