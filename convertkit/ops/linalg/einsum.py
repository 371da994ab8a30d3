"""Einstein summation, on which the other matrix products are built."""

from __future__ import annotations

import operator
import re
from collections import Counter
from functools import reduce

from convertkit.ir import build
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.registry import converter


def contract(*operands: Tensor, labels: list[list[object]], result: list[object]) -> Tensor:
    """Einstein summation: each operand has a label per axis. Those not in `result` are summed."""
    dtype = dtypes.promoted(*(x.dtype for x in operands))
    wide = dtypes.accumulator(dtype)
    sizes: dict[object, Dim] = {}
    for x, names in zip(operands, labels, strict=True):
        build.expect_ndim(x, len(names))
        for name, size in zip(names, x.shape, strict=True):
            (sizes[name],) = build.broadcast_shape((sizes.get(name, 1),), (size,))
    summed = [name for name in sizes if name not in result]

    def term(where: Shape) -> Expr:
        at = dict(zip(result + summed, where, strict=True))
        factors = (
            x[[at[name] for name in names]] for x, names in zip(operands, labels, strict=True)
        )
        return reduce(operator.mul, (cast(factor, wide) for factor in factors))

    total = build.compute(
        [sizes[name] for name in result],
        lambda at: build.over("sum", [sizes[name] for name in summed], lambda n: term(at + n)),
    )
    return build.cast(total, dtype)


def _labels(term: str, ndim: int) -> list[object]:
    """An ellipsis stands for negative numbers, so that broadcast axes line up from the right."""
    before, dots, after = term.partition("...")
    return [*before, *(range(len(before + after) - ndim, 0) if dots else ()), *after]


def _check_subscripts(values: dict[str, str]) -> None:
    term = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"
    if not re.fullmatch(rf"{term}(,{term})*(->{term})?", values["subscripts"].replace(" ", "")):
        raise Refusal(f"subscripts='{values['subscripts']}' is malformed")


@converter("_npi_einsum", ignore=["num_args", "optimize"], check=_check_subscripts)
def einsum(*operands: Tensor, subscripts: str = "") -> Tensor:
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if len(given.split(",")) != len(operands):
        raise Refusal(f"subscripts='{subscripts}' does not describe {len(operands)} inputs")
    labels = [_labels(term, x.ndim) for term, x in zip(given.split(","), operands, strict=True)]
    counts = Counter(name for names in labels for name in names)
    if not arrow:
        wanted = "..." + "".join(sorted(n for n in counts if isinstance(n, str) and counts[n] == 1))
    hidden = sum(isinstance(name, int) for name in counts)
    result = _labels(wanted, len(wanted.replace("...", "")) + hidden)
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise Refusal(f"the result of '{subscripts}' repeats a label, or has an unknown one")
    return contract(*operands, labels=labels, result=result)
