"""TVM's objects as this package sees them, and sizes and indices as TIR."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias  # noqa: TID251

from tvm import tirx

from convertkit.ir import dims
from convertkit.ir.dims import Atom, Derived, Dim

# TVM's Python classes have no usable types. These names say what is meant.
Tir: TypeAlias = Any  # an expression, statement or function of TIR
Relax: TypeAlias = Any  # an expression, type or function of Relax
TvmModule: TypeAlias = Any  # an IRModule, or what it compiles to
TvmPass: TypeAlias = Any
TvmTarget: TypeAlias = dict[str, Any]  # the settings of a `tvm.target.Target`


def int64(value: int) -> Tir:
    return tirx.IntImm("int64", value)


def dim_to_tir(dim: Dim, atom: Callable[[Atom], Tir]) -> Tir:
    if isinstance(dim, int):
        return int64(dim)
    terms = []
    for atoms, coefficient in reversed(dim.ordered()):
        factors = list(map(atom, atoms))
        if coefficient != 1 or not atoms:
            factors.append(int64(coefficient))
        terms.append(functools.reduce(tirx.Mul, factors))
    return functools.reduce(tirx.Add, terms)


def derived_to_tir(atom: Derived, dim: Callable[[Dim], Tir]) -> Tir:
    a, b = dim(atom.left), dim(atom.right)
    if atom.kind in ("min", "max"):
        return (tirx.Min if atom.kind == "min" else tirx.Max)(a, b)
    if dims.interval(atom.right)[0] < 1:
        b = tirx.Max(b, int64(1))
    quotient, rest = tirx.Div(a, b), tirx.Mod(a, b)
    if not dims.nonnegative(atom.left):
        borrow = tirx.Cast("int64", tirx.LT(rest, int64(0)))
        quotient, rest = tirx.Sub(quotient, borrow), tirx.Add(rest, tirx.Mul(borrow, b))
    return quotient if atom.kind == "div" else rest


def size_to_tir(dim: Dim, symbols: Mapping[Atom, Tir]) -> Tir:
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
