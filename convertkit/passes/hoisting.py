"""Computes a recurrent loop's input products for all steps at once, before the loop.

    before:  %rnn = loop(step < time):
               %fresh[i, j] = sum(k: %x[step, i, k] * %w[j, k])
               %new[i, j] = tanh(%fresh[i, j] + %carried[i, j])
    after:   %fresh[t, i, j] = sum(k: %x[t, i, k] * %w[j, k])
             %rnn = loop(step < time):
               %new[i, j] = tanh(%fresh[step, i, j] + %carried[i, j])

The weights are then read once, and not once for each step. Only what every step is sure to compute
is moved: nothing from a loop that may stop early, nor from one side of a conditional.
"""

from __future__ import annotations

from convertkit.ir import dims
from convertkit.ir.dims import Axis
from convertkit.ir.nodes import Expr, Load
from convertkit.ir.program import Function, ordered
from convertkit.ir.regions import Regions
from convertkit.ir.rewrite import Rewriter
from convertkit.ir.tensor import Loop, Map, Tensor, indices
from convertkit.passes.attention import sum_of_products
from convertkit.passes.constants import is_constant
from convertkit.passes.inlining import inline_into
from convertkit.passes.options import Options

# A hoisted tensor is kept for all steps. It may be this many times a step's states and emits.
_LARGEST_RATIO = 16


def constant_product(tensor: Tensor) -> tuple[Expr, Expr] | None:
    """The input and the weight, if the tensor is a product with a constant matrix."""
    op = tensor.op
    if isinstance(op, Map) and op.axes and (parts := sum_of_products(op.body)):
        n, (k, a, b) = op.axes[-1], parts
        for x, weight in ((a, b), (b, a)):
            if n not in x.free and weight.free <= {n, k} and is_constant(weight):
                return x, weight
    return None


def _movable(loop: Loop, body: list[Tensor]) -> set[Tensor]:
    """The maps in `body` that depend on no state, and are small enough to store for all steps."""
    room = _LARGEST_RATIO * sum(x.count for x in (*loop.states, *loop.emits))
    staying = {*loop.states, *body}
    for tensor in body:
        op = tensor.op
        plain = isinstance(op, Map) and op.place is None and op.into is None
        sized = loop.step not in tensor.size_symbols() and dims.nonnegative(room - tensor.count)
        measured = any(symbol.source in body for symbol in tensor.symbols())
        if plain and sized and not measured and staying.isdisjoint(tensor.operands()):
            staying.remove(tensor)
    return set(body) - staying


def _hoist(loop: Loop, body: list[Tensor]) -> None:
    movable = _movable(loop, body)
    products = [x for x in body if constant_product(x)]
    if movable.issuperset(products):  # no recurrence: the loop may be there to save memory
        return
    stacks: dict[Tensor, Tensor] = {}
    time = Axis(loop.count)

    def from_stack(x: Expr) -> Expr:
        if isinstance(x, Load) and x.tensor in stacks:
            return stacks[x.tensor].load([time.index, *x.indices])
        return x

    chosen = [x for x in products if x in movable]
    for tensor in ordered(chosen, lambda x: [y for y in x.operands() if y in movable]):
        op = tensor.op
        assert isinstance(op, Map)
        stacked = Map((time, *op.axes), Rewriter({loop.step: time.index}, from_stack)(op.body))
        stacks[tensor] = Tensor((loop.count, *tensor.shape), tensor.dtype, stacked, tensor.name)
        tensor.op = Map(op.axes, stacks[tensor].load([loop.step.dim, *indices(op.axes)]))
    inline_into(body, stacks)


def hoist_input_products(function: Function, options: Options) -> None:
    loops = [x.op for x in function.tensors() if isinstance(x.op, Loop) and not x.op.condition]
    if loops:
        regions = Regions(function)
        for loop, body in [(loop, regions.body(loop)) for loop in loops]:
            _hoist(loop, body)
