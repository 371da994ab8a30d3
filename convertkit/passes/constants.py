"""Computes, while converting, the tensors that depend on weights alone.

    before:  %twice[i] = %w[i] * 2.0
             %y[i] = %x[i] + %twice[i]
    after:   %twice = constant
             %y[i] = %x[i] + %twice[i]

Exports often reshape and join their weights in the graph. Folded, those can be packed like any
other.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from convertkit.ir import dims
from convertkit.ir.dims import Atom, Axis, Derived, DerivedKind, Dim, Poly
from convertkit.ir.expr import Expr, exact_range, is_float
from convertkit.ir.nodes import (
    Binary,
    BinaryKind,
    Branch,
    Call,
    Cast,
    Compare,
    CompareKind,
    Const,
    Load,
    Number,
    Positive,
    Reduce,
    Select,
)
from convertkit.ir.program import Function
from convertkit.ir.rewrite import find, walk
from convertkit.ir.tensor import Array, Constant, Map, Tensor, extents, indices, offset
from convertkit.passes.options import Options

Indices = NDArray[np.int64]

_MOST_RECOMPUTED = 32  # tensors behind one constant

# Only what NumPy computes exactly as the kernels would.
_BINARY: dict[BinaryKind, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_COMPARE: dict[CompareKind, np.ufunc] = {
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
}
_DERIVED: dict[DerivedKind, np.ufunc] = {
    "div": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
}


def _round(x: Array) -> Array:
    """C's `round`, whose ties go away from zero."""
    fraction, whole = np.modf(x)
    return np.asarray(whole + np.trunc(2 * fraction))


_CALLS: dict[str, Callable[[Array], Array]] = {
    "sqrt": np.sqrt,
    "fabs": np.fabs,
    "nearbyint": np.rint,
    "round": _round,
}


def _is_clamped(x: Expr, dtype: str) -> bool:
    """Whether `x` is clamped to an integer type's range, where NumPy casts as kernels do."""
    match x:
        case Select(
            condition=Compare(kind="less", left=Const() as lo, right=value),
            then=Select(condition=Compare(kind="less", right=Const() as hi) as below) as upper,
        ):
            least, most = exact_range(dtype)
            ends = x.otherwise is lo and upper.otherwise is hi
            same = below.left is value and upper.then is value
            return ends and same and least <= lo.value <= hi.value <= most
    return False


def _supported(part: Expr | Poly | Atom) -> bool:
    match part:
        case Load():
            return isinstance(part.tensor.op, Constant) and part.tensor.count != 0
        case Cast():
            return is_float(part.dtype) or _is_clamped(part.source, part.dtype)
        case Binary(kind="div"):
            return is_float(part.dtype)
        case Binary():
            return part.kind in _BINARY
        case Call():
            return part.function in _CALLS
        case Reduce(kind="max", term=Call(function="fabs", operands=(Load(),))):
            return all(isinstance(axis.extent, int) for axis in part.axes)
    plain = Const | Number | Select | Branch | Compare | Positive | Poly | Axis | Derived
    return isinstance(part, plain)


def is_constant(body: Expr) -> bool:
    """Whether `body` reads weights and nothing else, and `evaluator` can compute it."""
    return all(map(_supported, walk(body))) and bool(find(Load, body))


class _Evaluation:
    """Evaluates expressions with NumPy. Each axis is a sparse grid of indices, and broadcasts."""

    def __init__(self, grids: Mapping[Atom, Indices], sources: Mapping[Tensor, Array]) -> None:
        self.grids, self.sources = grids, sources

    def _atom(self, atom: Atom) -> Indices:
        if isinstance(atom, Derived):
            return np.asarray(_DERIVED[atom.kind](self.dim(atom.left), self.dim(atom.right)))
        return self.grids[atom]

    def dim(self, dim: Dim) -> Indices:
        terms = (
            functools.reduce(operator.mul, map(self._atom, atoms), np.asarray(factor))
            for atoms, factor in dims.terms(dim).items()
        )
        return np.asarray(sum(terms))

    def _largest(self, x: Reduce) -> Array:
        """A maximum. Its axes go in front of the others, so that those broadcast as before."""
        rank = max((grid.ndim for grid in self.grids.values()), default=0)
        shape = (*dims.fixed(extents(x.axes)), *(1,) * rank)
        grids = dict(self.grids)
        grids.update(zip(x.axes, np.indices(shape, sparse=True), strict=False))
        terms = _Evaluation(grids, self.sources).value(x.term)
        terms = np.broadcast_to(terms, np.broadcast_shapes(terms.shape, shape))
        return np.asarray(terms.max(axis=tuple(range(len(x.axes)))))

    def _uncast(self, x: Expr) -> object:
        match x:
            case Const():
                return x.value
            case Number():
                return self.dim(x.dim)
            case Load():  # a branch that is not taken may be out of range
                return np.take(self.sources[x.tensor], self.dim(offset(x)), mode="clip")
            case Cast():
                return self.value(x.source)
            case Binary():
                return _BINARY[x.kind](self.value(x.left), self.value(x.right))
            case Select() | Branch():
                return np.where(
                    self.value(x.condition), self.value(x.then), self.value(x.otherwise)
                )
            case Positive():
                return self.dim(x.dim) > 0
            case Compare():
                return _COMPARE[x.kind](self.value(x.left), self.value(x.right))
            case Call(operands=(operand,)):
                return _CALLS[x.function](self.value(operand))
            case Reduce(kind="max"):
                return self._largest(x)
        raise TypeError(f"{x.op} is not computed while converting")

    def value(self, x: Expr) -> Array:
        return np.asarray(self._uncast(x)).astype(x.dtype, copy=False)


def evaluator(axes: tuple[Axis, ...], body: Expr) -> Callable[[], Array]:
    """A function that computes a constant body. Later passes cannot change what it reads."""
    tensors = (load.tensor for load in find(Load, body))
    makers = {x: x.op.make for x in tensors if isinstance(x.op, Constant)}
    shape = dims.fixed(extents(axes))
    if isinstance(body, Load) and offset(body) == dims.flatten(indices(axes), shape):
        whole = makers[body.tensor]
        return lambda: whole().reshape(-1)[: math.prod(shape)].reshape(shape)

    def make() -> Array:
        grids: dict[Atom, Indices] = dict(zip(axes, np.indices(shape, sparse=True), strict=True))
        # Each source is made once, however often it is read: it may be the end of a long chain.
        sources = {tensor: maker() for tensor, maker in makers.items()}
        with np.errstate(all="ignore"):
            return np.broadcast_to(_Evaluation(grids, sources).value(body), shape)

    return make


def fold_constants(function: Function, _: Options) -> None:
    depths: dict[Tensor, int] = {}
    for tensor in function.tensors():
        op = tensor.op
        if (
            isinstance(op, Map)
            and op.place is None
            and is_constant(op.body)
            and not tensor.symbols()
        ):
            sources = tensor.reads()
            # Values are recomputed on demand, so long chains and broadcasts are left to run time.
            depths[tensor] = 1 + sum(depths.get(source, 0) for source in sources)
            spare = 2 * sum(source.count for source in sources) - tensor.count
            if depths[tensor] <= _MOST_RECOMPUTED and dims.nonnegative(spare):
                tensor.op = Constant(evaluator(op.axes, op.body))
