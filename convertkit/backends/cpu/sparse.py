"""Dense layers whose input may be mostly zeros. The weights are packed as for `dense.py`.

Each call counts its nonzero inputs, and if they are many it runs the dense kernel. Otherwise it
lists each row's values and positions, one row after another. A block then takes its rows one at a
time, and reads only the listed rows of each strip of weights, which stays in L2. Both ways add the
same terms in the same order, so they give the same sums.
"""

from __future__ import annotations

from tvm import tirx

from convertkit.backends.cpu import dense
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Choices, Match
from convertkit.codegen.builder import assigned
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Expr, Intrinsic, Load, SparseDot
from convertkit.ir.rewrite import find, substitute
from convertkit.ir.tensor import Map, Tensor, flat, offset
from convertkit.passes.matrices import widened_half

_SLOWER = 5  # a term costs up to so many times a dense one, since no other row shares its weights


def sparse_layer(b: CpuBuilder) -> Match | None:
    op = b.kernel.op
    if not isinstance(op, Map) or not find(SparseDot, op.body):
        return None
    return Match(b, lambda choices: _write(b, op, choices), dense.knobs(b, op))


def _write(b: CpuBuilder, op: Map, choices: Choices) -> None:
    sparse = _SparseKernel(b, op, choices)
    total = sparse.count_terms()
    few = expr.below(total * _SLOWER, sparse.rows * sparse.depth)
    b.either(few, sparse.write, dense.DenseKernel(b, op, choices).write)


def _is_nonzero(x: Expr) -> Expr:
    return ~expr.equal(x, 0)


def _compress(emit: Emitter, vector: Expr, kept: Expr) -> Tir:
    """AVX-512's `vpcompressd`: moves the lanes that are `kept` to the front."""
    operands = emit.value(vector), emit.value(kept), emit.spread(expr.const(0, vector.dtype))
    dtype = f"{vector.dtype}x{emit.lanes}"
    return tirx.call_llvm_pure_intrin(dtype, "llvm.experimental.vector.compress", *operands)


class _SparseKernel(dense.DenseKernel):
    terms: Tensor  # how many nonzero inputs each row has
    starts: Tensor  # where each row's begin in `values` and `positions`, and then their length
    values: Tensor
    positions: Tensor

    @property
    def depth(self) -> int:
        return dims.fixed([self.dot.axis.extent])[0]

    def _inputs(self, row: Dim) -> Dim:
        """The offset of a row's first input."""
        at = {**assigned(self.op.axes[:-1], row), self.dot.axis: 0}
        return self.b.hold_dim(offset(substitute(self.input, at)))

    def _start(self, row: Dim) -> Dim:
        return self.b.hold_dim(dims.maximum(expr.to_dim(self.starts[row]), 0))

    def count_terms(self) -> Dim:
        """Fills `terms` and `starts`, and gives the length of the lists."""
        b, k = self.b, Axis(self.depth)
        self.terms = b.scratch([self.rows], "int32")
        self.starts = b.scratch([self.rows + 1], "int64")
        with b.tasks(self.rows) as row:
            nonzero = _is_nonzero(flat(self.input.tensor, self._inputs(row) + k.index))
            count = expr.reduce("sum", expr.cast(nonzero, "int32"), k)
            b.store(self.terms[row], b.resolved(count, b.reduce))
        b.store(self.starts[0], expr.const(0, "int64"))
        with b.loop(self.rows) as row:
            room = self.terms[row] + b.lanes  # whole vectors are stored
            b.store(self.starts[row + 1], self.starts[row] + expr.cast(room, "int64"))
        return self._start(self.rows)

    def write(self) -> None:
        b, length = self.b, self._start(self.rows)
        self.values, self.positions = b.scratch([length]), b.scratch([length], "uint16")
        with b.tasks(self.rows) as row:
            self._list(row)
        super().write()

    def _list(self, row: Dim) -> None:
        b, inputs, start = self.b, self._inputs(row), self._start(row)
        found = b.variable(expr.const(0, "int32"))

        def append(position: Dim, lane: Axis | None) -> None:
            """Writes at the list's end. What it writes for a zero is overwritten or never read."""
            x = b.hold(flat(self.input.tensor, inputs + position), lane)
            kept, end = _is_nonzero(x), b.hold_dim(start + expr.to_dim(found))
            for into, value in ((self.values, x), (self.positions, expr.number(position, "int32"))):
                entry = Intrinsic(value.dtype, _compress, (value, kept)) if lane else value
                place = end + (lane.dim if lane else 0)
                b.store(flat(into, place), expr.cast(entry, into.dtype), lane)
            ones = b.variable(expr.cast(kept, "int32"), lane)
            b.store(found, found + (b.across("sum", ones) if lane else ones))

        b.sweep(self.depth, append, vector="avx512bw" in b.machine.features)

    def multiply(self, top: Dim, height: Dim, first: Dim, count: Dim) -> None:
        b, size = self.b, self.words * self.width
        with b.loop(count) as strip:
            panels = self.panel_offsets(first + strip, b.hold_dim((first + strip) * size))
            ahead = b.hold_dim(dims.clamp(self.strips - 1 - first - strip, 0, 1) * size)
            with b.outlined(), b.loop(height) as row:
                for column, total in self._row(top + row, panels, ahead).items():
                    place = self.spill[row, strip * self.width + column + b.lane.dim]
                    b.store(place, total, b.lane)

    def _row(self, row: Dim, panels: list[Dim], ahead: Dim) -> dict[int, Load]:
        """One row's vectors of sums, by their first column. `panels` has a strip's offsets.

        It prefetches the weights that this row will need in the next strip, which is `ahead`.
        """
        b, start, zero = self.b, self._start(row), expr.const(0, "float32")
        totals = {column: b.variable(zero, b.lane) for column in range(0, self.width, b.lanes)}
        with b.loop(b.hold_dim(dims.clamp(expr.to_dim(self.terms[row]), 0, self.depth))) as n:
            x = b.hold(flat(self.values, start + n))
            position = b.hold_dim(expr.to_dim(flat(self.positions, start + n)))
            word, half = dims.divide(position, self.microkernel.group)
            for column, total in totals.items():
                at = panels[column // self.panel] + word * self.panel + column % self.panel
                weight: Expr = flat(self.packed, at + b.lane.dim)
                weight = weight if weight.dtype == "float32" else widened_half(weight, half)
                b.store(total, x * weight + total, b.lane)
                if column % self.line == 0:
                    b.prefetch(flat(self.packed, at + ahead))
        return totals
