"""Finds each row's tolerance by disturbing MXNet.

How far rounding moves an output depends on the model and on the input: a deep model magnifies it a
hundredfold on some rows, and not at all on others. So MXNet runs each case again, with a random
error of the precision's size in its inputs and weights. A row's tolerance is a multiple of how far
that moves it, or moves a typical row. The bundle has no part in this, so a faulty one cannot widen
its own tolerance.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convertkit.bundle.samples import sizes_of
from convertkit.errors import Unavailable
from convertkit.graph.nodes import Graph
from convertkit.importer.liveness import downstream, live_nodes
from convertkit.runtime.format.schema import Manifest, Precision
from convertkit.runtime.verify.checking import compared_elements
from convertkit.runtime.verify.comparison import Expected, in_expected_order, value_errors
from convertkit.runtime.verify.reference import Case
from convertkit.runtime.verify.tolerance import (
    ROUNDINGS,
    Tolerance,
    least_tolerance,
    typical_magnitudes,
)
from convertkit.tracer.client import JobFailed
from convertkit.verify.choices import Outputs
from convertkit.verify.oracle import Disturbance, Failure, Oracle
from convertkit.verify.sizes import Sizer

_MULTIPLE = 3  # a tolerance is this many times what the disturbance did
_RARE = 0.99  # a case with few rows takes its limit for outliers from this quantile of all moves
_DRAWS_IF_CHEAP, _CHEAP = 3, 1 / 6  # for a case within that share of the budget; others get one
_MULTIPLIES = re.compile(r"(?i).*(fully_?connected|dot|matmul|einsum|gemm2?|conv(olution)?|rnn)")


def _multiplied_weights(graph: Graph, weights: dict[str, np.ndarray]) -> list[str]:
    """The names of the weights that products multiply by. A lower precision rounds only those."""
    nodes = live_nodes(graph)
    inputs = {n for n, node in nodes.items() if node.is_variable and node.name not in weights}
    varying = downstream(graph, inputs)
    multiplied: set[int] = set()
    flat: set[int] = set()  # a recurrent layer has all of its matrices in one vector
    for number, node in reversed(nodes.items()):
        constants = {source for source, _ in node.inputs} - varying
        if number in multiplied or node.subgraphs or _MULTIPLIES.fullmatch(node.op):
            multiplied |= constants
        if number in flat or node.op.lower().endswith("rnn"):
            flat |= constants
    named = ((n, nodes[n].name) for n in sorted(multiplied) if n in nodes and nodes[n].is_variable)
    return [name for n, name in named if weights[name].ndim > 1 or n in flat]


def _moves(plain: Expected, disturbed: Expected, where: np.ndarray | None) -> np.ndarray | None:
    """How far the disturbance moved each row. None if it changed the output's size."""
    assert plain.tolerance
    got, want = disturbed.rounded_part(), plain.rounded_part()
    if got.shape != want.shape:
        return None
    if where is not None and plain.scores is None:
        got = np.where(plain.taken_from(np.broadcast_to(where, plain.shape)), got, want)
    got = in_expected_order(got, plain, plain.tolerance)
    return value_errors(got, want, plain.tolerance.magnitudes)


def _typical(moves: np.ndarray) -> float:
    """The median move. Rows that rounding cannot move, such as zeroed padding, do not count."""
    return float(np.median(moves[moves > 0])) if 4 * np.count_nonzero(moves) > moves.size else 0.0


def measured_tolerances(least: Sequence[Tolerance], moves: Sequence[np.ndarray]) -> list[Tolerance]:
    """One output's tolerance in each case: `least`, raised by how far the disturbance moved it.

    `moves` has an array of (draws, rows) for each case.
    """
    own = [np.sqrt(np.square(x).sum(axis=0) / max(len(x), 1)) for x in moves]
    typical = [_typical(x) for x in own]
    overall = float(np.median([x for x, y in zip(typical, moves, strict=True) if y.size] or [0]))
    # Integers have no typical error, so a row of them is either equal or an outlier.
    usual = [
        np.maximum(tolerance.rows, _MULTIPLE * max(move, overall) * (tolerance.rows > 0))
        for tolerance, move in zip(least, typical, strict=True)
    ]
    far = [x > limit for x, limit in zip(moves, usual, strict=True)]
    share = sum(x.sum() for x in far) / max(sum(x.size for x in far), 1)
    rare = np.quantile(np.concatenate([x.reshape(-1) for x in moves]), _RARE) if share else 0
    return [
        replace(
            tolerance,
            rows=np.maximum(at_least, _MULTIPLE * move),
            outlier_share=float(max(share, beyond.sum() / max(beyond.size, 1))),
            outlier_limit=float(_MULTIPLE * draws.max(initial=rare) if share else 0),
        )
        for tolerance, at_least, move, beyond, draws in zip(
            least, usual, own, far, moves, strict=True
        )
    ]


