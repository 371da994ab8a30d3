"""Greedy choices among scored candidates, which detection's operators are built on.

Candidates are sorted and cut to those that can be chosen. A loop then runs once for each survivor,
and strikes out the later candidates that conflict with it. So memory is linear in the candidates,
and time is their number times the survivors'. Equal scores keep their order, as in MXNet.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Axis, Dim, Shape, Symbol
from convertkit.ir.expr import Expr
from convertkit.ir.tensor import Map, Tensor
from convertkit.ops.vision._geometry import Box

# Whether a survivor strikes out a later candidate. Each is given as (batch, rank).
Conflict = Callable[[Shape, Shape], Expr]


def largest(counts: Tensor, most: Dim) -> Dim:
    """The largest of some integers, kept within 0 and `most`, as a size measured at run time."""
    highest = expr.cast(build.over("max", counts.shape, counts.__getitem__), "int64")
    bounded = expr.minimum(expr.maximum(highest, 0), expr.number(most))
    source = Tensor([1], "int64", Map((Axis(1),), bounded))
    return Symbol("count", 0, most, source).dim


def count_true(mask: Tensor) -> Tensor:
    """How many elements are true in each row of a matrix of booleans."""
    batch, size = mask.shape
    return build.compute(
        [batch], lambda at: build.over("sum", [size], lambda n: expr.cast(mask[*at, *n], "int32"))
    )


def true_first(mask: Tensor, count: Dim) -> Tensor:
    """The first `count` positions of each row, with the true ones moved to the front."""
    return build.top_k(build.cast(mask, "uint8"), count, descending=True)


@dataclass(frozen=True)
class Ranking:
    """Each row's candidates, best first. Rows with fewer than others end in ineligible ones."""

    order: Tensor  # [batch, rank]: positions among all candidates
    eligible: Tensor  # [batch, rank]
    size: Dim  # how many candidates a row has, eligible or not

    @classmethod
    def of(cls, scores: Tensor, valid: Tensor, most: Dim) -> Ranking:
        """The best `most` of the valid candidates, whose scores must be above minus infinity."""
        size, counts = scores.shape[1], count_true(valid)
        keys = build.elementwise(lambda x, ok: expr.select(ok, x, -math.inf), scores, valid)
        order = build.top_k(keys, largest(counts, dims.minimum(most, size)), descending=True)
        eligible = build.compute(
            order.shape, lambda at: expr.number(at[1], "int32") < counts[at[0]]
        )
        return cls(order, eligible, size)

    def source(self, at: Shape) -> Shape:
        """(batch, position) for (batch, rank)."""
        return at[0], build.position(self.order[at], self.size)

    def gathered(self, value: Callable[[Shape], Expr]) -> Tensor:
        """`value((batch, position))` in the order of rank, so that the loop reads contiguously."""
        return build.compute(self.order.shape, lambda at: value(self.source(at)))

    def boxes(self, box: Callable[[Shape], Box]) -> Callable[[Shape], Box]:
        """Like `gathered`, for the four sides of a box."""

        def side(n: int) -> Tensor:
            return self.gathered(lambda at: box(at)[n])

        sides = [side(n) for n in range(4)]
        return lambda at: Box(*(x[at] for x in sides))

    def survivors(self, conflict: Conflict, most: Dim | None = None) -> Tensor:
        """Which ranks survive. With `most`, only the first `most` true elements are final."""
        batch, count = self.order.shape
        end = expr.number(count, "int32")

        def next_after(alive: Tensor, current: Tensor) -> Tensor:
            """Each row's next rank that is alive, or else at least `end`."""

            def candidate(row: Dim, rank: Dim) -> Expr:
                here = expr.number(rank, "int32")
                return expr.select(alive[row, rank] & (here > current[row]), here, end)

            return build.compute(
                [batch], lambda at: build.over("min", [count], lambda n: candidate(*at, *n))
            )

        def unfinished(states: list[Tensor]) -> Tensor:
            _, current = states
            return build.compute(
                [1], lambda _: build.over("max", [batch], lambda n: current[n] < end)
            )

        def strike_out(_: Dim, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            alive, current = states

            def stays(at: Shape) -> Expr:
                row, rank = at
                later = expr.number(rank, "int32") > current[row]
                return alive[at] & ~(
                    later & conflict((row, build.position(current[row], count)), at)
                )

            remaining = build.compute(alive.shape, stays)
            return [], [remaining, next_after(remaining, current)]

        # Eligible candidates come first. In a row that has none, there is nothing to strike out.
        start = [self.eligible, build.full([batch], 0, "int32")]
        steps = count if most is None else dims.minimum(count, most)
        _, (alive, _) = build.while_loop(steps, start, unfinished, strike_out)
        return alive
