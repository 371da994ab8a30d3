"""Gathers the cases to verify on, and makes sure that they can show a fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from convertkit.bundle.reference.choices import choice_behind
from convertkit.bundle.reference.diagnosis import first_nan
from convertkit.bundle.reference.eager import check_against_block
from convertkit.bundle.reference.running import Failure, run
from convertkit.bundle.reference.sizes import Sizer
from convertkit.bundle.samples import Sizes, sample_inputs
from convertkit.errors import CheckFailed, Unavailable
from convertkit.graph.params import Arrays
from convertkit.ops.branches import live_operators
from convertkit.runtime.comparison import Expected
from convertkit.runtime.reference import Case
from convertkit.runtime.schema import Manifest, Origin
from convertkit.sources.source import Source
from convertkit.tracer.client import JobFailed, MissingModule
from convertkit.tracer.environments import GLUONNLP_0

# MXNet has conditions on sizes that a bundle has not, so a case that it refuses is tried larger.
_LEAST_LENGTHS = (1, 24, 72, 224)


class NoReference(Exception):
    """MXNet cannot say what the graph computes."""


@dataclass
class Reference:
    cases: list[Case] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)  # sizes that were too costly to verify at


@dataclass
class _Gatherer:
    source: Source
    manifest: Manifest
    sizer: Sizer
    work: Path

    def _inputs(self, sizes: Sizes, seed: int, positive: bool) -> Arrays:
        inputs = sample_inputs(self.manifest, sizes, seed, positive=positive)
        for name, example in self.source.examples.items():
            # The user's values, repeated to fit. Lengths have to suit the new sizes instead.
            role = self.source.main.roles.get(name)
            if len(np.unique(example)) > 1 and not (role and role.kind == "length"):
                inputs[name] = np.resize(example, inputs[name].shape).astype(inputs[name].dtype)
        return inputs

    def answered(self, inputs: Sequence[Arrays], origin: Origin) -> list[Case | Failure]:
        graph = self.source.main.graph
        choices = [choice_behind(graph, head) for head in graph.heads]
        heads = list(dict.fromkeys([*graph.heads, *(x for c in choices if c for x in c.scores)]))

        def case(given: Arrays, results: list[np.ndarray]) -> Case:
            values = dict(zip(heads, results, strict=True))
            outputs = [
                choice.expected(values[head], [values[x] for x in choice.scores])
                if choice
                else Expected.of(values[head])
                for head, choice in zip(graph.heads, choices, strict=True)
            ]
            return Case(given, outputs, origin)

        results = run(self.source, heads, inputs, self.work)
        if self.source.factory:
            # `heads` lists an array once, though the block may return it twice.
            places = [heads.index(head) for head in graph.heads]
            traced = [x if isinstance(x, Failure) else [x[n] for n in places] for x in results]
            check_against_block(self.source, inputs, traced, self.work)
        answers = zip(inputs, results, strict=True)
        return [x if isinstance(x, Failure) else case(given, x) for given, x in answers]

    def made_up(self, positive: bool = False) -> Reference:
        plans, reference = self.sizer.plans(self.manifest), Reference()
        tried: list[Sizes] = []
        reason = "no sizes meet the model's conditions and give outputs; fix some with --dim"
        for least in _LEAST_LENGTHS:
            chosen = []
            for plan in plans:
                sizes, name = self.sizer.fitted(self.manifest, plan, least), plan.stretched
                if least == 1 and name and not self.sizer.affordable(plan.sizes):
                    reference.unreached.append(f"{name}={plan.sizes[name]}")
                # A model with fixed sizes still gets two cases.
                if sizes is not None and (sizes not in tried or len(tried) < 2):
                    tried.append(sizes)
                    chosen.append((plan, self._inputs(sizes, len(tried) - 1, positive)))
            answers = self.answered([inputs for _, inputs in chosen], "made-up") if chosen else []
            reference.cases += [x for x in answers if isinstance(x, Case)]
            failed = [
                (p, x) for (p, _), x in zip(chosen, answers, strict=True) if isinstance(x, Failure)
            ]
            if not failed:
                break
            plans, reason = [plan for plan, _ in failed], failed[0][1].reason
            # The smallest cases have no larger form of their own.
            if len(reference.cases) >= 2 and not any(plan.stretched for plan in plans):
                break
        if not reference.cases:
            raise (JobFailed if tried else NoReference)(reason)
        return reference

    def gathered(self, samples: Sequence[Arrays]) -> Reference:
        own = self.answered(samples, "samples") if samples else []
        if failure := next((x for x in own if isinstance(x, Failure)), None):
            raise JobFailed(f"on the samples, {failure.reason}")
        try:
            reference = self.made_up()
            if _blank_output(reference.cases, self.manifest):
                reference = self.made_up(positive=True)  # a log or a root needs such inputs
        except (JobFailed, NoReference):
            if not own:
                raise
            reference = Reference()
        reference.cases += [x for x in own if isinstance(x, Case)]
        return reference


def _blank_output(cases: Sequence[Case], manifest: Manifest) -> tuple[str, Case | None] | None:
    """The name of an output that is empty or all NaN in every case, and a case of the latter."""
    for number, spec in enumerate(manifest["outputs"]):
        values = [(case, x.values) for case in cases if (x := case.outputs[number])]
        always_empty = 0 in spec["shape"] and len(manifest["outputs"]) > 1
        if not always_empty and all(np.isnan(x).all() for _, x in values):
            return spec["name"], next((case for case, x in values if x.size), None)
    return None


def _in_either_release(gatherer: _Gatherer, samples: Sequence[Arrays]) -> Reference:
    """Tries MXNet 2.0, then 1.9.1, which still has the operators that older graphs use."""
    source = gatherer.source
    try:
        return gatherer.gathered(samples)
    except (JobFailed, MissingModule) as error:
        if "architecture" in source.about:
            raise
        reason = f"MXNet cannot run this graph: {error}"
        if source.python or isinstance(error, MissingModule) or source.main.graph.numpy_shapes:
            raise NoReference(reason) from None
    try:
        source.python = GLUONNLP_0.python()
        reference = gatherer.gathered(samples)
    except (JobFailed, Unavailable) as error:
        raise NoReference(f"{reason}\n  Nor can MXNet 1.9.1: {error}") from None
    source.notes.append("MXNet 2.0 cannot run this graph, so MXNet 1.9.1 gave the reference.")
    return reference


def gather(
    source: Source, manifest: Manifest, sizer: Sizer, samples: Sequence[Arrays], work: Path
) -> Reference:
    if custom := [node for node in live_operators(source.main.graph) if node.op == "Custom"]:
        raise NoReference(
            f"MXNet cannot run {custom[0]} without the model's own Python code. "
            "Outputs that you recorded can be checked with --samples."
        )
    reference = _in_either_release(_Gatherer(source, manifest, sizer, work), samples)
    if blank := _blank_output(reference.cases, manifest):
        name, case = blank
        if case is None:
            raise NoReference(
                f"the output '{name}' has no elements on any input that was tried; "
                "give inputs on which it has some with --samples"
            )
        raise CheckFailed(
            f"in MXNet itself the output '{name}' is all NaN, so nothing can be verified.\n"
            f"  {first_nan(source, dict(case.inputs), work)}\n"
            "  If the model needs particular inputs, give some with --samples."
        )
    return reference
