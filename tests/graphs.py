"""Small symbol graphs for tests, run both in MXNet and as a bundle."""

import json
import tempfile
from pathlib import Path

import numpy as np

import convertkit
from convertkit.graph.params import write_arrays

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}


def run_mxnet(document, inputs, weights=None):
    vars(np).setdefault("bool", bool)
    from convertkit.tracer import oracle

    return oracle.run(json.dumps(document), [inputs], weights or {})[0]


def assert_close(got, want, tolerance=None):
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
    for ours, theirs in zip(got, want, strict=True):
        if limit := TOLERANCES.get(theirs.dtype.name):
            np.testing.assert_allclose(ours, theirs, tolerance or limit, tolerance or limit)
        else:
            np.testing.assert_array_equal(ours, theirs)


class Graph:
    """`g.relu(x, attribute=value)` adds a node. A value is the pair (node, output)."""

    def __init__(self, numpy_shapes=True):
        self.nodes, self.heads, self.numpy_shapes = [], [], numpy_shapes
        self.inputs, self.weights, self.specs = {}, {}, []
        self.random = np.random.default_rng(0)

    def node(self, op, *inputs, name=None, subgraphs=(), **attrs):
        node = {
            "op": op,
            "name": name or f"{op}{len(self.nodes)}",
            "inputs": [[*x, 0] for x in inputs],
        }
        node["attrs"] = {key: str(value) for key, value in attrs.items()}
        self.nodes.append(
            node | ({"subgraphs": [x.document() for x in subgraphs]} if subgraphs else {})
        )
        return len(self.nodes) - 1, 0

    def __getattr__(self, op):
        return lambda *inputs, **attrs: self.node(op, *inputs, **attrs)

    def variable(self, name):
        return self.node("null", name=name)

    def input(self, array, dims=None, name=None):
        name, array = name or f"x{len(self.inputs)}", np.asarray(array)
        self.inputs[name] = array
        self.specs.append(
            f"{name}={','.join(map(str, array.shape)) if dims is None else dims}:{array.dtype}"
        )
        return self.variable(name)

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def weight(self, *shape):
        name = f"w{len(self.weights)}"
        self.weights[name] = self.normal(*shape) / np.float32(shape[-1] ** 0.5)
        return self.variable(name)

    def dense(self, x, inputs, outputs):
        weights = self.weight(outputs, inputs), self.weight(outputs)
        return self.FullyConnected(x, *weights, num_hidden=outputs, flatten=False)

    def returning(self, *values):
        self.heads += [[*x, 0] for x in values]
        return self

    def document(self):
        variables = [n for n, node in enumerate(self.nodes) if node["op"] == "null"]
        attrs = {"mxnet_version": ["int", 20000], "is_np_shape": ["int", int(self.numpy_shapes)]}
        return {"nodes": self.nodes, "arg_nodes": variables, "heads": self.heads, "attrs": attrs}

    def save(self, folder, prefix="net"):
        if self.weights:
            write_arrays(folder / f"{prefix}-0000.params", self.weights.items())
        path = folder / f"{prefix}-symbol.json"
        path.write_text(json.dumps(self.document()))
        return path

    def convert(self, folder, **options):
        options = {"inputs": self.specs, "verify": False, "output": folder / "bundle", **options}
        return convertkit.convert(self.save(folder), **options)

    def model(self, **options):
        with tempfile.TemporaryDirectory() as folder:
            return convertkit.load(self.convert(Path(folder), **options))

    def expected(self, **inputs):
        return run_mxnet(self.document(), self.inputs | inputs, self.weights)

    def check(self, tolerance=None, **options):
        model = self.model(**options)
        assert_close(model(**self.inputs), self.expected(), tolerance)
        return model


def launches(manifest):
    """How many kernels of each kind one call runs."""
    kinds = [
        kernel["kind"] for kernel in manifest["kernels"].values() for _ in range(kernel["uses"])
    ]
    return {kind: kinds.count(kind) for kind in kinds}


def small_net():
    """Ids, an embedding and a dense layer."""
    g = Graph()
    ids = g.input(np.array([[1, 5, 2], [0, 9, 3]], np.int32), "batch,seq", "ids")
    x = g.Embedding(ids, g.weight(10, 8), input_dim=10, output_dim=8)
    return g.returning(g.tanh(g.dense(x, 8, 4)))
