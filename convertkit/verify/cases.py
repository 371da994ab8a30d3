"""Gathers the cases to verify on, and makes sure that they can show a fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convertkit.bundle.samples import Sizes
from convertkit.errors import CheckFailed, Unavailable
from convertkit.graph.params import Arrays
from convertkit.importer.liveness import live_operators
from convertkit.runtime.format.schema import Manifest, Origin
from convertkit.runtime.verify.reference import Case
from convertkit.sources.source import Source
from convertkit.tracer.client import JobFailed, MissingModule
from convertkit.verify.choices import Outputs
from convertkit.verify.diagnosis import first_nan
from convertkit.verify.eager import check_against_block
from convertkit.verify.inputs import InputMaker
from convertkit.verify.oracle import Failure, Oracle
from convertkit.verify.sizes import Sizer

# MXNet has conditions on sizes that a bundle has not, so a case that it refuses is tried larger.
_LEAST_LENGTHS = (1, 24, 72, 224)
_MXNET_2 = 20000
_SAMPLES: Origin = "samples"
_EXAMPLE: Origin = "example"


class NoReference(Exception):
    """MXNet cannot say what the graph computes."""


@dataclass
class _Gatherer:
    oracle: Oracle
    manifest: Manifest
    sizer: Sizer
    maker: InputMaker

    def answered(self, inputs: Sequence[Arrays], origins: Sequence[Origin]) -> list[Case | Failure]:
        if not inputs:
            return []
        graph = self.oracle.source.main.graph
        outputs = Outputs(graph)
        results = self.oracle.run(outputs.heads, inputs)
        if self.oracle.source.in_mxnet.factory:
            # `heads` lists an array once, though the block may return it twice.
            places = [outputs.heads.index(head) for head in graph.heads]
            traced = [x if isinstance(x, Failure) else [x[n] for n in places] for x in results]
            check_against_block(self.oracle, inputs, traced)
        return [
            result if isinstance(result, Failure) else Case(given, outputs.expected(result), origin)
            for given, result, origin in zip(inputs, results, origins, strict=True)
        ]

    def _planned(self, extra: Sequence[Arrays], positive: bool) -> list[Case]:
        """MXNet's outputs for the sizer's plans, then for those `extra` inputs that it accepts."""
        plans = self.sizer.plans(self.manifest, self.maker.shortest_text)
        cases: list[Case] = []
        tried: list[Sizes] = []
        reason = "no sizes meet the model's conditions and give outputs; fix some with --dim"
        for least in _LEAST_LENGTHS:
            chosen, inputs = [], []
            for plan in plans:
                sizes = self.sizer.fitted(self.manifest, plan, least)
                # A model with fixed sizes still gets two cases.
                if sizes is not None and (sizes not in tried or len(tried) < 2):
                    chosen.append(plan)
                    inputs.append(self.maker.inputs(sizes, len(tried), positive))
                    tried.append(sizes)
            origins = [self.maker.origin] * len(inputs) + [_EXAMPLE] * len(extra)
            answers, extra = self.answered([*inputs, *extra], origins), []
            cases += [x for x in answers if isinstance(x, Case)]
            failed = [
                (p, x) for p, x in zip(chosen, answers, strict=False) if isinstance(x, Failure)
            ]
            if not failed:
                break
            plans, reason = [plan for plan, _ in failed], failed[0][1].reason
            # A small case that MXNet refused is tried again only if there are too few others.
            enough = sum(not case.is_users for case in cases) >= 2
            if enough and not any(plan.stretched for plan in plans):
                break
        if not cases:
            raise (JobFailed if tried else NoReference)(reason)
        return cases

    def gathered(self, samples: Sequence[Arrays]) -> list[Case]:
        own = self.answered(samples, [_SAMPLES] * len(samples))
        if failure := next((x for x in own if isinstance(x, Failure)), None):
            raise JobFailed(f"on the samples, {failure.reason}")
        examples = self.maker.examples(self.sizer)
        try:
            cases = self._planned(examples, positive=False)
            if _blank_output([x for x in cases if not x.is_users], self.manifest):
                cases = self._planned(examples, positive=True)  # a log or a root needs such inputs
        except (JobFailed, NoReference):
            if not own:
                raise
            cases = []
        return cases + [x for x in own if isinstance(x, Case)]


def _blank_output(cases: Sequence[Case], manifest: Manifest) -> tuple[str, Case | None] | None:
    """Finds an output that is empty or all NaN in every case, and so can show no fault.

    Gives its name, and a case in which it is all NaN if there is one.
    """
    for number, spec in enumerate(manifest["outputs"]):
        values = [(case, x.values) for case in cases if (x := case.outputs[number])]
        always_empty = 0 in spec["shape"] and len(manifest["outputs"]) > 1
        if not always_empty and all(np.isnan(x).all() for _, x in values):
            return spec["name"], next((case for case, x in values if x.size), None)
    return None


def _needs_mxnet_2(source: Source) -> bool:
    """Whether the graph was saved in 2.0's NumPy mode, whose operators 1.9.1 does not know."""
    graph = source.main.graph
    return graph.numpy_shapes and graph.version >= _MXNET_2


def _in_either_release(gatherer: _Gatherer, samples: Sequence[Arrays]) -> list[Case]:
    """Tries MXNet 2.0, then 1.9.1, which still has the operators that older graphs use."""
    oracle, source = gatherer.oracle, gatherer.oracle.source
    try:
        return gatherer.gathered(samples)
    except (JobFailed, MissingModule) as error:
        if source.card:
            raise
        reason = f"MXNet cannot run this graph: {error}"
        if oracle.python or isinstance(error, MissingModule) or _needs_mxnet_2(source):
            raise NoReference(reason) from None
    try:
        oracle.use_mxnet_1()
        cases = gatherer.gathered(samples)
    except (JobFailed, Unavailable) as error:
        raise NoReference(f"{reason}\n  Nor can MXNet 1.9.1: {error}") from None
    oracle.notes.append("MXNet 2.0 cannot run this graph, so MXNet 1.9.1 gave the reference.")
    return cases


def gather(
    oracle: Oracle,
    folder: Path,
    manifest: Manifest,
    sizer: Sizer,
    samples: Sequence[Arrays],
) -> list[Case]:
    """MXNet's outputs for the bundle in `folder`. They have no tolerances yet."""
    source = oracle.source
    if custom := [node for node in live_operators(source.main.graph) if node.op == "Custom"]:
        raise NoReference(
            f"MXNet cannot run {custom[0]} without the model's own Python code. "
            "Outputs that you recorded can be checked with --samples."
        )
    maker = InputMaker(folder, manifest, source.examples)
    cases = _in_either_release(_Gatherer(oracle, manifest, sizer, maker), samples)
    if blank := _blank_output(cases, manifest):
        name, case = blank
        if case is None:
            raise NoReference(
                f"the output '{name}' has no elements on any input that was tried; "
                "give inputs on which it has some with --samples"
            )
        raise CheckFailed(
            f"in MXNet itself the output '{name}' is all NaN, so nothing can be verified.\n"
            f"  {first_nan(oracle, dict(case.inputs))}\n"
            "  If the model needs particular inputs, give some with --samples."
        )
    return cases
