import inspect

import numpy as np
import pytest

from convertkit.codegen.kernel import Kernel
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Axis, Symbol
from convertkit.ir.notation import Names, Notation
from convertkit.ir.printer import function_text
from convertkit.ir.program import Check, Function
from tests.programs import placeholder

N = Symbol("n").dim
AT = Axis(N).dim
A, B = placeholder("a", N)[AT], placeholder("b", N)[AT]


@pytest.mark.parametrize(
    ("x", "text"),
    [
        (A + B + A, "%a[i] + %b[i] + %a[i]"),
        (A + (B + A), "%a[i] + (%b[i] + %a[i])"),
        ((A - B) / (A * 0.1), "(%a[i] - %b[i]) / (%a[i] * 0.1)"),
        ((A < B) & ~expr.equal(A, -0.0), "(%a[i] < %b[i]) & ((%a[i] == -0.0) ^ true)"),
        (expr.select(A < B, expr.const(1, "int8"), 0), "select(%a[i] < %b[i], int8(1), int8(0))"),
        (expr.branch(expr.below(AT + 2, N), A, np.inf), "branch(i + 2 < n, %a[i], inf)"),
        (expr.number(N - 3 * (AT // 4) - 1), "int64(n - 3*(i // 4) - 1)"),
        (expr.number(-(AT % 4)), "int64(-(i % 4))"),
        (expr.number(dims.maximum(expr.to_dim(A), 0)), "int64(max(index(%a[i]), 0))"),
        (expr.reinterpret(A, "int32"), "reinterpret<int32>(%a[i])"),
    ],
)
def test_expressions(x, text):
    assert Notation(Names()).expr(x) == text


def test_what_is_shared_is_written_once():
    def squared_often(x):
        for _ in range(50):
            x = x * x
        return x

    assert len(Kernel(build.elementwise(squared_often, placeholder("a", N))).text) < 2000


def test_loops_and_conditionals_hold_only_what_they_must():
    x, flag = placeholder("x", N), placeholder("my flag", 1, dtype="bool")

    def named(name, function, *operands):
        tensor = build.elementwise(function, *operands)
        tensor.name = name
        return tensor

    both = named("both", lambda x: x + 1, x)
    fixed = named("fixed", lambda x: x * 2, both)
    _, (grown,) = build.loop(
        3, [x], lambda _, old: ([], [named("next", expr.Expr.__mul__, *old, fixed)])
    )
    (y,) = build.conditional(flag, [grown], [named("half", lambda x: x / 2, both)])
    function = Function("main", [x, flag], [y], [Check(N - 2, "too short")])
    assert function_text(function).rstrip() == inspect.cleandoc("""
        function main(%x: float32[n], %"my flag": bool[1]):
          %both: float32[n] = map(i < n)
            %x[i] + 1.0
          %3 = if %"my flag":
            %fixed: float32[n] = map(i < n)
              %both[i] * 2.0
            %5 = loop(step < 3):
              %state: float32[n] = state from %x
              %next: float32[n] = map(i < n)
                %state[i] * %fixed[i]
              continue with %next
            %8: float32[n] = result 0 of %5
            yield %8
          else:
            %half: float32[n] = map(i < n)
              %both[i] / 2.0
            yield %half
          %10: float32[n] = result 0 of %3
          check 2 <= n, or 'too short'
          return %10""")
