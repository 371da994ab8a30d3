"""The sizes to verify at: enough of them to reach each variant of each kernel.

Kernels choose among variants by size. On a CPU, dense layers have one for under 8 rows, and others
from 192. On a GPU they change after 4 rows, and `runtime/verify/tiles.py` forces each larger
tile. Attention has variants for 1, up to 5, and over 256 queries. A row of over 4,096
elements is cut into tasks. A size with a declared bound is also tried at that bound.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from convertkit.bundle.samples import Sizes, within_bounds
from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Reduce
from convertkit.ir.rewrite import find, substitute
from convertkit.ir.tensor import Constant, Loop, Map, Tensor
from convertkit.lowering.program import Program
from convertkit.runtime.format.manifest import Manifest, batch_names
from convertkit.runtime.verify.reference import LARGEST_STORED_INPUTS

# The small cases: each is a batch, and the lengths that the other sizes take in turn. The second
# case is long enough for whole vectors and tiles, with remainders.
_SMALL = ((2, (9, 7, 5, 4)), (3, (37, 21, 13, 11)), (1, (1,)), (1, (3, 4, 2, 5)))
_MANY_QUERIES, _MANY_ROWS, _LONG_ROW = 261, 521, 4133
_USUAL_STEPS = 37  # a loop's kernels are the same at every step
_MOST_NAMES = 4
_COMMON = (48, 64, 96, 128, 224, 256)

# What MXNet can compute in some seconds, and what a bundle should carry.
_LEAST_WORK, _WORK_PER_WEIGHT = 2**33, 2 * _MANY_ROWS
_WORK_PER_ELEMENT = 32
_LARGEST_TENSOR = 2**26
_BUDGETS_FOR_A_BOUND = 4  # the case at a declared bound may cost this many times as much
_MOST_WEIGHT_READS = 2**35  # by a decoder, which reads all of its weights at each step


@dataclass(frozen=True)
class Plan:
    """The sizes that a case should have."""

    sizes: Sizes
    # The size that this case makes large. The others may change so that the model accepts it.
    stretched: str | None = None
    at_bound: bool = False  # whether that size is at its declared bound


def _work(tensor: Tensor) -> Dim:
    """An estimate of the tensor's cost in MXNet, in multiplications."""
    reductions = find(Reduce, tensor.op.body) if isinstance(tensor.op, Map) else []
    axes = ([x for x in (*each.free, *each.axes) if isinstance(x, Axis)] for each in reductions)
    return sum(
        (dims.product(x.extent for x in each) for each in axes), tensor.count * _WORK_PER_ELEMENT
    )


