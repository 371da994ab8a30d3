"""Computes, while converting, the tensors that depend on weights alone.

Exports often reshape and join their weights in the graph. Folded, those can be packed like any
other.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from convertkit.ir import dims
from convertkit.ir.dims import Atom, Axis, Derived, Poly
from convertkit.ir.expr import Expr, is_float
from convertkit.ir.program import Function
from convertkit.ir.rewrite import find, walk
from convertkit.ir.tensor import Constant, Map, extents, indices, offset

# Only what NumPy computes exactly as the kernels would.
_EXPRESSIONS: dict[str, Callable[..., Any]] = {
    "const": lambda value: value,
    "number": lambda value: value,
    "cast": lambda value: value,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "and": np.bitwise_and,
    "select": np.where,
    "branch": np.where,
    "positive": lambda value: value > 0,
    "call": lambda _, value: np.sqrt(value),
}
_ATOMS: dict[str, np.ufunc] = {
    "div": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
}


def _supported(part: Any) -> bool:
    if isinstance(part, Expr):
        if part.op == "load":
            return isinstance(part.args[0].op, Constant) and part.args[0].count != 0
        if part.op in ("div", "cast") and not is_float(part.dtype):
            return False
        return part.op in _EXPRESSIONS and (part.op != "call" or part.args[0] == "sqrt")
    return part.kind in _ATOMS if isinstance(part, Derived) else isinstance(part, Axis | Poly)


def is_constant(body: Expr) -> bool:
    return all(map(_supported, walk(body))) and bool(find("load", body))


def evaluator(axes: tuple[Axis, ...], body: Expr) -> Callable[[], np.ndarray]:
    """Gives the array of a body that `is_constant`, from the weights as they are now."""
    makers = {load.args[0]: load.args[0].op.make for load in find("load", body)}
    shape: Any = extents(axes)
    if body.op == "load" and offset(body) == dims.flatten(indices(axes), shape):
        return lambda: (
            makers[body.args[0]]().reshape(-1)[: np.prod(shape, dtype=int)].reshape(shape)
        )

    def make() -> np.ndarray:
        grids: dict[Atom, Any] = dict(zip(axes, np.indices(shape, sparse=True), strict=True))

        # Each source is made once, however often it is read: it may be the end of a long chain.
        sources = {tensor: maker() for tensor, maker in makers.items()}

        def value(part: Any) -> Any:
            if isinstance(part, Poly):
                monomials = (map(value, (factor, *atoms)) for atoms, factor in part.terms.items())
                return sum(functools.reduce(operator.mul, factors) for factors in monomials)
            if isinstance(part, Derived):
                return _ATOMS[part.kind](*map(value, part.args))
            if isinstance(part, Expr) and part.op == "load":
                # A branch not taken may be out of range.
                return np.take(sources[part.args[0]], value(offset(part)), mode="clip")
            if isinstance(part, Expr):
                return np.asarray(_EXPRESSIONS[part.op](*map(value, part.args))).astype(part.dtype)
            return grids[part] if isinstance(part, Axis) else part

        with np.errstate(all="ignore"):
            return np.broadcast_to(value(body), shape)

    return make


def fold_constants(function: Function) -> None:
    depths: dict[Any, int] = {}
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
            if depths[tensor] <= 32 and dims.nonnegative(spare):
                tensor.op = Constant(evaluator(op.axes, op.body))