def _columns(cases: Sequence[Case]) -> list[list[Expected]]:
    """For each output, what is expected of it in each case."""
    return [[x for x in column if x] for column in zip(*(x.outputs for x in cases), strict=True)]


def _with_tolerances(cases: Sequence[Case], columns: Sequence[Sequence[Tolerance]]) -> list[Case]:
    return [
        replace(
            case,
            outputs=[x and replace(x, tolerance=columns[k][n]) for k, x in enumerate(case.outputs)],
        )
        for n, case in enumerate(cases)
    ]


def _least(outputs: Sequence[Expected], precision: Precision) -> list[Tolerance]:
    values = [x.rounded_part() for x in outputs]
    cosine = ROUNDINGS[precision].least_cosine
    return [
        Tolerance(magnitudes, np.full(len(x), least_tolerance(x.dtype, precision)), cosine)
        for x, magnitudes in zip(values, typical_magnitudes(values, precision), strict=True)
    ]


@dataclass(frozen=True)
class Gauge:
    """Gives tolerances to the cases of one source."""

    oracle: Oracle
    manifest: Manifest
    sizer: Sizer

    def with_least_tolerances(self, cases: Sequence[Case], precision: Precision) -> list[Case]:
        """The tolerances of a model that does not magnify rounding."""
        return _with_tolerances(cases, [_least(x, precision) for x in _columns(cases)])

    def with_measured_tolerances(self, cases: Sequence[Case], precision: Precision) -> list[Case]:
        cases = self.with_least_tolerances(cases, precision)
        draws = self._disturbed(cases, precision)
        columns = []
        for k, outputs in enumerate(_columns(cases)):
            spec, moves = self.manifest["outputs"][k], []
            for case, plain, runs in zip(cases, outputs, draws, strict=True):
                where = compared_elements(self.manifest, spec, case, plain.shape)
                found = [x for each in runs if (x := _moves(plain, each[k], where)) is not None]
                moves.append(np.reshape(found, (len(found), len(plain.values))))
            columns.append(measured_tolerances([x.tolerance_in(precision) for x in outputs], moves))
        return _with_tolerances(cases, columns)

    def _disturbance(self, precision: Precision, draws: list[int]) -> Disturbance:
        weights, graph = self.oracle.source.weights, self.oracle.source.main.graph
        rounded = list(weights) if precision == "fp32" else _multiplied_weights(graph, weights)
        names = rounded + [spec["name"] for spec in self.manifest["inputs"]]
        by_row = rounded if precision.startswith("int8") else []
        return Disturbance(ROUNDINGS[precision].size, names, by_row, draws)

    def _disturbed(self, cases: Sequence[Case], precision: Precision) -> list[list[list[Expected]]]:
        """For each case, MXNet's outputs in each draw that it could run."""
        cheap = [self.sizer.affordable(sizes_of(self.manifest, x.inputs), _CHEAP) for x in cases]
        runs = [
            (draw, n)
            for draw in range(_DRAWS_IF_CHEAP)
            for n, case in enumerate(cases)
            if draw == 0 or (cheap[n] and not case.is_users)
        ]
        found: list[list[list[Expected]]] = [[] for _ in cases]
        if not cases:
            return found
        outputs, inputs = (
            Outputs(self.oracle.source.main.graph),
            [dict(cases[n].inputs) for _, n in runs],
        )
        disturbance = self._disturbance(precision, [draw for draw, _ in runs])
        try:
            results = self.oracle.run(outputs.heads, inputs, disturbance)
        except JobFailed as error:
            raise Unavailable(f"MXNet ran the model once, but not again: {error}") from None
        for (_, n), result in zip(runs, results, strict=True):
            if not isinstance(result, Failure):
                found[n].append(outputs.expected(result))
        return found
