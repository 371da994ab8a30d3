"""The log-likelihood of a marked Hawkes process with exponential decay."""

from __future__ import annotations

from convertkit.ir import build, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, select
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.matrices import same, total
from convertkit.ops.registry import converter


@converter("_contrib_hawkesll")
def hawkes_log_likelihood(
    mu: Tensor,
    alpha: Tensor,
    beta: Tensor,
    state: Tensor,
    lags: Tensor,
    marks: Tensor,
    valid_length: Tensor,
    max_time: Tensor,
) -> list[Tensor]:
    """Gives each sequence's log-likelihood, and each mark's excitation at `max_time`.

    A loop over the events carries each mark's excitation, and the time of its last event.
    """
    dtype = dtypes.floating(mu, alpha, beta, state, lags, valid_length, max_time)
    if marks.dtype != "int32":
        raise Refusal(f"the marks must be int32, not {marks.dtype}")
    build.expect_ndim(mu, 2)
    build.expect_ndim(lags, 2)
    (batch, kinds), events = mu.shape, lags.shape[1]
    build.expect_shape(state, mu.shape)
    for x in (alpha, beta):
        build.expect_shape(x, [kinds])
    for x in (lags, marks):
        build.expect_shape(x, [batch, events])
    for x in (valid_length, max_time):
        build.expect_shape(x, [batch])
    times = build.running_sum(lags)

    def advance(excitation: Tensor, last: Tensor, at: Shape, now: Expr) -> tuple[Expr, Expr]:
        """A mark's excitation at `now`, and the integral of its intensity since its last event."""
        elapsed = now - last[at]
        decay = expr.call("exp", -beta[at[1:]] * elapsed)
        integral = mu[at] * elapsed + alpha[at[1:]] * excitation[at] * (1 - decay)
        return excitation[at] * decay, integral

    def event(t: Dim, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        excitation, last, likelihood = states

        def mark(n: Dim) -> Dim:
            return build.bounded_index(marks[n, t], kinds, "clip", batch * events)

        def valid(n: Dim) -> Expr:
            return expr.number(t, dtype) < valid_length[n,]

        def excited(at: Shape) -> Expr:
            decayed, _ = advance(excitation, last, at, times[at[0], t])
            return select(valid(at[0]) & same(at[1], mark(at[0])), 1 + decayed, excitation[at])

        def stamped(at: Shape) -> Expr:
            return select(valid(at[0]) & same(at[1], mark(at[0])), times[at[0], t], last[at])

        def added(at: Shape) -> Expr:
            n, k = at[0], mark(at[0])
            decayed, integral = advance(excitation, last, (n, k), times[n, t])
            intensity = mu[n, k] + alpha[k,] * beta[k,] * decayed
            return likelihood[at] + select(valid(n), expr.call("log", intensity) - integral, 0)

        updates = [build.compute(state.shape, element) for element in (excited, stamped)]
        return [], [*updates, build.compute([batch], added)]

    start = [state, build.full(state.shape, 0, dtype), build.full([batch], 0, dtype)]
    _, (excitation, last, likelihood) = build.loop(events, start, event)

    def at_the_end(at: Shape) -> tuple[Expr, Expr]:
        return advance(excitation, last, at, max_time[at[:1]])

    def completed(at: Shape) -> Expr:
        return likelihood[at] - total(kinds, lambda k: at_the_end((*at, k))[1])

    return [
        build.compute([batch], completed),
        build.compute(mu.shape, lambda at: at_the_end(at)[0]),
    ]
