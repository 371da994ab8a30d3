"""Builds one bundle of the GPU check, and gives its plan, which says what to do with it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from benchmarks.gpu import recording
from convertkit import pipeline
from convertkit.codegen.backend import Choices
from convertkit.config.recipe import Recipe
from convertkit.runtime.model import Model
from convertkit.sources.source import Source
from tests.graphs import Graph

Plan = dict[str, Any]

_CYCLE = 4099  # a prime above the longest row, so that no row repeats itself
_PANEL = 32
_PROMPTS = [[5, 6, 7, 8, 9], [9], [11, 4]]
_SEARCHES = (
    {"min_new_tokens": 36, "max_new_tokens": 36, "num_beams": 1},
    {"max_new_tokens": 8, "num_beams": 3, "no_repeat_ngram_size": 2},
)


def _compressible(matrix: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A dense matrix that is nearly all one short cycle of random numbers.

    Packed in panels, it is that cycle over and over, so xz stores little more than the cycle. The
    first column is drawn afresh, or the words of a vocabulary would tie.
    """
    rows, columns = matrix.shape
    cycle = random.standard_normal(_CYCLE, np.float32) * np.float32(columns**-0.5)
    places = np.arange(min(rows, _CYCLE))[:, None] + _PANEL * np.arange(columns)
    result = np.resize(cycle[places % _CYCLE], matrix.shape)
    result[:, 0] = matrix[:, 0]
    return result


def _with_compressible_matrices(source: Source) -> Source:
    random = np.random.default_rng(0)
    large = {name: x for name, x in source.weights.items() if x.ndim == 2 and x.size > 4 * _CYCLE}
    return source.with_weights({name: _compressible(x, random) for name, x in large.items()})


class Builder:
    def __init__(self, folder: Path, target: str, reference: bool) -> None:
        """Without `reference`, the models that are timed are not run in MXNet."""
        self.folder, self.target, self.reference = folder, target, reference
        self.bundle, self._scratch = folder / "bundle", folder / "scratch"
        self._scratch.mkdir(parents=True)

    def _compile(
        self, source: Source, recipe: Recipe, folder: Path, knobs: Choices | None = None
    ) -> None:
        model = pipeline.optimize(source, recipe)
        bundle = pipeline.compile(model, folder, knobs=knobs)
        if recipe.verify:
            verification = pipeline.verify(model, bundle, self._scratch).manifest["verification"]
            if verification["status"] not in ("passed", "not_run"):
                raise SystemExit(f"{recipe.source}: {verification['reason']}")

    def _on_cpu(self, source: Source, recipe: Recipe, verify: bool) -> Model:
        changes = {"target": "cpu", "precision": "fp32", "verify": verify}
        self._compile(source, recipe.model_copy(update=changes), self.folder / "cpu")
        return Model(self.folder / "cpu")

    def catalog(
        self,
        name: str,
        config: dict,
        peer: dict | None = None,
        knobs: Choices | None = None,
        **options: Any,
    ) -> Plan:
        """A catalog model with random weights. One with a `peer` is timed beside that."""
        file = self.folder / "model.yml"
        file.write_text(yaml.safe_dump({"MODEL": config}))
        options |= {"target": self.target, "verify": self.reference or not peer}
        recipe = Recipe(source=name, weights="random", model_config=file, **options)
        source = _with_compressible_matrices(pipeline.load(recipe, self._scratch))
        self._compile(source, recipe, self.bundle, knobs)
        plan = {"peer": peer, "has_reference": recipe.verify}
        if recipe.head != "generate":
            more = ["large_batch", "streams", "time_calls", "overlapped", "profile"] if peer else []
            return plan | {"steps": ["verify", "threads", *more]}
        searches = [{"prompts": _PROMPTS, "options": x} for x in _SEARCHES]
        # Near ties can go either way in fp16, and abound in a vocabulary that repeats a cycle.
        if recipe.precision == "fp32" and not peer:
            cpu = self._on_cpu(source, recipe, verify=False)
            for search in searches:
                search["tokens"] = cpu.generate(_PROMPTS, **search["options"])
        more = ["time_decoding", "overlapped", "profile"] if peer else []
        return plan | {"steps": ["verify", "generate", *more], "searches": searches}

    def checkpoint(
        self, path: Path, texts: list[Any], search: dict | None = None, **options: Any
    ) -> Plan:
        """A model with its tokenizer, and a verified CPU bundle's answers to the texts."""
        recipe = Recipe(source=path, target=self.target, **options)
        source = pipeline.load(recipe, self._scratch)
        self._compile(source, recipe, self.bundle)
        cpu = self._on_cpu(source, recipe, verify=True)
        recorded = recording.record(cpu, texts, search or {}, recipe.precision)
        return {"steps": ["verify", "answers"], "recorded": recorded, "has_reference": True}

    def graph(self, g: Graph, cases: list[tuple[dict, list]] | None = None, **options: Any) -> Plan:
        """A graph from the tests, with MXNet's whole outputs for each case's inputs."""
        cases = cases or [(g.inputs, g.expected())]
        manifest = g.convert(self.folder, target=self.target, **options).manifest
        arrays = {}
        for number, (inputs, outputs) in enumerate(cases):
            for n, spec in enumerate(manifest["inputs"]):
                arrays[f"{number}.input{n}"] = inputs[spec["name"]]
            arrays |= {f"{number}.output{n}": x for n, x in enumerate(outputs)}
        np.savez(self.bundle / "cases.npz", **arrays)
        return {"steps": ["verify"], "cases": len(cases), "has_reference": True}
