"""Expressions as TIR, one scalar or one vector at a time.

Nodes are made with TVM's plain constructors. Its operators fold `x * 0` and `x - x`, which is
wrong for NaN and infinity.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx

from convertkit.codegen.tir import Tir, derived_to_tir, dim_to_tir, int64, sequence
from convertkit.ir import dims, expr
from convertkit.ir.dims import Atom, Axis, DataIndex, Derived, Dim
from convertkit.ir.expr import Expr, is_float
from convertkit.ir.nodes import (
    Binary,
    Branch,
    Call,
    Cast,
    Compare,
    Const,
    Held,
    Intrinsic,
    Load,
    Number,
    Positive,
    Reinterpret,
    Select,
    Threshold,
    Truncate,
)
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Tensor, offset

_NODES = {
    **{"add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul, "div": tirx.Div, "rem": tirx.Mod},
    **{"min": tirx.Min, "max": tirx.Max, "less": tirx.LT, "less_equal": tirx.LE, "equal": tirx.EQ},
    **{"and": tirx.bitwise_and, "or": tirx.bitwise_or, "xor": tirx.bitwise_xor},
}
_LOGIC = {"and": tirx.And, "or": tirx.Or}
# What CPUs do in one vector instruction. Other functions are called from the math library.
INSTRUCTIONS = ("fabs", "sqrt", "floor", "ceil", "trunc", "nearbyint")


def _breaks_range_analysis(value: Tir) -> bool:
    """Whether `value` must be hidden from the range analysis of TVM's LLVM backend.

    That analyses each value that is bound to a variable. It fails on integer vectors, on a float
    division by zero, and on products of floats cast from integers. Nested sizes take it seconds.
    """
    source = value.value if isinstance(value, tirx.Cast) else value
    return isinstance(value, tirx.Div) or not all(
        is_float(str(x.ty.dtype)) for x in (value, source)
    )


def _constant(x: Const) -> Tir:
    if is_float(x.dtype):
        return tirx.FloatImm(x.dtype, x.value)
    value = int(x.value)
    if not -(2**63) < value < 2**63:  # TVM has no such literal, so write (value + 1) - 1
        return tirx.Cast(x.dtype, tirx.Sub(int64((value + 2**63) % 2**64 - 2**63 + 1), int64(1)))
    return tirx.IntImm(x.dtype, value)


def _checked_truncation(x: Cast) -> Expr:
    """A float to an integer. Out of range it gives the minimum as x86 does, not LLVM's poison."""
    wide = "int32" if expr.exact_range(x.dtype)[1] < 2**31 else "int64"
    least, _ = expr.exact_range(wide)
    fits = expr.absolute(x.source) < -float(least)
    return expr.cast(expr.select(fits, Truncate(wide, x.source), least), x.dtype)


