"""Rolls the steps of an unrolled recurrent network back into a loop.

    before:  %h1[i, j] = tanh(sum(k: %h0[i, k] * %w[j, k]) + %x[i, 1, j])
             %h2[i, j] = tanh(sum(k: %h1[i, k] * %w[j, k]) + %x[i, 2, j])
             ...
    after:   %rnn = loop(step < 39):
               %state = state from %h0
               %h1[i, j] = tanh(sum(k: %state[i, k] * %w[j, k]) + %x[i, step + 1, j])

The pass takes two consecutive products with one weight, and walks back from their inputs in
lockstep, which finds two isomorphic steps. Each further step is looked up by the signatures that
its tensors must have: the same forms, with offsets that advance by a constant stride. So the loop
computes exactly the tensors that it replaces. A step that differs stays outside, as the first does
when its state is a constant.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from convertkit.ir import build
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Load, Reduce
from convertkit.ir.program import Function, consumers, ordered
from convertkit.ir.rewrite import Rewriter, find
from convertkit.ir.tensor import Map, Result, Tensor, indices
from convertkit.passes.hoisting import constant_product
from convertkit.passes.inlining import inline_into
from convertkit.passes.loop_fusion import MOST_PRODUCTS, is_row_statistic
from convertkit.passes.options import Options
from convertkit.passes.signatures import Signature, signature

_FEWEST_STEPS = 4
# These keep the time linear in the graph, which is indexed again after each new loop.
_LARGEST_STEP, _MOST_LOOPS = 160, 64


@dataclass(frozen=True)
class _Within:
    """A read of the loop's own tensor at this position, in the same step or in the one before."""

    position: int
    carried: bool


@dataclass
class _Chain:
    """Consecutive isomorphic steps. The other fields have an entry for each tensor of a step."""

    steps: list[list[Tensor]]
    first: list[Signature]
    sources: list[list[_Within | Tensor]]  # of each load
    strides: list[list[int]]  # how far each offset moves in a step
    initial: dict[int, Tensor]  # by the position of the tensor that is carried

    def outside(self) -> list[Tensor]:
        fixed = (x for sources in self.sources for x in sources if isinstance(x, Tensor))
        return [*fixed, *self.initial.values()]


def _can_be_fused(step: list[Tensor]) -> bool:
    """Whether `fuse_loops` would take this step. An unfused loop is slower than unrolled steps."""
    products = [x for x in step if constant_product(x)]
    others = (part for x in step if x not in products for part in x.op.parts())
    on_rows = all(sum(size != 1 for size in x.shape[:-1]) <= 1 for x in products)
    few = 0 < len(products) <= MOST_PRODUCTS
    return few and on_rows and all(map(is_row_statistic, find(Reduce, *others)))


class _Graph:
    """A function's maps, by their signatures."""

    def __init__(self, function: Function, known: dict[Map, Signature]) -> None:
        tensors = function.tensors()
        self.roots, self.users = set(function.roots()), consumers(tensors)
        self.order = {tensor: number for number, tensor in enumerate(tensors)}
        self.signatures: dict[Tensor, Signature] = {}
        for tensor in tensors:
            op, measured = tensor.op, any(symbol.source for symbol in tensor.symbols())
            if isinstance(op, Map) and op.place is None and op.into is None and not measured:
                self.signatures[tensor] = known[op] = known.get(op) or signature(op)
        self.by_signature = {found: tensor for tensor, found in self.signatures.items()}

    def _paired(self, earlier: Tensor, later: Tensor) -> tuple[list[Tensor], dict[Tensor, Tensor]]:
        """The step that ends in `later`, and each of its tensors' counterpart in the step before.

        The step is empty if the two are not isomorphic.
        """
        step: list[Tensor] = []
        before, previous, pending = {later: earlier}, {earlier}, [(0, later)]
        while pending:
            _, tensor = heapq.heappop(pending)
            if tensor in previous:
                continue
            new, old = self.signatures.get(tensor), self.signatures.get(before[tensor])
            if not new or not old or new.form != old.form or len(step) == _LARGEST_STEP:
                return [], {}
            step.append(tensor)
            for read, counterpart in zip(new.reads, old.reads, strict=True):
                if read is not counterpart and read not in before:
                    before[read] = counterpart
                    previous.add(counterpart)
                    heapq.heappush(pending, (-self.order[read], read))
                elif read is not counterpart and before[read] is not counterpart:
                    return [], {}
        return sorted(step, key=self.order.__getitem__), before

    def chain(self, earlier: Tensor, later: Tensor) -> _Chain | None:
        """The two steps that end in these tensors, and all isomorphic steps that follow them."""
        second, before = self._paired(earlier, later)
        first = [before[tensor] for tensor in second]
        within = {x: _Within(n, carried=True) for n, x in enumerate(first)}
        within |= {x: _Within(n, carried=False) for n, x in enumerate(second)}
        if len(within) != 2 * len(second) or not before.keys() <= within.keys():
            return None
        initial = {n: before[x] for n, x in enumerate(first) if x in before}
        if not initial or not _can_be_fused(second):
            return None
        chain = _Chain([first, second], [self.signatures[x] for x in first], [], [], initial)
        for old, new in zip(chain.first, map(self.signatures.__getitem__, second), strict=True):
            reads = zip(old.reads, new.reads, strict=True)
            chain.sources.append([b if a is b else within[b] for a, b in reads])
            chain.strides.append([b - a for a, b in zip(old.offsets, new.offsets, strict=True)])
        taken = set(within)
        while (step := self._next_step(chain)) and taken.isdisjoint(step):
            chain.steps.append(step)
            taken.update(step)
        return chain

    def _next_step(self, chain: _Chain) -> list[Tensor] | None:
        step: list[Tensor] = []
        for first, sources, strides in zip(chain.first, chain.sources, chain.strides, strict=True):
            reads = tuple(
                x if isinstance(x, Tensor) else (chain.steps[-1] if x.carried else step)[x.position]
                for x in sources
            )
            offsets = (
                a + len(chain.steps) * b for a, b in zip(first.offsets, strides, strict=True)
            )
            found = self.by_signature.get(Signature(first.form, reads, tuple(offsets)))
            if found is None or found in step:
                return None
            step.append(found)
        return step


