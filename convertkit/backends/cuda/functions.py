"""Expressions that a GPU has a cheaper way to compute."""

from __future__ import annotations

from tvm import tirx

from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Binary, Call, Const, Intrinsic
from convertkit.ir.rewrite import Rewriter
from convertkit.passes.saturation import before_saturation


def _saturated_half(emit: Emitter, x: Expr) -> Tir:
    return tirx.call_pure_extern("float16", "convertkit::saturated_half", emit.value(x))


def _one_plus_erf(emit: Emitter, x: Expr) -> Tir:
    return tirx.call_pure_extern("float32", "convertkit::one_plus_erf", emit.value(x))


def with_saturating_casts(value: Expr) -> Expr:
    """Clamping to float16's range and rounding to it are one instruction, with the same result."""

    def rule(x: Expr) -> Expr:
        source = before_saturation(x)
        return x if source is None else Intrinsic("float16", _saturated_half, (source,))

    return Rewriter(rule=rule)(value)


def with_cheaper_erf(value: Expr) -> Expr:
    """For GELU after a product of halves, whose own error is hundreds of times larger."""

    def rule(x: Expr) -> Expr:
        if isinstance(x, Binary) and (x.kind, x.dtype) == ("add", "float32"):
            for sides in ((x.left, x.right), (x.right, x.left)):
                match sides:
                    case Const(value=1), Call(function="erf", operands=operands):
                        return Intrinsic("float32", _one_plus_erf, operands)
        return x

    return Rewriter(rule=rule)(value)