class Sizer:
    """Chooses sizes that the model accepts and that MXNet can afford.

    Make it before the passes run, while the program still has the tensors that MXNet computes.
    """

    def __init__(self, program: Program) -> None:
        main, tensors = program.main, program.main.tensors()
        computed = [x for x in tensors if not isinstance(x.op, Constant)]
        self._symbols = {name: dims.single_atom(size) for name, size in program.sizes.items()}
        self._slacks = [check.slack for check in main.checks]
        self._outputs = [x.count for x in main.outputs if x.count != 0]
        self._inputs = sum(x.count for x in main.inputs)
        self._counts = {x.count for x in computed}
        self._works = Counter(map(_work, computed))
        weights = sum(dims.interval(x.count)[1] for x in tensors if isinstance(x.op, Constant))
        self._budget = max(_LEAST_WORK, weights * _WORK_PER_WEIGHT)
        counts = {atom for x in tensors if isinstance(x.op, Loop) for atom in dims.free(x.op.count)}
        self._steps = {name for name, symbol in self._symbols.items() if symbol in counts}
        self._most_decoded: Sizes = {}
        if program.generation and not program.generation["decoder_only"]:
            self._steps.add("tgt")
            self._most_decoded["tgt"] = max(_MOST_WEIGHT_READS // max(weights, 1), _USUAL_STEPS)
        factors = {abs(x) for slack in self._slacks for x in dims.terms(slack).values()}
        self._hints = sorted({n * x for x in factors for n in (1, 2) if 0 < x <= 4096})

    def _most(self, value: Dim, sizes: Sizes) -> int:
        known = {
            symbol: sizes[name]
            for name, symbol in self._symbols.items()
            if symbol and name in sizes
        }
        return dims.interval(substitute(value, known))[1]

    def _allowed(self, sizes: Sizes) -> bool:
        return all(self._most(slack, sizes) >= 0 for slack in self._slacks)

    def _gives_elements(self, sizes: Sizes) -> bool:
        return all(self._most(count, sizes) > 0 for count in self._outputs)

    def affordable(self, sizes: Sizes, budgets: float = 1) -> bool:
        """Whether these sizes cost MXNet at most `budgets` times the budget of one case."""
        work = sum(self._most(x, sizes) * times for x, times in self._works.items())
        largest = max((self._most(x, sizes) for x in self._counts), default=0)
        return (
            work <= self._budget * budgets
            and largest <= _LARGEST_TENSOR * min(budgets, 1)
            and self._most(self._inputs, sizes) <= LARGEST_STORED_INPUTS * max(budgets, 1) ** 2
            and all(sizes[name] <= most for name, most in self._most_decoded.items())
        )

    def plans(self, manifest: Manifest, shortest_text: int = 1) -> list[Plan]:
        """The cases to aim for: small ones, one that is large in each size, and one at each bound.

        `shortest_text` is the length of a text of one word, with its special tokens.
        """
        names, batches = list(manifest["dims"]), sorted(batch_names(manifest))
        others = [name for name in names if name not in batches]

        def sized(batch: int, lengths: tuple[int, ...]) -> Sizes:
            chosen = {name: lengths[n % len(lengths)] for n, name in enumerate(others)}
            return dict.fromkeys(batches, batch) | chosen

        plans = [Plan(sized(*small)) for small in _SMALL]
        for name in [*batches, *others][:_MOST_NAMES]:
            bound, short = manifest["dims"][name][1], shortest_text if name in batches else 3
            many_rows = (name in batches and shortest_text == 1) or not batches
            wanted = _MANY_ROWS if many_rows else _MANY_QUERIES
            size = min(_USUAL_STEPS if name in self._steps else wanted, bound)
            # The batch is chosen so that batch times length still reaches `_MANY_ROWS`.
            remaining = sized(math.ceil(_MANY_ROWS / max(size, 1)), (short,))
            plans.append(Plan(remaining | {name: size}, name))
            long = sized(1, (2,)) | {name: _LONG_ROW}
            is_long_enough = size == wanted and name in others and bound >= _LONG_ROW
            if is_long_enough and self.affordable(long, budgets=1 / 8):
                plans.append(Plan(long, name))
        for name in names:
            bound, short = manifest["dims"][name][1], shortest_text if name in batches else 3
            if bound < dims.MAX_SIZE:
                plans.append(Plan(sized(1, (short,)) | {name: bound}, name, at_bound=True))
        return [replace(x, sizes=within_bounds(manifest, x.sizes)) for x in plans]

    def _near(self, sizes: Sizes, batches: set[str], stretched: str | None) -> Iterator[Sizes]:
        """Candidates for a case: `sizes` itself, then nearby ones, in case the model refuses it."""
        free = [name for name in sizes if name not in batches and name != stretched]
        first = max((sizes[name] for name in free), default=1)
        pool = [*range(first, first + 33), *self._hints, *_COMMON, *range(first - 1, 0, -1)]
        yield sizes
        yield from (sizes | dict.fromkeys(free, size) for size in pool)
        for step in range(1, 33):
            yield {name: size + step * (name not in batches) for name, size in sizes.items()}
            if stretched:
                yield sizes | {stretched: sizes[stretched] + step}
                yield dict.fromkeys(sizes, sizes[stretched] + step - 1)
                multiple = (sizes[stretched] // step + 1) * step
                yield sizes | dict.fromkeys(free, step) | {stretched: multiple}
        if stretched:  # a bound need not itself meet the model's conditions
            yield from (sizes | {stretched: max(sizes[stretched] - n, 1)} for n in range(1, 33))
        if not stretched:
            yield from (dict.fromkeys(sizes, size) for size in pool)
            random = np.random.default_rng(first)
            for _ in range(500):
                yield {x: int(random.choice([n, random.choice(pool)])) for x, n in sizes.items()}

    def fitted(self, manifest: Manifest, plan: Plan, least: int = 1) -> Sizes | None:
        """Sizes near the plan's that the model takes, with no length under `least`."""
        batches, name = batch_names(manifest), plan.stretched
        sizes = {x: n if x in batches else max(n, least) for x, n in plan.sizes.items()}
        while True:
            near = (within_bounds(manifest, x) for x in self._near(sizes, batches, name))
            found = next((x for x in near if self._allowed(x) and self._gives_elements(x)), None)
            budgets = _BUDGETS_FOR_A_BOUND if plan.at_bound else 1
            if name is None or (found is not None and self.affordable(found, budgets)):
                return found
            # Too costly. Shrink the batch first, and the stretched size only after that.
            shrunk = max((x for x in batches if sizes[x] > 2), default=name)
            sizes[shrunk] = sizes[shrunk] * 3 // 4
            if sizes[name] < 4:
                return None
