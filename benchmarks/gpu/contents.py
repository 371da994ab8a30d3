"""The bundles of the GPU check. Building one gives its plan, which says what to do with it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import yaml

import convertkit
from convertkit.graph.params import read_params, write_arrays
from convertkit.sources import tracing
from tests import attention_graphs
from tests.backends.test_kernels import layer
from tests.conftest import TINY
from tests.graphs import Graph
from tests.ops import test_control_flow
from tests.ops.operator_table import ROWS

Plan = dict[str, Any]

_CYCLE = 4099  # a prime above the longest row, so that no row repeats itself
_PANEL = 32
_PRECISIONS = ("fp16", "fp32")
_PROMPTS = [[5, 6, 7, 8, 9], [9], [11, 4]]
_SEARCHES = (
    {"min_new_tokens": 36, "max_new_tokens": 36, "num_beams": 1},
    {"max_new_tokens": 8, "num_beams": 3, "no_repeat_ngram_size": 2},
)


def _seeded(matrix: np.ndarray, random: np.random.Generator) -> np.ndarray:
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


def _with_seeded_matrices(path: Path) -> dict[str, np.ndarray]:
    """Rewrites the tracer's random weights, for MXNet and for the compiler alike."""
    random, draft = np.random.default_rng(0), path.with_suffix(".seeded")
    arrays = read_params(path).items()
    large = 4 * _CYCLE
    write_arrays(
        draft, ((k, _seeded(x, random) if x.ndim == 2 and x.size > large else x) for k, x in arrays)
    )
    return read_params(draft.replace(path))


class Builder:
    def __init__(self, folder: Path, target: str, reference: bool) -> None:
        """Without `reference`, the models that are timed are not run in MXNet."""
        folder.mkdir()
        self.reference = reference
        self.folder, self.bundle, self.target = folder, folder / "bundle", target

    def model(self, name: str, config: dict, peer: dict | None = None, **options: Any) -> Plan:
        """A catalog model, with the reference that every conversion stores."""
        file = self.folder / "model.yml"
        file.write_text(yaml.safe_dump({"MODEL": config}))
        convert = partial(convertkit.convert, name, weights="random", model_config=file, **options)
        plan = {"peer": peer, "has_reference": self.reference or not peer}
        with mock.patch.object(tracing, "read_params", _with_seeded_matrices):
            result = convert(target=self.target, output=self.bundle, verify=plan["has_reference"])
            verification = result.manifest["verification"]
            if plan["has_reference"] and verification["status"] not in ("passed", "not_run"):
                raise SystemExit(f"{name}: {verification['reason']}")
            if options.get("head") != "generate":
                more = ["large_batch", "streams", "time_calls", "profile"] if peer else []
                return plan | {"steps": ["verify", "threads", *more]}
            searches = [{"prompts": _PROMPTS, "options": x} for x in _SEARCHES]
            # In fp16, a near tie can go either way.
            if plan["has_reference"] and result.manifest["precision"] == "fp32":
                cpu = convertkit.load(convert(output=self.folder / "cpu", verify=False))
                for search in searches:
                    search["tokens"] = cpu.generate(_PROMPTS, **search["options"])
        steps = ["verify", "generate", *(["time_decoding", "profile"] if peer else [])]
        return plan | {"steps": steps, "searches": searches}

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


def _operators(builder: Builder, family: str) -> Plan:
    g, rows = Graph(), [row for row in ROWS if row.family == family]
    for row in rows:
        row.add_to(g, symbolic=row.symbolic)
    return builder.graph(g, [(g.inputs, [x for row in rows for x in row.expected()])])


def _dense(builder: Builder, precision: str) -> Plan:
    g = layer(130, 150)
    inputs = [g.normal(rows, 130) for rows in (1, 4, 33, 33, 515)]
    return builder.graph(g, [({"x0": x}, g.expected(x0=x)) for x in inputs], precision=precision)


def _convolution(builder: Builder, precision: str) -> Plan:
    g = Graph()
    x, filters = g.input(g.normal(3, 16, 15, 15), "batch,16,15,15"), g.weight(40, 16, 3, 3)
    g.weights["w0"] /= 7
    g.returning(g.Convolution(x, filters, kernel=(3, 3), pad=(1, 1), num_filter=40, no_bias=True))
    return builder.graph(g, precision=precision)


def _tiny(name: str, **options: Any) -> Callable[[Builder], Plan]:
    return lambda builder: builder.model(name, {"vocab_size": 61, **TINY[name]}, **options)


def bundles(one_layer: bool) -> dict[str, Callable[[Builder], Plan]]:
    """By name. BERT and BART have their base size, unless they have `one_layer`."""

    def timed(name: str, precision: str, **options: Any) -> Callable[[Builder], Plan]:
        words, layers = {"bert": (30522, 12), "bart": (50265, 6)}[name]
        stack = {"units": 768, "hidden_size": 3072, "num_heads": 12, "num_layers": layers}
        if one_layer:
            stack, words = {"units": 64, "hidden_size": 64, "num_heads": 1, "num_layers": 1}, 300
            sizes = ["seq"] if name == "bert" else ["src", "tgt"]
            options["dims"] = ["batch=1..4", *(f"{size}=1..40" for size in sizes)]
        config = stack if name == "bert" else {"ENCODER": stack, "DECODER": stack}
        dtype = {"fp16": "float16", "fp32": "float32"}[precision]
        peer = {**stack, "words": words, "decoder": name == "bart", "dtype": dtype}
        config = {"vocab_size": words, **config}
        return lambda builder: builder.model(name, config, peer, precision=precision, **options)

    families = sorted({row.family for row in ROWS})
    return {
        **{f"bert-{x}": timed("bert", x) for x in _PRECISIONS},
        **{f"bart-{x}": timed("bart", x) for x in _PRECISIONS},
        **{f"bart-generate-{x}": timed("bart", x, head="generate") for x in _PRECISIONS},
        "tiny-bert-skip-padding": _tiny("bert", skip_padding=True),
        "tiny-t5-generate": _tiny("t5", head="generate"),
        "tiny-gpt2-generate": _tiny("gpt2", head="generate"),
        **{f"dense-{x}": partial(_dense, precision=x) for x in _PRECISIONS},
        **{f"convolution-{x}": partial(_convolution, precision=x) for x in _PRECISIONS},
        "attention-mask": lambda builder: builder.graph(attention_graphs.arbitrary_mask()),
        "loop": lambda builder: builder.graph(test_control_flow.scan()),
        "condition": lambda builder: builder.graph(test_control_flow.choice(-1)),
        **{f"operators-{x}": partial(_operators, family=x) for x in families},
    }
