"""Asks MXNet what a source computes, and where a conversion first departs from that."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from convertkit import passes
from convertkit.backends.base import backend_for
from convertkit.backends.compilation import compile_library
from convertkit.backends.relax_module import ModuleWriter
from convertkit.bundle import writing
from convertkit.bundle.comparison import compare
from convertkit.bundle.samples import candidate_sizes, sample_inputs
from convertkit.bundle.verification import Case
from convertkit.errors import ConvertkitError
from convertkit.graph.params import Arrays, read_params, write_arrays
from convertkit.graph.symbol import parse_graph
from convertkit.ir import dims
from convertkit.ir.rewrite import substitute
from convertkit.lowering.program import Program, lower
from convertkit.lowering.signature import Signature
from convertkit.ops.importer import live_nodes
from convertkit.runtime.library import Library
from convertkit.runtime.manifest import LIBRARY, Manifest
from convertkit.sources.source import Source, Traced
from convertkit.targets import find_target
from convertkit.tracer.client import JobFailed, MissingModule, run_job


class NoReference(Exception):
    """MXNet cannot say what the graph computes."""


def _run(
    source: Source, document: dict[str, object], inputs: list[Arrays], work: Path
) -> list[list[np.ndarray]]:
    if source.weights_file is None:
        source.weights_file = work / "weights.npz"
        write_arrays(source.weights_file, source.weights.items())
    symbol = work / "reference.json"
    symbol.write_text(json.dumps(document))
    files = {
        kind: [work / f"{kind}{n}.npz" for n in range(len(inputs))]
        for kind in ("inputs", "outputs")
    }
    for path, arrays in zip(files["inputs"], inputs, strict=True):
        write_arrays(path, arrays.items())
    # oneDNN's `where` leaks NaN from the side not taken, and it fails on some convolutions. But
    # without it RNN fails, and quantisation rounds differently.
    needed = any(re.search("(?i)rnn|quantize", node.op) for node in source.main.graph.all_nodes())
    environment = dict.fromkeys(("MXNET_ONEDNN_ENABLED", "MXNET_MKLDNN_ENABLED"), str(int(needed)))
    run_job(
        "reference",
        {"symbol": symbol, "weights": source.weights_file, **files},
        work,
        source.python,
        environment,
    )
    return [list(read_params(path).values()) for path in files["outputs"]]


def _sample_inputs(source: Source, manifest: Manifest, program: Program) -> Iterator[Arrays]:
    checks = [check.slack for check in program.main.checks]
    hints = sorted(
        {abs(x) for slack in checks for x in dims.terms(slack).values() if abs(x) <= 4096}
    )
    symbols = {name: dims.single_atom(size) for name, size in program.sizes.items()}

    def allowed(sizes: dict[str, int]) -> bool:
        slacks = (
            substitute(slack, {symbols[name]: n for name, n in sizes.items()}) for slack in checks
        )
        return not any(isinstance(slack, int) and slack < 0 for slack in slacks)

    used = None
    for case in range(2):
        fitting = (
            sizes
            for sizes in candidate_sizes(manifest, case, hints)
            if allowed(sizes) and sizes != used
        )
        used = next(fitting, used)
        if used is None:
            raise NoReference("no sample sizes meet the model's conditions; fix some with --dim")
        inputs = sample_inputs(manifest, used, seed=case)
        for name, example in source.examples.items():
            # The user's values, repeated to fit. Lengths have to suit the new sizes instead.
            role = source.main.roles.get(name)
            if len(np.unique(example)) > 1 and not (role and role.kind == "length"):
                inputs[name] = np.resize(example, inputs[name].shape).astype(inputs[name].dtype)
        yield inputs


def reference_cases(source: Source, manifest: Manifest, program: Program, work: Path) -> list[Case]:
    inputs = list(_sample_inputs(source, manifest, program))
    try:
        outputs = _run(source, json.loads(source.main.path.read_bytes()), inputs, work)
    except (JobFailed, MissingModule) as error:
        if "architecture" in source.about:
            raise
        raise NoReference(f"MXNet cannot run this graph: {error}") from None
    return list(map(Case, inputs, outputs))


def first_departure(
    source: Source, signature: Signature, precision: str, inputs: Arrays, work: Path
) -> str:
    """Converts the graph again for this CPU in fp32, with every node as an output."""
    nodes = {n: node for n, node in live_nodes(source.main.graph).items() if not node.is_variable}
    document = json.loads(source.main.path.read_bytes()) | {
        "heads": [[number, 0, 0] for number in nodes]
    }
    probe = Source(
        source.name, {"main": Traced(source.main.path, parse_graph(document))}, source.weights
    )
    folder = work / "probe"
    folder.mkdir()
    try:
        (expected,) = _run(source, document, [inputs], work)
        backend, functions = (
            backend_for(find_target("cpu"), "fp32"),
            lower(probe, signature).functions,
        )
        passes.optimize(functions, backend.weights, backend.largest_head, skip_padding=False)
        module = ModuleWriter(functions)
        compile_library(module, backend, {}, folder / LIBRARY)
        manifest = {
            "tvm": "",
            "weights": writing.write_weights(folder, module.weights),
            "checksums": {LIBRARY: ""},
        }
        actual = Library(folder, manifest, None).run(list(inputs.values()))
    except ConvertkitError as error:
        return f"The first node that departs could not be found: {error}"
    for node, ours, theirs in zip(nodes.values(), actual, expected, strict=True):
        if not (result := compare(ours, theirs, "fp32"))["ok"]:
            detail = result.get("problem") or f"largest error {result['max_error']:.3g}"
            return f"The first to depart from MXNet is {node}: {detail}."
    cause = "fusing them" if precision == "fp32" else f"{precision}; try a higher precision"
    return f"Taken one by one in fp32 every node matches, so the difference comes from {cause}."
