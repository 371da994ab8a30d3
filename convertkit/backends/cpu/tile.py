"""The innermost product: a tile of sums in registers, fed by broadcast inputs and rows of weights.

With six rows, each vector of weights is used six times and each input two or four times, which
keeps both multiply units busy and leaves a quarter of the registers for the operands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import tirx

from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.emit import Emitter, Tir, int64
from convertkit.ir import expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr
from convertkit.ir.tensor import offset
from convertkit.passes.packing import WeightFormat

ROWS = 6

# TVM rewrites its bfloat16 type to float, so this instruction is reached through LLVM's own text.
BF16_HELPER = """
declare <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(<16 x float>, <32 x bfloat>, <32 x bfloat>)
define <16 x float> @add_bf16_pairs(<16 x float> %sums, <16 x i32> %x, <16 x i32> %w)
    alwaysinline #0 {
  %xs = bitcast <16 x i32> %x to <32 x bfloat>
  %ws = bitcast <16 x i32> %w to <32 x bfloat>
  %more = call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(
      <16 x float> %sums, <32 x bfloat> %xs, <32 x bfloat> %ws)
  ret <16 x float> %more
}
attributes #0 = { "target-features"="+avx512f,+avx512bf16" }
"""


def _word(emit: Emitter, first: Expr, group: int) -> Tir:
    """`group` consecutive inputs as one 32-bit word, in every lane."""
    where = tirx.Ramp(emit.dim(offset(first)), int64(1), group)
    word = tirx.reinterpret("int32", tirx.BufferLoad(emit.buffers[first.args[0]], [where]))
    return tirx.Broadcast(word, emit.lanes)


def add_byte_quads(emit: Emitter, total: Expr, first: Expr, weights: Expr) -> Tir:
    lanes = emit.lanes
    operands = (
        tirx.reinterpret(f"int8x{4 * lanes}", x)
        for x in (_word(emit, first, 4), emit.value(weights))
    )
    name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
    return tirx.call_llvm_pure_intrin(f"int32x{lanes}", name, emit.value(total), *operands)


def add_bf16_pairs(emit: Emitter, total: Expr, first: Expr, weights: Expr) -> Tir:
    operands = emit.value(total), _word(emit, first, 2), emit.value(weights)
    return tirx.call_pure_extern("float32x16", "add_bf16_pairs", *operands)


def add_short_pairs(emit: Emitter, total: Expr, first: Expr, weights: Expr) -> Tir:
    lanes = emit.lanes
    inputs = tirx.reinterpret(f"int16x{2 * lanes}", _word(emit, first, 2))
    widened = tirx.Cast(
        f"int16x{2 * lanes}", tirx.reinterpret(f"int8x{2 * lanes}", emit.value(weights))
    )
    return _add_pairs(emit, total, inputs, widened)


def _add_pairs(emit: Emitter, total: Expr, *shorts: Tir) -> Tir:
    name = "llvm.x86.avx512.pmaddw.d.512" if emit.lanes == 16 else "llvm.x86.avx2.pmadd.wd"
    return tirx.Add(
        emit.value(total), tirx.call_llvm_pure_intrin(f"int32x{emit.lanes}", name, *shorts)
    )


def add_narrow_octets(emit: Emitter, total: Expr, *operands: Expr) -> Tir:
    """Two words at once. Their products are added as 16-bit numbers, and widened only once."""
    lanes = emit.lanes
    name = "llvm.x86.avx512.pmaddubs.w.512" if lanes == 16 else "llvm.x86.avx2.pmadd.ub.sw"
    halves = []
    for first, weights in (operands[:2], operands[2:]):
        pair = (
            tirx.reinterpret(f"int8x{4 * lanes}", x)
            for x in (_word(emit, first, 4), emit.value(weights))
        )
        halves.append(tirx.call_llvm_pure_intrin(f"int16x{2 * lanes}", name, *pair))
    return _add_pairs(
        emit, total, tirx.Add(*halves), tirx.Broadcast(tirx.IntImm("int16", 1), 2 * lanes)
    )


INSTRUCTIONS = {"uint8": add_byte_quads, "int16": add_short_pairs, "bfloat16": add_bf16_pairs}


def words_per_step(layout: WeightFormat) -> int:
    return 2 if layout.narrow else 1


def tile_rows(layout: WeightFormat) -> int:
    """A step of several instructions must leave registers for what lies between them."""
    if layout.narrow or layout.activations == "int16":
        return 4
    return 5 if layout.activations == "float32" != layout.weights else ROWS


def _unpacked(layout: WeightFormat, word: Expr) -> list[Expr]:
    """The float32 weights in a word, for machines with no instruction for it."""
    if layout.weights != "bfloat16":
        return [expr.cast(word, "float32")]
    return [expr.reinterpret(half, "float32") for half in (word * 0x10000, word & -0x10000)]


def multiply(
    b: CpuBuilder,
    layout: WeightFormat,
    sums: Sequence[Sequence[Expr]],
    inputs: Callable[[int, Dim], Expr],
    weights: Callable[[Dim, Dim], Expr],
    word: Dim,
) -> None:
    """One step from `word`: `sums[row][vector] += inputs(row, k) * weights(word, column)`."""
    span = [word + n for n in range(words_per_step(layout))]
    columns = [
        [b.hold(weights(at, n * b.lanes + b.lane.dim), b.lane) for at in span]
        for n in range(len(sums[0]))
    ]
    instruction = add_narrow_octets if layout.narrow else INSTRUCTIONS.get(layout.activations)
    for part in range(1 if instruction else layout.group):
        for row, totals in enumerate(sums):
            xs = [inputs(row, at * layout.group + part) for at in span]
            for total, ws in zip(totals, columns, strict=True):
                if instruction:
                    operands = (x for pair in zip(xs, ws, strict=True) for x in pair)
                    b.store(
                        total, expr.node("raw", total.dtype, instruction, total, *operands), b.lane
                    )
                else:
                    b.store(total, xs[0] * _unpacked(layout, ws[0])[part] + total, b.lane)


def prefetch(b: CpuBuilder, load: Expr) -> None:
    """Asks for a line in the second-level cache. An address out of range is harmless."""
    b.do(lambda address: tirx.call_llvm_intrin("void", "llvm.prefetch", address, 0, 2, 1), load)
