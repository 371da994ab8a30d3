"""Keeps LLVM from summing products of bytes with VNNI, which it gets wrong.

LLVM 22 turns such a sum into `vpdpbusd`. If the sum is then converted to a float, it can leave out
the additions across lanes. It does not look through an arithmetic fence, which is free.
"""

from __future__ import annotations

from tvm import tirx

from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir.nodes import Binary, Cast, Expr, Intrinsic


def _fence(emit: Emitter, x: Expr) -> Tir:
    """Fences an int32. LLVM has the fence only for floats, so it is reinterpreted as one."""
    lanes = f"x{emit.lanes}" if emit.is_vector(x) else ""
    bits = tirx.reinterpret(f"float32{lanes}", emit.value(x))
    fenced = tirx.call_llvm_pure_intrin(f"float32{lanes}", "llvm.arithmetic.fence", bits)
    return tirx.reinterpret(f"int32{lanes}", fenced)


def _is_widened_byte(x: Expr) -> bool:
    while isinstance(x, Cast):
        x = x.source
    return x.dtype in ("uint8", "int8", "bool")


def fenced(x: Expr) -> Expr:
    """`x`, behind a fence if it is an int32 product of bytes."""
    match x:
        case Binary(kind="mul", dtype="int32") if any(map(_is_widened_byte, (x.left, x.right))):
            return Intrinsic("int32", _fence, (x,))
    return x
