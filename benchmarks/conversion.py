"""Time and peak memory of converting a network that is unrolled over more and more steps.

Each conversion is `convertkit convert` in a process of its own, so the time includes starting it.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness.tables import markdown
from convertkit.graph.params import write_arrays

UNITS = 64
Entry = list[int]  # a node and one of its outputs


class Symbol:
    """A graph as MXNet 1.x saved it."""

    def __init__(self) -> None:
        self.nodes: list[dict[str, object]] = []
        self.weights: dict[str, np.ndarray] = {}
        self._variables: dict[str, Entry] = {}
        self._random = np.random.default_rng(0)

    def add(self, op: str, *inputs: Entry, name: str = "", **attrs: object) -> Entry:
        name, texts = name or f"{op}{len(self.nodes)}", {k: str(x) for k, x in attrs.items()}
        self.nodes.append({"op": op, "name": name, "attrs": texts, "inputs": inputs})
        return [len(self.nodes) - 1, 0, 0]

    def split(self, x: Entry, count: int, **attrs: object) -> list[Entry]:
        node, *_ = self.add("SliceChannel", x, num_outputs=count, **attrs)
        return [[node, n, 0] for n in range(count)]

    def weight(self, name: str, *shape: int) -> Entry:
        if name not in self._variables:
            self.weights[name] = self._random.normal(0, UNITS**-0.5, shape).astype(np.float32)
            self._variables[name] = self.add("null", name=name)
        return self._variables[name]

    def dense(self, name: str, x: Entry, inputs: int, outputs: int) -> Entry:
        weights = self.weight(f"{name}_w", outputs, inputs), self.weight(f"{name}_b", outputs)
        return self.add("FullyConnected", x, *weights, num_hidden=outputs)

    def zeros(self) -> Entry:
        return self.add("_zeros", shape=(0, UNITS))  # 0 leaves the batch to be inferred

    def cell(self, name: str, x: Entry, inputs: int, state: list[Entry]) -> list[Entry]:
        hidden, memory = state
        gates = self.add(
            "elemwise_add",
            self.dense(f"{name}_i2h", x, inputs, 4 * UNITS),
            self.dense(f"{name}_h2h", hidden, UNITS, 4 * UNITS),
        )
        kinds = "sigmoid", "sigmoid", "tanh", "sigmoid"
        enter, forget, new, leave = (
            self.add("Activation", part, act_type=kind)
            for part, kind in zip(self.split(gates, 4), kinds, strict=True)
        )
        kept, added = self.add("elemwise_mul", forget, memory), self.add("elemwise_mul", enter, new)
        memory = self.add("elemwise_add", kept, added)
        return [self.add("elemwise_mul", leave, self.add("tanh", memory)), memory]

    def stack(self, steps: list[Entry]) -> Entry:
        rows = [self.add("expand_dims", x, axis=1) for x in steps]
        return self.add("Concat", *rows, dim=1, num_args=len(rows))


def lstm(g: Symbol, data: Entry, steps: int) -> Entry:
    """Two layers, as `mx.rnn` unrolled them."""
    rows = g.split(data, steps, axis=1, squeeze_axis=1)
    for layer in ("l0", "l1"):
        state = [g.zeros(), g.zeros()]
        rows = [(state := g.cell(layer, x, UNITS, state))[0] for x in rows]
    return g.stack(rows)


def translation(g: Symbol, data: Entry, steps: int) -> Entry:
    """That encoder, and a decoder that attends to it at every step and feeds the result back."""
    encoded, outputs = lstm(g, data, steps), []
    state, output = [g.zeros(), g.zeros()], g.zeros()
    for x in g.split(data, steps, axis=1, squeeze_axis=1):
        state = g.cell("decoder", g.add("Concat", x, output, num_args=2), 2 * UNITS, state)
        scores = g.add("batch_dot", encoded, g.add("expand_dims", state[0], axis=2))
        context = g.add("batch_dot", encoded, g.add("softmax", scores, axis=1), transpose_a=True)
        both = g.add("Concat", state[0], g.add("Flatten", context), num_args=2)
        outputs.append(output := g.add("tanh", g.dense("output", both, 2 * UNITS, UNITS)))
    return g.stack(outputs)


NETWORKS = {"lstm": lstm, "translation": translation}


def save(network: str, steps: int, folder: Path) -> Path:
    g = Symbol()
    head = NETWORKS[network](g, g.add("null", name="data"), steps)
    variables = [n for n, node in enumerate(g.nodes) if node["op"] == "null"]
    document = {"nodes": g.nodes, "arg_nodes": variables, "heads": [head]}
    path = folder / "net-symbol.json"
    path.write_text(json.dumps(document | {"attrs": {"mxnet_version": ["int", 10901]}}))
    write_arrays(folder / "net-0000.params", g.weights.items())
    return path


def measure(network: str, steps: int, verify: bool) -> tuple[float, float]:
    """Seconds, and the megabytes of the largest process."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            *(sys.executable, "-m", "convertkit", "convert", save(network, steps, Path(folder))),
            *("--input", f"data=batch,{steps},{UNITS}", "-o", f"{folder}/bundle", "--json"),
            "--strict" if verify else "--no-verify",
        ]
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        started = time.perf_counter()
        child = os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet)
        _, status, usage = os.wait4(child, 0)
        if status:
            raise SystemExit(f"the conversion of {network} at {steps} steps failed")
        return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--steps", nargs="+", type=int, default=[40, 400])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-verify", dest="verify", action="store_false")
    options = parser.parse_args()
    rows = []
    for network in options.networks:
        first = None
        for steps in options.steps:
            runs = [measure(network, steps, options.verify) for _ in range(options.rounds)]
            seconds, megabytes = map(statistics.median, zip(*runs, strict=True))
            first = first or seconds
            figures = f"{seconds:.1f}", f"{seconds / first:.1f}", f"{megabytes:.0f}"
            rows.append([network, str(steps), *figures])
    print(markdown(["Network", "Steps", "Seconds", "Times the first", "Peak MB"], rows))
