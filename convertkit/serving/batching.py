"""Chooses which of the waiting texts run together.

A batch is padded to its longest text, and each call has a cost of its own. So neither one text at a
time nor all at once is fastest. The text whose turn it is takes along those nearest in length, as
many as give the most real tokens for the batch's cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """What one batch may hold, and what it costs. The unit is a token."""

    tokens: int
    texts: int
    call_cost: int  # of a call itself, whatever it holds
    pays_for_padding: bool = True


def choose(lengths: Sequence[int], budget: Budget) -> list[int]:
    """The numbers of the texts of the next batch. It has the first, however long that is."""
    order = list(range(len(lengths)))
    if budget.pays_for_padding:
        order.sort(key=lambda n: abs(lengths[n] - lengths[0]))
    real = longest = best_count = 0
    best_yield = -1.0
    for count, number in enumerate(order[: budget.texts], 1):
        real, longest = real + lengths[number], max(longest, lengths[number])
        paid = count * longest if budget.pays_for_padding else real
        if count > 1 and paid > budget.tokens:
            break
        if (useful := real / (paid + budget.call_cost)) >= best_yield:
            best_count, best_yield = count, useful
    return order[:best_count]
