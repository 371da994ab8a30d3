"""What a microkernel declares, and the pieces that several are made of.

A microkernel is the innermost product of a dense layer: a tile of accumulators in registers, a few
rows high and one panel wide. Each step broadcasts one word of each row's inputs, and multiplies it
with one word of weights in every column. `passes/packing.py` describes panels and words.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tvm import tirx

from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir, int64
from convertkit.ir.nodes import Expr, Intrinsic, Load
from convertkit.ir.tensor import offset
from convertkit.passes.packing import WeightFormat

# `(accumulator, inputs, weights) -> new accumulator`, for one vector of a tile. For each word of
# the step, `inputs` has the load of its first input, and `weights` has a vector.
Accumulate = Callable[[Expr, Sequence[Load], Sequence[Expr]], Expr]


@dataclass(frozen=True)
class Instructions:
    """A CPU feature that provides the microkernel at one vector width."""

    lanes: int  # 32-bit values in a vector
    feature: str  # LLVM's name
    flag: str  # Linux's name, which loading checks


@dataclass(frozen=True, kw_only=True)
class Microkernel:
    precisions: tuple[str, ...]  # the values of `--precision` that it can serve
    instructions: tuple[Instructions, ...] = ()  # with none, it runs on any CPU
    preference: int = 0  # of those that a CPU can run, the highest is chosen

    # Its operands, as in `WeightFormat`.
    weights: str
    activations: str
    group: int = 1
    narrow: bool = False
    narrow_activations: bool = False

    # One function for a whole word, or one for each of its inputs.
    accumulate: tuple[Accumulate, ...]
    words_per_step: int = 1
    rows: int  # the tile's height. Its accumulators and a step's operands must fit in registers.
    unrolls: tuple[int, ...] = (4, 1, 2, 8)  # steps per iteration; the first is the default
    llvm_functions: str | None = None  # in LLVM's text form, for what TVM cannot spell

    def runs_on(self, features: frozenset[str], lanes: int) -> bool:
        offered = (x.lanes == lanes and x.feature in features for x in self.instructions)
        return not self.instructions or any(offered)

    def weight_format(self, panel: int) -> WeightFormat:
        multiple = self.group * self.words_per_step if self.words_per_step > 1 else 1
        products_in_int16 = 4 if self.narrow else 2 if self.narrow_activations else None
        narrowing = self.narrow, self.narrow_activations, products_in_int16
        return WeightFormat(panel, self.weights, self.activations, self.group, multiple, *narrowing)


def instruction(write: Callable[..., Tir]) -> Accumulate:
    """Wraps `write(emitter, accumulator, input, weights, ...)`, which gives the new one as TIR."""

    def accumulate(accumulator: Expr, inputs: Sequence[Load], weights: Sequence[Expr]) -> Expr:
        operands = (x for pair in zip(inputs, weights, strict=True) for x in pair)
        return Intrinsic(accumulator.dtype, write, (accumulator, *operands))

    return accumulate


def multiply_add(unpack: Callable[[Expr], Expr]) -> Accumulate:
    """A float32 multiply-add, with the weight that `unpack` takes from a word."""

    def accumulate(accumulator: Expr, inputs: Sequence[Load], weights: Sequence[Expr]) -> Expr:
        (x,), (word,) = inputs, weights
        return x * unpack(word) + accumulator

    return accumulate


def broadcast_word(emit: Emitter, first: Load, group: int) -> Tir:
    """`group` consecutive inputs as one 32-bit word, in every lane."""
    where = tirx.Ramp(emit.dim(offset(first)), int64(1), group)
    word = tirx.reinterpret("int32", tirx.BufferLoad(emit.buffers[first.tensor], [where]))
    return tirx.Broadcast(word, emit.lanes)


def byte_operands(emit: Emitter, first: Load, weights: Expr) -> Iterable[Tir]:
    """A word of four inputs and a vector of words of four weights, both as vectors of bytes."""
    words = broadcast_word(emit, first, 4), emit.value(weights)
    return [tirx.reinterpret(f"int8x{4 * emit.lanes}", word) for word in words]


PMADDWD = Instructions(8, "avx2", "avx2"), Instructions(16, "avx512bw", "avx512bw")


def add_pair_products(emit: Emitter, accumulator: Expr, left: Tir, right: Tir) -> Tir:
    """x86's `pmaddwd`: multiplies vectors of int16, and accumulates each pair of products."""
    name = "llvm.x86.avx512.pmaddw.d.512" if emit.lanes == 16 else "llvm.x86.avx2.pmadd.wd"
    products = tirx.call_llvm_pure_intrin(f"int32x{emit.lanes}", name, left, right)
    return tirx.Add(emit.value(accumulator), products)


def byte_pair_products(emit: Emitter, first: Load, weights: Expr) -> Tir:
    """x86's `pmaddubsw`: multiplies a word's bytes, and adds each pair in int16, saturating."""
    name = "llvm.x86.avx512.pmaddubs.w.512" if emit.lanes == 16 else "llvm.x86.avx2.pmadd.ub.sw"
    operands = byte_operands(emit, first, weights)
    return tirx.call_llvm_pure_intrin(f"int16x{2 * emit.lanes}", name, *operands)


def add_neighbours(emit: Emitter, accumulator: Expr, halves: Tir) -> Tir:
    """Adds each pair of neighbours in a vector of int16 to one lane of the accumulator."""
    ones = tirx.Broadcast(tirx.IntImm("int16", 1), 2 * emit.lanes)
    return add_pair_products(emit, accumulator, halves, ones)
