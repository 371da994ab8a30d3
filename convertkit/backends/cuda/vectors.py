"""Loads and stores of several consecutive elements in one instruction.

A thread's elements differ in an axis, the lane. An access is one instruction if it provably runs
along the lane from a multiple of the lane's extent. Tensors themselves are aligned to 256 bytes.
"""

from __future__ import annotations

from collections.abc import Iterator

from convertkit.backends.cuda.calls import run, unrolled
from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Branch, Load, Reduce
from convertkit.ir.rewrite import replace, substitute
from convertkit.ir.tensor import offset


def is_vector(access: Load, lane: Axis) -> bool:
    if access.dtype not in ("float16", "float32") or dims.stride(offset(access), lane) != 1:
        return False
    return all(x % lane.extent == 0 for x in dims.terms(offset(access) - lane.dim).values())


def _certain_loads(value: Expr) -> Iterator[Load]:
    """The loads that are made whenever the value is computed. Others may be out of bounds."""
    pending, seen = [value], set()
    while pending:
        if (x := pending.pop()) in seen:
            continue
        seen.add(x)
        if isinstance(x, Load):
            yield x
        elif isinstance(x, Branch):
            pending.append(x.condition)
        elif not isinstance(x, Reduce):
            pending += [operand for operand in x.args if isinstance(operand, Expr)]


class Vectors:
    """A thread's `count` consecutive elements. Express them by `lane.index`."""

    def __init__(self, b: GpuBuilder, lane: Axis) -> None:
        self.b, self.lane = b, lane
        (self.count,) = dims.fixed([lane.extent])
        self._in_registers: dict[Expr, Expr] = {}

    def loaded(self, value: Expr) -> Expr:
        """Loads the value's vectors here, each once, and gives it in terms of those registers."""
        b, lane = self.b, self.lane
        for load in _certain_loads(value):
            is_new = load.tensor in b.kernel.reads and load not in self._in_registers
            if is_new and is_vector(load, lane):
                registers = b.scratch([self.count], load.dtype)
                first = substitute(load, {lane: 0})
                run(b, f"convertkit::load_vector<{self.count}>", registers, first)
                self._in_registers[load] = registers[lane.index]
        return replace(value, self._in_registers)

    def compute(self, cell: Load, value: Expr) -> None:
        """Fills the lane's cells of an array in registers."""
        value = self.loaded(value)
        with unrolled(self.b, self.count) as n:
            self.b.store(self._at(cell, n), substitute(value, {self.lane: n}))

    def store(self, target: Load, cell: Load) -> None:
        """From the lane's cells of an array in registers."""
        if is_vector(target, self.lane):
            firsts = self._at(target, 0), self._at(cell, 0)
            run(self.b, f"convertkit::store_vector<{self.count}>", *firsts)
        else:
            with unrolled(self.b, self.count) as n:
                self.b.store(self._at(target, n), self._at(cell, n))

    def _at(self, access: Load, n: Dim) -> Load:
        return substitute(access, {self.lane: n})