def _one_step(chain: _Chain, number: Dim, states: dict[int, Tensor]) -> list[Tensor]:
    """The loop's body: the first step's tensors, with offsets in terms of the counter `number`."""
    step: list[Tensor] = []
    for n, model in enumerate(chain.steps[0]):
        rewriter, strides = Rewriter(rule=lambda same: same), iter(chain.strides[n])
        for load, x in zip(chain.first[n].loads, chain.sources[n], strict=True):
            source = x if isinstance(x, Tensor) else (states if x.carried else step)[x.position]
            at = tuple(rewriter(index) + number * next(strides) for index in load.indices)
            rewriter.expressions[load] = Load(load.dtype, source, at)
        assert isinstance(model.op, Map)
        op = Map(model.op.axes, rewriter(model.op.body))
        step.append(Tensor(model.shape, model.dtype, op, model.name))
    return step


def _roll(chain: _Chain, graph: _Graph) -> bool:
    """Replaces the chain by a loop. Returns False if the loop would depend on its own results."""
    rolled = {tensor for step in chain.steps for tensor in step}
    if not rolled.isdisjoint(ordered(chain.outside())):
        return False
    wanted = [
        (number, position, x)
        for number, step in enumerate(chain.steps)
        for position, x in enumerate(step)
        if x in graph.roots or not rolled.issuperset(graph.users[x])
    ]
    last, carried = len(chain.steps) - 1, list(chain.initial)
    emitted = sorted({n for number, n, _ in wanted if number < last or n not in carried})

    def body(number: Dim, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        step = _one_step(chain, number, dict(zip(carried, states, strict=True)))
        return [step[n] for n in emitted], [step[n] for n in carried]

    stacks, finals = build.loop(len(chain.steps), list(chain.initial.values()), body)
    for result, n in zip([*stacks, *finals], [*emitted, *carried], strict=True):
        assert isinstance(result.op, Result)
        result.name = result.op.owner.name = chain.steps[0][n].name
    for number, n, tensor in wanted:
        axes = tuple(map(Axis, tensor.shape))
        if n in emitted:
            tensor.op = Map(axes, stacks[emitted.index(n)].load([number, *indices(axes)]))
        else:
            tensor.op = Map(axes, finals[carried.index(n)].load(indices(axes)))
    readers = dict.fromkeys(x for *_, tensor in wanted for x in graph.users[tensor])
    inline_into([x for x in readers if x not in rolled], {tensor for *_, tensor in wanted})
    return True


def _input(product: Tensor) -> Tensor | None:
    parts = constant_product(product)
    loads = find(Load, parts[0]) if parts else []
    return loads[0].tensor if len(loads) == 1 else None


def roll_unrolled_steps(function: Function, options: Options) -> None:
    by_weight: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor in function.tensors():
        if parts := constant_product(tensor):
            by_weight[find(Load, parts[1])[0].tensor].append(tensor)
    known: dict[Map, Signature] = {}
    tried: set[Tensor] = set()
    graph, loops = None, 0
    for products in (x for x in by_weight.values() if len(x) >= _FEWEST_STEPS):
        for earlier, later in (map(_input, pair) for pair in pairwise(products)):
            if not earlier or not later or earlier is later or earlier in tried:
                continue
            graph = graph or _Graph(function, known)
            chain = graph.chain(earlier, later) if later in graph.signatures else None
            if chain and len(chain.steps) >= _FEWEST_STEPS:
                tried.update(tensor for step in chain.steps for tensor in step)
                if _roll(chain, graph):
                    graph = None
                if (loops := loops + 1) == _MOST_LOOPS:
                    return
