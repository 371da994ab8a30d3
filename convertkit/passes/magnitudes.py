"""Proves how large a tensor's elements can be, whatever the inputs are.

A normalised row of n features has a Euclidean length of at most sqrt(n). By the Cauchy-Schwarz
inequality, a dense layer then gives at most that times the length of a column of its weights. Both
bounds are carried through sums and products. What is not understood has the bound infinity.

A bound says nothing of NaN, and leaves out rounding, so its user must keep a margin.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convertkit.ir import dims
from convertkit.ir.dims import Axis
from convertkit.ir.expr import Expr, is_float
from convertkit.ir.nodes import Binary, Branch, Call, Cast, Const, Dot, Load, Reduce, Select
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Constant, Map, Tensor
from convertkit.passes.saturation import LARGEST_HALF, before_saturation

_LEAST_EPSILON = 1e-30  # it must outweigh the squares that underflow in float32
_WITHIN_ONE = frozenset(["tanh", "erf", "sin", "cos"])


@dataclass(frozen=True)
class _Bound:
    element: float  # of any element's absolute value
    length: float  # of the Euclidean length of a row, which runs along the last axis


_UNBOUNDED = _Bound(math.inf, math.inf)


def _checked(bound: float) -> float:
    """Infinity in place of NaN, which a NaN weight or zero times infinity would give."""
    return math.inf if math.isnan(bound) else bound


def _root_of_count(axis: Axis) -> float:
    return math.sqrt(dims.interval(axis.extent)[1])


def _normalised(x: Expr, along: Axis) -> float | None:
    """sqrt(n), if `x` is `value / sqrt(sum(value * value) / n + epsilon)`, summed along the row."""
    match x:
        case (
            Binary(kind="div", left=value, right=root)
            | Binary(
                kind="mul", left=value, right=Binary(kind="div", left=Const(value=1), right=root)
            )
        ):
            pass
        case _:
            return None
    match root:
        case Call(
            function="sqrt",
            operands=(
                Binary(
                    kind="add",
                    left=Binary(kind="div", left=total, right=Const(value=count)),
                    right=Const(value=epsilon),
                ),
            ),
        ) if count > 0 and epsilon >= _LEAST_EPSILON and along not in total.free:
            pass
        case _:
            return None
    match total:
        case Reduce(kind="sum", axes=(summed,), term=Binary(kind="mul", left=a, right=b)):
            squares_the_value = a is b and substitute(a, {summed: along.index}) is value
            if squares_the_value and summed.extent == along.extent:
                return math.sqrt(count)
    return None


class Magnitudes:
    """Computes bounds lazily, so it loads only the weights on which a requested bound depends."""

    def __init__(self) -> None:
        self._tensors: dict[Tensor, _Bound] = {}
        self._columns: dict[Tensor, float] = {}
        self._expressions: dict[tuple[Expr, Axis], _Bound] = {}
        self._missing: dict[Tensor, None] = {}

    def largest(self, tensor: Tensor) -> float:
        """An upper bound on the absolute value of the tensor's elements."""
        pending = [tensor]
        while pending:
            if pending[-1] in self._tensors:
                pending.pop()
                continue
            self._expressions, self._missing = {}, {}
            bound = self._defined(pending[-1])
            if self._missing:  # it is tried again once these are known
                pending.extend(self._missing)
            else:
                self._tensors[pending.pop()] = bound
        return self._tensors[tensor].element

    def _defined(self, tensor: Tensor) -> _Bound:
        match tensor.op:
            case Constant(make=make) if tensor.count != 0:
                values = np.asarray(make())
                return _Bound(_checked(max(float(values.max()), -float(values.min()))), math.inf)
            case Map(axes=(*_, last), body=body, place=None):
                return self._of(body, last)
        return _UNBOUNDED

    def _longest_column(self, packed: Tensor) -> float:
        if not isinstance(packed.op, Constant) or not is_float(packed.dtype):
            return math.inf
        if packed not in self._columns:
            squares = np.square(np.asarray(packed.op.make(), np.float32)).sum(axis=1)
            self._columns[packed] = _checked(math.sqrt(squares.max(initial=0)))
        return self._columns[packed]

    def _of(self, x: Expr, along: Axis) -> _Bound:
        if (x, along) not in self._expressions:
            found = self._derived(x, along) if is_float(x.dtype) else _UNBOUNDED
            element = _checked(found.element)
            length = min(_checked(found.length), _checked(element * _root_of_count(along)))
            self._expressions[x, along] = _Bound(element, length)
        return self._expressions[x, along]

    def _derived(self, x: Expr, along: Axis) -> _Bound:
        if (root := _normalised(x, along)) is not None:
            return _Bound(root, root)
        if (value := before_saturation(x)) is not None:
            inner = self._of(value, along)
            return _Bound(min(inner.element, LARGEST_HALF), inner.length)
        match x:
            case Const():
                return _Bound(abs(x.value), math.inf)
            case Load():
                return self._loaded(x, along)
            case Cast(dtype="float32", source=source) if source.dtype == "float16":
                return self._of(source, along)
            case Call() if x.function in _WITHIN_ONE:
                return _Bound(1, math.inf)
            case Select() | Branch():
                a, b = self._of(x.then, along), self._of(x.otherwise, along)
                return _Bound(max(a.element, b.element), math.hypot(a.length, b.length))
            case Binary(kind="add" | "sub"):
                a, b = self._of(x.left, along), self._of(x.right, along)
                return _Bound(a.element + b.element, a.length + b.length)
            case Binary(kind="mul"):
                a, b = self._of(x.left, along), self._of(x.right, along)
                lengths = _checked(a.length * b.element), _checked(a.element * b.length)
                return _Bound(a.element * b.element, min(lengths))
            case Binary(kind="div", right=Const(value=divisor)) if divisor != 0:
                a = self._of(x.left, along)
                return _Bound(a.element / abs(divisor), a.length / abs(divisor))
            case Dot() if (length := self._of(x.row, x.axis).length) < math.inf:
                return _Bound(length * self._longest_column(x.weights), math.inf)
        return _UNBOUNDED

    def _loaded(self, load: Load, along: Axis) -> _Bound:
        if load.tensor not in self._tensors:
            self._missing[load.tensor] = None
            return _UNBOUNDED
        bound = self._tensors[load.tensor]
        moving = [n for n, index in enumerate(load.indices) if along in dims.free(index)]
        reads_a_row = moving == [load.tensor.ndim - 1] and load.indices[-1] == along.index
        return bound if reads_a_row else _Bound(bound.element, math.inf)
