"""Calls of the headers' functions, and what keeps a kernel's arrays in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from tvm import tirx

from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir import expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Intrinsic
from convertkit.ir.tensor import Tensor


def returned(dtype: str, function: str, *args: Expr | Dim) -> Expr:
    """What a function gives for these values. Hold it where the call should be made."""

    def write(emit: Emitter, *values: Expr | Dim) -> Tir:
        converted = (emit.value(x) if isinstance(x, Expr) else emit.dim(x) for x in values)
        return tirx.call_extern(dtype, function, *converted)

    return Intrinsic(dtype, write, args)


def run(b: GpuBuilder, function: str, *args: Tensor | Expr | Dim) -> None:
    """Calls a function for its effect. A tensor or a load is passed as its address."""
    values = (x.load([0] * x.ndim) if isinstance(x, Tensor) else x for x in args)
    b.do(lambda *converted: tirx.call_extern("void", function, *converted), *values)


@contextmanager
def unrolled(b: GpuBuilder, extent: int) -> Iterator[Dim]:
    """A loop that NVRTC unrolls. An array stays in registers only if its indices are constants."""
    with b.loop(extent) as index:
        yield index
    if extent != 1:
        loop = b.emit.statements.pop()
        b.emit.statements.append(
            tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.UNROLLED, loop.body)
        )


def only_at_levels(b: GpuBuilder, levels: Sequence[int]) -> AbstractContextManager[None]:
    """For the body of a launch that only these levels make. The others compile none of it."""
    return b.when(b.device_call("int32", f"convertkit::is_level<{levels[0]}, {levels[-1]}>") > 0)


def filled(b: GpuBuilder, count: int, value: float, dtype: str = "float32") -> Tensor:
    """An array in registers."""
    array = b.scratch([count], dtype)
    with unrolled(b, count) as n:
        b.store(array[n], expr.const(value, dtype))
    return array
