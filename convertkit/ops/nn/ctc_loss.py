"""`CTCLoss`, the loss of speech and handwriting recognisers."""

from __future__ import annotations

import math
from typing import Literal

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, call, cast, equal, number, select
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.nn.softmax import log_softmax
from convertkit.ops.registry import converter


def _log_sum_exp(*terms: Expr) -> Expr:
    top = terms[0]
    for term in terms[1:]:
        top = expr.maximum(top, term)
    total = sum((call("exp", term - top) for term in terms[1:]), call("exp", terms[0] - top))
    return select(equal(top, -math.inf), top, top + call("log", total))


def _rounded(x: Expr) -> Dim:
    """CTC rounds labels and lengths, where other operators truncate their indices."""
    return expr.to_dim(call("round", x) if expr.is_float(x.dtype) else x)


def _clamped(lengths: Tensor, batch: Dim, most: Dim) -> Tensor:
    build.expect_shape(lengths, [batch])
    return build.compute([batch], lambda at: number(dims.clamp(_rounded(lengths[at]), 0, most)))


def _lengths_before(labels: Tensor, padding: int) -> Tensor:
    """How many labels of each row come before the first padding."""
    batch, most = labels.shape

    def length(at: Shape) -> Expr:
        def end(inner: Shape) -> Expr:
            return select(equal(labels[*at, *inner], padding), number(inner[0]), number(most))

        return expr.minimum(build.over("min", [most], end), number(most))

    return build.compute([batch], length)


def _with_blanks(labels: Tensor, blank: Dim) -> Tensor:
    """`a b` becomes `_ a _ b _`. These are the states that an alignment passes through."""
    batch, most = labels.shape

    def state(at: Shape) -> Expr:
        row, s = at
        return expr.branch(expr.below(0, s % 2), labels[row, s // 2], number(blank))

    return build.compute([batch, 2 * most + 1], state)


def _alignments(scores: Tensor, frames: Tensor, states: Tensor, blank: Dim) -> Tensor:
    """For each state, the log probability of all alignments that are in it at the last frame."""
    steps, _, classes = scores.shape
    never = expr.const(-math.inf, scores.dtype)

    def advance(step: Dim, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (before,) = carried

        def element(at: Shape) -> Expr:
            row, s = at
            one_back, two_back = (row, dims.maximum(s - 1, 0)), (row, dims.maximum(s - 2, 0))
            # A blank can be skipped only between two different labels.
            differs = ~equal(states[at], number(blank)) & ~equal(states[at], states[two_back])
            arriving = _log_sum_exp(
                before[at],
                select(expr.below(0, s), before[one_back], never),
                select(expr.below(1, s) & differs, before[two_back], never),
            )
            emitted = scores[step, row, build.bounded_index(states[at], classes, "clip", 1)]
            return select(number(step) < frames[row], arriving + emitted, before[at])

        return [], [build.compute(states.shape, element)]

    start = build.compute(states.shape, lambda at: select(expr.below(0, at[1]), never, 0))
    _, (final,) = build.loop(steps, [start], advance)
    return final


@converter("CTCLoss", "ctc_loss", "_npx_ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss")
def ctc_loss(
    data: Tensor,
    label: Tensor,
    *lengths: Tensor,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Tensor:
    """Connectionist temporal classification, by the forward algorithm on log probabilities.

    As in MXNet, the loss is 0 for labels that need more frames than their sequence has.
    """
    if len(lengths) != use_data_lengths + use_label_lengths:
        raise Refusal("use_data_lengths and use_label_lengths each need one input of lengths")
    if data.dtype != "float32":
        raise Refusal(f"the data must be float32, not {data.dtype}")
    build.expect_ndim(data, 3)
    build.expect_ndim(label, 2)
    steps, batch, classes = data.shape
    batch, most = build.expect_shape(label, [batch, label.shape[1]])
    require(steps - most, f"{most} labels cannot be more than the {steps} frames")
    blank, padding = (0, 0) if blank_label == "first" else (classes - 1, -1)

    labels = build.elementwise(lambda x: number(_rounded(x)), label)
    frames = build.view([batch], lambda _: number(steps))
    if use_data_lengths:
        frames = _clamped(lengths[0], batch, steps)
    if use_label_lengths:
        counts = _clamped(lengths[-1], batch, most)
    else:
        counts = _lengths_before(labels, padding)
    final = _alignments(log_softmax(data), frames, _with_blanks(labels, blank), blank)

    def loss(at: Shape) -> Expr:
        (row,), count = at, counts[at]

        def is_repeat(inner: Shape) -> Expr:
            """Equal neighbours take one more frame, for the blank between them."""
            (n,) = inner
            same = equal(labels[row, n], labels[row, dims.maximum(n - 1, 0)])
            return cast(expr.below(0, n) & (number(n) < count) & same, "int64")

        last = 2 * build.position(count, most + 1)
        on_label = select(count > 0, final[row, dims.maximum(last - 1, 0)], -math.inf)
        total = select(frames[at] > 0, -_log_sum_exp(final[row, last], on_label), math.inf)
        return select(count + build.over("sum", [most], is_repeat) > frames[at], 0, total)

    return build.compute([batch], loss)
