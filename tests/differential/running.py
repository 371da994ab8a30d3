"""Builds the graph of a seed, and runs it in MXNet and as a bundle.

Each side has a process of its own, since either could crash or hang.
"""

import contextlib
import multiprocessing
import os
import re
import traceback
from collections import Counter

import numpy as np

import convertkit
from tests.differential.attention import add_attention
from tests.differential.case import DTYPES, Case, NoFit
from tests.differential.steps import STEPS
from tests.graphs import run_mxnet

TOLERANCES = {"float16": 1e-2, "float32": 5e-4, "float64": 5e-4}
PATIENCE = 120  # seconds
# MXNet answers some calls that have no answer, such as the maximum of nothing. A bundle may refuse.
EMPTY_AXIS = re.compile("of no elements|empty axis|must lie within|negative size|k=1|must fit into")


def build(seed):
    c = Case(seed)
    if c.chance(0.35):
        add_attention(c)
        count = c.choose(0, 0, 0, 3)
    else:
        sizes = ("b", "n", "m", "n", 1, 3, 8, 17)
        for dtype in ("float32", c.choose(*DTYPES)):
            shape = [c.choose(*sizes) for _ in range(c.choose(0, 1, 1, 2))]
            c.input([*shape, c.choose("n", 4, 8, 8)], dtype, tame=c.chance(0.8))
        count = c.choose(6, 12, 25)
    first = len(c.values)
    while len(c.values) < first + count:
        with contextlib.suppress(NoFit):
            c.choose(*STEPS)(c)
    read = {tuple(entry[:2]) for node in c.graph.nodes for entry in node["inputs"]}
    c.outputs += [x for x in c.values[first:] if x.entry not in read or c.chance(0.1)]
    c.graph.returning(*(x.entry for x in c.outputs))
    return c


def _in_mxnet(seed, call):
    c = build(seed)
    _, inputs = list(c.calls())[call]
    # MXNet cannot run a graph with no input, or one that reads none.
    c.graph.returning(c.graph._copy(c.values[0].entry))
    return run_mxnet(c.graph.document(), inputs, c.graph.weights)[:-1]


def _in_bundle(seed):
    c = build(seed)
    model, results = c.graph.model(**c.options), []
    for _, inputs in c.calls():
        try:
            results.append(model(**inputs))
        except convertkit.BadInput as refusal:
            results.append(str(refusal))
    return model.manifest["outputs"], results


def _serve(connection):
    # As in verification: oneDNN's `where` leaks NaN, and it fails on some shapes and dtypes.
    os.environ.update(MXNET_ONEDNN_ENABLED="0", MXNET_STORAGE_FALLBACK_LOG_VERBOSE="0")
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            try:
                connection.send((True, function(*arguments)))
            except Exception:
                connection.send((False, traceback.format_exc(-6)))


class Failed(Exception):
    pass


class Worker:
    def __init__(self):
        self.process = None

    def __call__(self, function, *arguments):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs,))
            self.process.start()
            theirs.close()
        self.connection.send((function, arguments))
        try:
            if not self.connection.poll(PATIENCE):
                raise TimeoutError
            succeeded, result = self.connection.recv()
        except (EOFError, OSError) as error:
            self.close()
            raise Failed(f"the process crashed or hung: {error!r}") from None
        if not succeeded:
            raise Failed(result)
        return result

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def _as_promised(c, value, array, inputs, padding):
    """MXNet's result, with the zeros that --skip-padding puts past each positive length."""
    if not padding:
        return array
    assert padding["lengths"] in c.lengths, "an input that is no length was taken for one"
    assert value.entry not in c.unpadded, "positions that are not padding were skipped"
    lengths = inputs[padding["lengths"]].reshape(-1, 1)
    rows = np.moveaxis(array, padding["batch_axis"], 0)
    rows[(np.arange(rows.shape[1]) >= lengths) & (lengths > 0)] = 0
    return array


def _where_meets_an_empty_axis(c, sizes, outputs):
    """MXNet's `np.where` broadcasts the sizes 1 and 0 to 1, and reads past its operands."""
    empty = 0 in sizes.values() or any(x.size == 0 for x in outputs)
    return empty and any(node["op"].startswith("_npi_where") for node in c.graph.nodes)


def _compare(got, want, value):
    layouts = [f"{x.dtype}{x.shape}" for x in (got, want)]
    assert layouts[0] == layouts[1], " instead of ".join(layouts)
    if value.exact:
        np.testing.assert_array_equal(got, want)
    else:
        scale = np.abs(want[np.isfinite(want)]).max(initial=1) if value.tame else 1
        tolerance = TOLERANCES[want.dtype.name]
        np.testing.assert_allclose(got, want, tolerance, tolerance * scale)


class Runner:
    def __init__(self):
        self.mxnet, self.bundle, self.counts = Worker(), Worker(), Counter()

    def close(self):
        self.mxnet.close()
        self.bundle.close()

    def check(self, seed):
        """Raises `Failed` at the first difference."""
        c = build(seed)
        self.counts["graphs"] += 1
        try:
            specs, results = self.bundle(_in_bundle, seed)
        except Failed as failure:
            if not EMPTY_AXIS.search(str(failure).partition("Unsupported:")[2]):
                raise
            self.counts["graphs refused for an empty axis"] += 1
            return
        for call, ((sizes, inputs), got) in enumerate(zip(c.calls(), results, strict=True)):
            try:
                expected = self.mxnet(_in_mxnet, seed, call)
            except Failed:
                self.counts["calls that MXNet cannot run"] += 1
                continue
            if isinstance(got, str):
                if not EMPTY_AXIS.search(got):
                    raise Failed(f"at {sizes}: {got}")
                self.counts["calls refused for an empty axis"] += 1
                continue
            if _where_meets_an_empty_axis(c, sizes, got):
                self.counts["calls that MXNet gets wrong"] += 1
                continue
            self.counts["calls compared"] += 1
            for number, (spec, value) in enumerate(zip(specs, c.outputs, strict=True)):
                try:
                    want = _as_promised(c, value, expected[number], inputs, spec.get("padding"))
                    _compare(got[number], want, value)
                except AssertionError as error:
                    name = c.graph.nodes[value.entry[0]]["name"]
                    raise Failed(f"at {sizes}, output {number} ({name}): {error}") from None
        self.counts["graphs that skip padding"] += any("padding" in spec for spec in specs)
