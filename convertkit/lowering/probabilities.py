"""Finds the outputs that are probabilities already, so that `predict` applies no second softmax.

It reads the imported tensors and not the operators' names. So reshapes, slices and casts are seen
through, and a softmax or a sigmoid is found in a training head or a fused layer too.
"""

from __future__ import annotations

from convertkit.ir.expr import is_float
from convertkit.ir.nodes import Binary, Branch, Call, Cast, Const, Expr, Load, Reduce, Select
from convertkit.ir.tensor import Map, Softmax, Tensor
from convertkit.runtime.format.schema import Holds

_DEEPEST = 8  # masks, joins and logarithms between the softmax and the output


def _origin(value: Expr) -> Expr:
    """What computes `value`, before it is copied, cast or masked with a constant."""
    while True:
        match value:
            case Cast() if is_float(value.dtype):
                value = value.source
            case Load(tensor=Tensor(op=Map(body=body))):
                value = body
            case (
                Select(then=kept, otherwise=Const(value=filler))
                | Select(then=Const(value=filler), otherwise=kept)
            ) if filler <= 0:
                value = kept
            case _:
                return value


def _is_call(value: Expr, function: str) -> bool:
    origin = _origin(value)
    return isinstance(origin, Call) and origin.function == function


def _summed(value: Expr) -> Expr | None:
    """The term exp(x), if `value` is a sum of exponentials like a softmax's denominator."""
    match _origin(value):
        case Reduce(kind="sum", term=term) if _is_call(term, "exp"):
            return _origin(term)
    return None


def _is_sigmoid(numerator: Expr, denominator: Expr) -> bool:
    match _origin(numerator), _origin(denominator):
        case (
            Const(value=1),
            Binary(kind="add", left=power, right=Const(value=1))
            | Binary(kind="add", left=Const(value=1), right=power),
        ):
            return _is_call(power, "exp")
    return False


def _holds(value: Expr, depth: int = _DEEPEST) -> Holds | None:
    if not depth:
        return None
    match _origin(value):
        case Load(tensor=Tensor(op=Softmax())):
            return "probabilities"
        case Binary(kind="div", left=left, right=right):
            if _is_sigmoid(left, right) or _summed(right) is _origin(left):
                return "probabilities"
        case Binary(kind="sub", right=right):  # log_softmax
            match _origin(right):
                case Call(function="log", operands=(total,)) if _summed(total) is not None:
                    return "log-probabilities"
        case Binary(kind="mul", left=Select(otherwise=softplus), right=Const(value=-1)):
            match softplus:  # log_sigmoid
                case Call(function="log1p", operands=(power,)) if _is_call(power, "exp"):
                    return "log-probabilities"
        case Call(function="log", operands=(x,)) if _holds(x, depth - 1) == "probabilities":
            return "log-probabilities"
        case Call(function="exp", operands=(x,)) if _holds(x, depth - 1) == "log-probabilities":
            return "probabilities"
        case Select(then=one, otherwise=other) | Branch(then=one, otherwise=other):
            kind = _holds(one, depth - 1)
            return kind if kind and kind == _holds(other, depth - 1) else None
    return None


def holds(output: Tensor) -> Holds | None:
    """Whether an output is probabilities or their logarithms. Ask before any pass rewrites it."""
    return _holds(output.load([0] * output.ndim))