class Emitter:
    """Appends statements to the open block. While `lane` is set, what depends on it is a vector."""

    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self.statements: list[Tir] = []
        self.variables: dict[object, Tir] = {}
        self.buffers: dict[Tensor, Tir] = {}
        self.lane: Axis | None = None
        self._known: ChainMap[Expr | Atom, Tir] = ChainMap()

    @contextmanager
    def block(self) -> Iterator[list[Tir]]:
        outer, self.statements = self.statements, []
        self._known = self._known.new_child()
        yield self.statements
        self.statements, self._known = outer, self._known.parents

    @contextmanager
    def statement(self, lane: Axis | None = None) -> Iterator[None]:
        """The scope of common subexpressions. The next statement may change scratch memory."""
        outer = self.lane, self._known
        self.lane, self._known = lane, ChainMap()
        yield
        self.lane, self._known = outer

    def allocate(self, size: Tir, dtype: str, scope: str) -> Tir:
        buffer = tirx.decl_buffer((size,), dtype, "scratch", scope=scope, layout=None)
        # Without this annotation TVM would take even one float from its pool.
        annotations = {} if scope == "global" else {"disable_lower_builtin": tirx.IntImm("bool", 1)}
        self.statements.append(tirx.AllocBuffer(buffer, annotations))
        return buffer

    def named(self, value: Tir) -> Tir:
        """Binds `value` to a variable, unless it is one already, or a literal."""
        if isinstance(value, tirx.Var | tirx.IntImm | tirx.FloatImm):
            return value
        dtype, _, lanes = str(value.ty.dtype).partition("x")
        if _breaks_range_analysis(value) and not self.on_gpu:
            # A store and a load hide the value from TVM. LLVM optimises them away.
            cell = self.allocate(int64(int(lanes or 1)), dtype, "local")
            where = tirx.Ramp(int64(0), int64(1), int(lanes)) if lanes else int64(0)
            self.statements.append(tirx.BufferStore(cell, value, [where]))
            value = tirx.BufferLoad(cell, [where])
            if lanes:
                return value
        variable = tirx.Var("v", value.ty)
        self.statements.append(tirx.Bind(variable, value))
        return variable

    def dim(self, dim: Dim) -> Tir:
        return dim_to_tir(dim, self._atom)

    def _atom(self, atom: Atom) -> Tir:
        if not isinstance(atom, Derived | DataIndex):
            return self.variables[atom]
        if atom not in self._known:
            value = (
                derived_to_tir(atom, self.dim) if isinstance(atom, Derived) else self._index(atom)
            )
            self._known[atom] = self.named(value)
        return self._known[atom]

    def _index(self, atom: DataIndex) -> Tir:
        x, (lo, hi) = atom.value, atom.interval
        x = expr.cast(x, "float32") if x.dtype == "float16" else x
        if is_float(x.dtype) or x.dtype.endswith("64"):
            x = expr.binary("min", expr.select(x > lo, x, lo), hi)
        return tirx.Cast("int64", self.value(x))

    def is_vector(self, x: Expr) -> bool:
        return self.lane in x.free

    @property
    def lanes(self) -> int:
        assert self.lane is not None and isinstance(self.lane.extent, int)
        return self.lane.extent

    def spread(self, x: Expr, vector: bool = True) -> Tir:
        """The TIR of `x`, broadcast to all lanes if a vector is wanted and `x` is a scalar."""
        value = self.value(x)
        return tirx.Broadcast(value, self.lanes) if vector and not self.is_vector(x) else value

    def ramp(self, position: Dim) -> Tir | None:
        """The offsets of all lanes, if they are consecutive."""
        assert self.lane is not None
        if dims.stride(position, self.lane) != 1:
            return None
        return tirx.Ramp(self.dim(position - self.lane.dim), int64(1), self.lanes)

    def address(self, load: Load) -> Tir:
        where = self.named(self.dim(offset(load)))
        return tirx.address_of(tirx.BufferLoad(self.buffers[load.tensor], [where]))

    def value(self, x: Expr) -> Tir:
        if x not in self._known:
            value = self._convert(x)
            self._known[x] = self.named(self._lane_by_lane(x) if value is None else value)
        return self._known[x]

    def _lane_by_lane(self, x: Expr) -> Tir:
        assert self.lane is not None
        parts = [self.value(substitute(x, {self.lane: n})) for n in range(self.lanes)]
        return tirx.Shuffle(parts, list(range(self.lanes)))

    def _convert(self, x: Expr) -> Tir | None:
        """The TIR of one node, or None for a vector that must be computed lane by lane."""
        vector = self.is_vector(x)
        dtype = f"{x.dtype}x{self.lanes}" if vector else x.dtype
        match x:
            case Const():
                return _constant(x)
            case Number():
                value = self.ramp(x.dim) if vector else self.dim(x.dim)
                return value if value is None or x.dtype == "int64" else tirx.Cast(dtype, value)
            case Load():
                where = self.ramp(offset(x)) if vector else self.dim(offset(x))
                return None if where is None else tirx.BufferLoad(self.buffers[x.tensor], [where])
            case Cast() if is_float(x.source.dtype) and not is_float(x.dtype):
                return self.value(_checked_truncation(x))
            case Cast() | Truncate():
                return tirx.Cast(dtype, self.value(x.source))
            case Reinterpret():
                return tirx.reinterpret(dtype, self.value(x.source))
            case Threshold():
                return self.value(expr.call("ceil", x.source))
            case Binary():
                return self._binary(x, dtype, vector)
            case Compare():
                return _NODES[x.kind](self.spread(x.left, vector), self.spread(x.right, vector))
            case Positive():
                return self._positive(x, vector)
            case Select():
                return tirx.Select(
                    *(self.spread(y, vector) for y in (x.condition, x.then, x.otherwise))
                )
            case Branch():
                return self._branch(x, vector)
            case Call():
                return self._call(x, dtype, vector)
            case Held():
                variable = self.variables[x.token]
                return variable if x.lane is None or vector else tirx.Shuffle([variable], [x.lane])
            case Intrinsic():
                return x.write(self, *x.operands)
        raise TypeError(f"a kernel must compute each '{x.op}' itself, before it is emitted")

    def _binary(self, x: Binary, dtype: str, vector: bool) -> Tir:
        if x.kind == "add" and is_float(x.dtype) and not self.on_gpu:  # NVRTC fuses these by itself
            for product, rest in ((x.left, x.right), (x.right, x.left)):
                if isinstance(product, Binary) and product.kind == "mul":
                    args = [self.spread(arg, vector) for arg in (product.left, product.right, rest)]
                    return tirx.call_llvm_pure_intrin(dtype, "llvm.fmuladd", *args)
        if x.kind == "xor" and x.right is expr.const(True, "bool"):
            return tirx.Not(self.value(x.left))
        left, right = self.spread(x.left, vector), self.spread(x.right, vector)
        if x.dtype == "bool" and x.kind == "xor":
            return tirx.And(tirx.Or(left, right), tirx.Not(tirx.And(left, right)))
        return (_LOGIC if x.dtype == "bool" and x.kind in _LOGIC else _NODES)[x.kind](left, right)

    def _positive(self, x: Positive, vector: bool) -> Tir | None:
        if not vector:
            return tirx.GT(self.dim(x.dim), int64(0))
        zero = tirx.Broadcast(int64(0), self.lanes)
        if (rising := self.ramp(x.dim)) is not None:
            return tirx.GT(rising, zero)
        falling = self.ramp(-x.dim)
        return None if falling is None else tirx.LT(falling, zero)

    def _branch(self, x: Branch, vector: bool) -> Tir | None:
        if self.is_vector(x.condition):
            return None
        condition = self.value(x.condition)
        result = self.allocate(int64(self.lanes if vector else 1), x.dtype, "local")
        where = tirx.Ramp(int64(0), int64(1), self.lanes) if vector else int64(0)
        sides = []
        for side in (x.then, x.otherwise):
            with self.block() as statements:
                statements.append(tirx.BufferStore(result, self.spread(side, vector), [where]))
            sides.append(sequence(statements))
        self.statements.append(tirx.IfThenElse(condition, *sides))
        return tirx.BufferLoad(result, [where])

    def _call(self, x: Call, dtype: str, vector: bool) -> Tir | None:
        operands = map(self.value, x.operands)
        if x.function in INSTRUCTIONS and not self.on_gpu:
            return tirx.call_llvm_pure_intrin(dtype, f"llvm.{x.function}", *operands)
        suffix = "f" if x.dtype == "float32" else ""
        return None if vector else tirx.call_pure_extern(dtype, x.function + suffix, *operands)
