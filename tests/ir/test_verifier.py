"""One malformed program for each thing that the verifier checks."""

import dataclasses

import numpy as np
import pytest

from convertkit.ir import build, expr, nodes
from convertkit.ir.dims import Axis, Symbol
from convertkit.ir.program import Function
from convertkit.ir.tensor import PRODUCT, If, Map, MultiMap, Op, Result, Tensor, TopK, constant
from convertkit.ir.verifier import InvalidProgram, verify
from tests.programs import placeholder

X, IDS, FLAG = (
    placeholder("x", 4),
    placeholder("ids", 4, dtype="int32"),
    placeholder("f", 1, dtype="bool"),
)
AXIS = Axis(4)
ITEM, ID = X[AXIS.index], IDS[AXIS.index]


def mapped(body, shape=(4,), dtype=None, **options):
    return Tensor(shape, dtype or body.dtype, Map((AXIS,), body, **options), "y")


def cycle():
    first = mapped(ITEM)
    second = mapped(first[AXIS.index])
    first.op = Map((AXIS,), second[AXIS.index])
    return second


def changed_loop(**changes):
    _, (final,) = build.loop(3, [X], lambda _, states: ([], states))
    final.op.owner.op = dataclasses.replace(final.op.owner.op, **changes)
    return final


def escaping_state():
    seen = []
    _, (final,) = build.loop(3, [X], lambda _, states: ([], seen.extend(states) or states))
    return mapped(final[AXIS.index] + seen[0][AXIS.index])


def result(op, position=0):
    return Tensor([4], "float32", Result(Tensor((), "bool", op), position))


DEPTH, MATRIX = Axis(4), constant(np.zeros((1, 4, 32), np.float32))


def dot(column, row=X):
    return nodes.Dot("float32", DEPTH, row[DEPTH.index], MATRIX, column)


def beside_a_layer(*others):
    return result(MultiMap((mapped(dot(AXIS.index)), *others)))


FAULTS = {
    "two or more results": beside_a_layer,
    "must be a dense layer": lambda: beside_a_layer(mapped(ITEM)),
    "differ only in the column": lambda: beside_a_layer(mapped(dot(AXIS.index, mapped(ITEM)))),
    "from a multiple of 8": lambda: beside_a_layer(mapped(dot(AXIS.index + 4))),
    "must be neighbours": lambda: mapped(dot(2 * AXIS.index) * dot(2 * AXIS.index + 2)),
    "columns that follow": lambda: mapped(dot(AXIS.index) * dot(AXIS.index + 8)),
    "share all axes but the last": lambda: beside_a_layer(
        Tensor([2, 4], "float32", Map((Axis(2), AXIS), dot(AXIS.index)))
    ),
    "read a tensor that it updates": lambda: beside_a_layer(mapped(dot(AXIS.index), into=X)),
    "share a dtype": lambda: mapped(nodes.Binary("float32", "add", ITEM, ID)),
    "no bitwise": lambda: mapped(nodes.Binary("float32", "xor", ITEM, ITEM)),
    "gives a bool": lambda: mapped(nodes.Compare("bool", "less", ITEM, ID)),
    "condition must be a bool": lambda: mapped(nodes.Select("float32", ITEM, ITEM, ITEM)),
    "all in float32": lambda: mapped(nodes.Call("int32", "exp", (ID,))),
    "same width": lambda: mapped(expr.reinterpret(ITEM, "int64")),
    "its tensor's dtype": lambda: mapped(nodes.Load("int32", X, (0,))),
    r"should be float32\[4\]": lambda: mapped(ITEM, dtype="int32"),
    "needs 1 indices": lambda: mapped(nodes.Load("float32", X, (0, 0))),
    r"float32\[5\] should be": lambda: mapped(ITEM, shape=(5,)),
    "an index for each size": lambda: mapped(ITEM, place=(0, 0)),
    "body uses an axis that is not bound": lambda: mapped(X[Axis(4).index]),
    "key uses an axis": lambda: Tensor([2], "int32", TopK((), Axis(4), ITEM, False)),
    "shape uses an axis": lambda: mapped(ITEM, shape=(AXIS.dim,), place=(0,)),
    "nothing gives the size n": lambda: mapped(expr.number(Symbol("n").dim)),
    "neither an input nor a state": lambda: mapped(placeholder("stray", 4)[0]),
    "needed to compute itself": cycle,
    "outside its loop": escaping_state,
    r"int32\[4\] should be": lambda: changed_loop(updates=(IDS,)),
    "one of its states": lambda: changed_loop(condition=FLAG),
    "must be one bool": lambda: result(If(X, (X,), (X,))),
    "pairs 1 tensors with 2": lambda: result(If(FLAG, (X,), (X, X))),
    "no result 1": lambda: result(If(FLAG, (X,), (X,)), 1),
    "only a kernel": lambda: mapped(nodes.Held("float32", object(), None)),
    "only an attention's score": lambda: mapped(PRODUCT),
    "not an operation": lambda: Tensor([4], "float32", Op()),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_found(message):
    with pytest.raises(InvalidProgram, match=message):
        verify(Function("main", [X, IDS, FLAG], [FAULTS[message]()]))


def test_a_tensor_that_two_paths_reach_is_no_cycle():
    shared = mapped(ITEM * 2)
    other = mapped(shared[AXIS.index] + 1)
    for a, b in ((shared, other), (other, shared)):
        function = Function("main", [X], [mapped(a[AXIS.index] - b[AXIS.index]), shared])
        assert verify(function) is None
