"""Marks the float32 dense layers that read a ReLU, so that their kernel may skip its zeros.

    before:  %h[i, k] = relu(...)
             %y[i, j] = dot(k: %h[i, k], %w column j)
    after:   %y[i, j] = sparse_dot(k: %h[i, k], %w column j)

A trained transformer's ReLU is mostly zeros: 95% in t5-small. Leaving a zero out changes no sum,
unless its weight is infinite or NaN, so a layer with such a weight is left as it is.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from convertkit.ir import dims
from convertkit.ir.nodes import Compare, Const, Dot, Expr, Select, SparseDot
from convertkit.ir.program import Function
from convertkit.ir.regions import varying
from convertkit.ir.rewrite import find, replace
from convertkit.ir.tensor import Constant, Map
from convertkit.passes.matrices import unpacked
from convertkit.passes.options import Options

# In a smaller layer, finding the zeros costs about as much as multiplying them.
_FEWEST_INPUTS, _FEWEST_OUTPUTS = 512, 256
_MOST_INPUTS = 2**16  # the kernel lists positions in 16 bits


def _is_relu(x: Expr) -> bool:
    match x:
        case Select(condition=Compare(kind="less", right=Const(value=0)), then=Const(value=0)):
            return True
    return False


def _may_skip_zeros(dot: Dot) -> bool:
    source, weights = dot.row.tensor.op, dot.weights
    if not (isinstance(source, Map) and _is_relu(source.body)):
        return False
    if dot.row.dtype != "float32" or weights.dtype not in ("float32", "int32"):
        return False
    inputs, panels, _, width = dims.fixed([dot.axis.extent, *weights.shape])
    if not _FEWEST_INPUTS <= inputs <= _MOST_INPUTS or panels * width < _FEWEST_OUTPUTS:
        return False
    assert isinstance(weights.op, Constant)
    return bool(np.isfinite(unpacked(weights.op.make())).all())


def skip_relu_zeros(function: Function, _: Options) -> None:
    tensors = function.tensors()
    loops = varying(tensors)
    for tensor in tensors:
        if isinstance(op := tensor.op, Map) and not loops[tensor]:
            for dot in filter(_may_skip_zeros, find(Dot, op.body)):
                sparse = SparseDot(dot.dtype, dot.axis, dot.row, dot.weights, dot.column)
                tensor.op = dataclasses.replace(op, body=replace(op.body, {dot: sparse}))
