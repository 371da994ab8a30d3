"""Expressions as TIR, one scalar or one vector at a time.

Nodes are made with TVM's plain constructors. Its operators fold `x * 0` and `x - x`, which is
wrong for NaN and infinity.
"""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tvm import tirx

from convertkit.ir import dims, expr
from convertkit.ir.dims import Atom, Axis, Derived, Dim
from convertkit.ir.expr import Expr, is_float
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Tensor, offset

Tir = Any

_NODES = {
    **{"add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul, "div": tirx.Div, "rem": tirx.Mod},
    **{"min": tirx.Min, "max": tirx.Max, "less": tirx.LT, "less_equal": tirx.LE, "equal": tirx.EQ},
    **{"and": tirx.bitwise_and, "or": tirx.bitwise_or, "xor": tirx.bitwise_xor},
}
_LOGIC = {"and": tirx.And, "or": tirx.Or}
# What CPUs do in one vector instruction. Other functions are called from the math library.
INSTRUCTIONS = ("fabs", "sqrt", "floor", "ceil", "trunc", "nearbyint")


def int64(value: int) -> Tir:
    return tirx.IntImm("int64", value)


def dim_to_tir(dim: Dim, atom: Callable[[Atom], Tir]) -> Tir:
    if isinstance(dim, int):
        return int64(dim)
    parts = (
        functools.reduce(
            tirx.Mul, [*map(atom, atoms), *([int64(factor)] * (factor != 1 or not atoms))]
        )
        for atoms, factor in reversed(dim.ordered())
    )
    return functools.reduce(tirx.Add, parts)


def derived_to_tir(atom: Derived, dim: Callable[[Dim], Tir]) -> Tir:
    a, b = map(dim, atom.args)
    if atom.kind in ("min", "max"):
        return _NODES[atom.kind](a, b)
    if dims.interval(atom.args[1])[0] < 1:
        b = tirx.Max(b, int64(1))
    quotient, rest = tirx.Div(a, b), tirx.Mod(a, b)
    if not dims.nonnegative(atom.args[0]):
        borrow = tirx.Cast("int64", tirx.LT(rest, int64(0)))
        quotient, rest = tirx.Sub(quotient, borrow), tirx.Add(rest, tirx.Mul(borrow, b))
    return quotient if atom.kind == "div" else rest


def size_to_tir(dim: Dim, symbols: Mapping[Any, Tir]) -> Tir:
    """A dim of symbols alone, as one expression."""

    def atom(x: Atom) -> Tir:
        return (
            derived_to_tir(x, lambda d: size_to_tir(d, symbols))
            if isinstance(x, Derived)
            else symbols[x]
        )

    return dim_to_tir(dim, atom)


def sequence(statements: list[Tir]) -> Tir:
    if len(statements) == 1 and not isinstance(statements[0], tirx.Bind | tirx.AllocBuffer):
        return statements[0]
    return tirx.SeqStmt([*statements, tirx.Evaluate(0)]) if statements else tirx.Evaluate(0)


def _troubles_analysis(value: Tir) -> bool:
    """TVM's LLVM backend analyses the range of each value that is bound to a variable.

    For integers that fails on vectors, and takes seconds on nested sizes. For floats it fails on a
    division by zero, and on products of those that were cast from an integer.
    """
    source = value.value if isinstance(value, tirx.Cast) else value
    return isinstance(value, tirx.Div) or not all(
        is_float(str(x.ty.dtype)) for x in (value, source)
    )


class Emitter:
    """Appends statements to the open block. While `lane` is set, what depends on it is a vector."""

    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self.statements: list[Tir] = []
        self.variables: dict[Any, Tir] = {}
        self.buffers: dict[Tensor, Tir] = {}
        self.lane: Axis | None = None
        self._known: ChainMap[Any, Tir] = ChainMap()

    @contextmanager
    def block(self) -> Iterator[list[Tir]]:
        outer, self.statements = self.statements, []
        self._known = self._known.new_child()
        yield self.statements
        self.statements, self._known = outer, self._known.parents

    @contextmanager
    def statement(self, lane: Axis | None = None) -> Iterator[None]:
        """Values are shared within one statement only, since the next may change scratch memory."""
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
        if isinstance(value, tirx.Var | tirx.IntImm | tirx.FloatImm):
            return value
        dtype, _, lanes = str(value.ty.dtype).partition("x")
        if _troubles_analysis(value) and not self.on_gpu:
            # A trip through memory hides the value from TVM. LLVM undoes the trip.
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
        if not isinstance(atom, Derived):
            return self.variables[atom]
        if atom not in self._known:
            plain = atom.kind != "value"
            self._known[atom] = self.named(
                derived_to_tir(atom, self.dim) if plain else self._index(atom)
            )
        return self._known[atom]

    def _index(self, atom: Derived) -> Tir:
        (x,), (lo, hi) = atom.args, atom.interval
        x = expr.cast(x, "float32") if x.dtype == "float16" else x
        if is_float(x.dtype) or x.dtype.endswith("64"):
            x = expr.binary("min", expr.select(x > lo, x, lo), hi)
        return tirx.Cast("int64", self.value(x))

    def is_vector(self, x: Any) -> bool:
        return self.lane in dims.free(x)

    @property
    def lanes(self) -> int:
        assert self.lane is not None and isinstance(self.lane.extent, int)
        return self.lane.extent

    def spread(self, x: Expr, vector: bool = True) -> Tir:
        value = self.value(x)
        return tirx.Broadcast(value, self.lanes) if vector and not self.is_vector(x) else value

    def ramp(self, position: Dim) -> Tir | None:
        """The offsets of all lanes, if they are consecutive."""
        assert self.lane is not None
        if dims.stride(position, self.lane) != 1:
            return None
        return tirx.Ramp(self.dim(position - self.lane.dim), int64(1), self.lanes)

    def address(self, load: Expr) -> Tir:
        where = self.named(self.dim(offset(load)))
        return tirx.address_of(tirx.BufferLoad(self.buffers[load.args[0]], [where]))

    def value(self, x: Expr) -> Tir:
        if x not in self._known:
            value = self._convert(x)
            self._known[x] = self.named(self._lane_by_lane(x) if value is None else value)
        return self._known[x]

    def _lane_by_lane(self, x: Expr) -> Tir:
        parts = [self.value(substitute(x, {self.lane: n})) for n in range(self.lanes)]
        return tirx.Shuffle(parts, list(range(self.lanes)))

    def _convert(self, x: Expr) -> Tir | None:
        """None for a vector that has to be put together from scalars."""
        vector = self.is_vector(x)
        dtype = f"{x.dtype}x{self.lanes}" if vector else x.dtype
        if special := getattr(self, f"_{x.op}", None):
            return special(x, dtype, vector)
        if x.op == "add" and is_float(x.dtype) and not self.on_gpu:  # NVRTC fuses these by itself
            for product, rest in (x.args, x.args[::-1]):
                if product.op == "mul":
                    args = [self.spread(arg, vector) for arg in (*product.args, rest)]
                    return tirx.call_llvm_pure_intrin(dtype, "llvm.fmuladd", *args)
        if x.op == "xor" and x.args[1] is expr.const(True, "bool"):
            return tirx.Not(self.value(x.args[0]))
        args = [self.spread(arg, vector) for arg in x.args]
        if x.dtype == "bool" and x.op == "xor":
            return tirx.And(tirx.Or(*args), tirx.Not(tirx.And(*args)))
        return (_LOGIC if x.dtype == "bool" and x.op in _LOGIC else _NODES)[x.op](*args)

    def _const(self, x: Expr, dtype: str, vector: bool) -> Tir:
        (value,) = x.args
        if is_float(dtype):
            return tirx.FloatImm(dtype, value)
        if not -(2**63) < value < 2**63:
            return tirx.Cast(dtype, tirx.Sub(int64((value + 2**63) % 2**64 - 2**63 + 1), int64(1)))
        return tirx.IntImm(dtype, int(value))

    def _held(self, x: Expr, dtype: str, vector: bool) -> Tir:
        """A value that an earlier statement computed, or one lane of it."""
        variable, lane = self.variables[x.args[0]], x.args[1]
        return variable if lane is None or vector else tirx.Shuffle([variable], [lane])

    def _number(self, x: Expr, dtype: str, vector: bool) -> Tir | None:
        value = self.ramp(x.args[0]) if vector else self.dim(x.args[0])
        return value if value is None or x.dtype == "int64" else tirx.Cast(dtype, value)

    def _positive(self, x: Expr, dtype: str, vector: bool) -> Tir | None:
        if not vector:
            return tirx.GT(self.dim(x.args[0]), int64(0))
        zero = tirx.Broadcast(int64(0), self.lanes)
        if (rising := self.ramp(x.args[0])) is not None:
            return tirx.GT(rising, zero)
        falling = self.ramp(-x.args[0])
        return None if falling is None else tirx.LT(falling, zero)

    def _load(self, x: Expr, dtype: str, vector: bool) -> Tir | None:
        where = self.ramp(offset(x)) if vector else self.dim(offset(x))
        return None if where is None else tirx.BufferLoad(self.buffers[x.args[0]], [where])

    def _cast(self, x: Expr, dtype: str, vector: bool) -> Tir:
        (source,) = x.args
        if is_float(source.dtype) and not is_float(x.dtype):
            # Out of range, LLVM's conversion is undefined. x86, and so MXNet, gives the least
            # value.
            wide = "int32" if expr.exact_range(x.dtype)[1] < 2**31 else "int64"
            least = expr.exact_range(wide)[0]
            fits = expr.absolute(source) < -float(least)
            whole = expr.select(fits, expr.node("truncate", wide, source), least)
            return self.value(expr.cast(whole, x.dtype))
        return tirx.Cast(dtype, self.value(source))

    def _threshold(self, x: Expr, dtype: str, vector: bool) -> Tir:
        return self.value(expr.call("ceil", x.args[0]))

    def _truncate(self, x: Expr, dtype: str, vector: bool) -> Tir:
        return tirx.Cast(dtype, self.value(x.args[0]))

    def _reinterpret(self, x: Expr, dtype: str, vector: bool) -> Tir:
        return tirx.reinterpret(dtype, self.value(x.args[0]))

    def _select(self, x: Expr, dtype: str, vector: bool) -> Tir:
        return tirx.Select(*(self.spread(arg, vector) for arg in x.args))

    def _branch(self, x: Expr, dtype: str, vector: bool) -> Tir | None:
        if self.is_vector(x.args[0]):
            return None
        condition = self.value(x.args[0])
        result = self.allocate(int64(self.lanes if vector else 1), x.dtype, "local")
        where = tirx.Ramp(int64(0), int64(1), self.lanes) if vector else int64(0)
        sides = []
        for side in x.args[1:]:
            with self.block() as statements:
                statements.append(tirx.BufferStore(result, self.spread(side, vector), [where]))
            sides.append(sequence(statements))
        self.statements.append(tirx.IfThenElse(condition, *sides))
        return tirx.BufferLoad(result, [where])

    def _call(self, x: Expr, dtype: str, vector: bool) -> Tir | None:
        name, *args = x.args
        if name in INSTRUCTIONS and not self.on_gpu:
            return tirx.call_llvm_pure_intrin(dtype, f"llvm.{name}", self.value(args[0]))
        suffix = "f" if x.dtype == "float32" else ""
        return (
            None if vector else tirx.call_pure_extern(dtype, name + suffix, *map(self.value, args))
        )

    def _raw(self, x: Expr, dtype: str, vector: bool) -> Tir:
        """`args[0](emitter, *args[1:])` writes the TIR itself, for instructions of one machine."""
        return x.args[0](self, *x.args[1:])
