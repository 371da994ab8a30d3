"""A row is an operator, with the inputs and attributes on which it is compared with MXNet."""

from dataclasses import dataclass

import numpy as np

from tests.graphs import Graph

RANDOM = np.random.default_rng(0)
ROWS = []
TESTED_ELSEWHERE = {}  # operators that a row cannot describe, and the test file that has each


def real(*shape, dtype="float32", lo=None, hi=None):
    values = RANDOM.standard_normal(shape) * 2 if lo is None else RANDOM.uniform(lo, hi, shape)
    return np.asarray(values).astype(dtype)


def whole(*shape, dtype="int32", lo=-6, hi=7):
    return np.asarray(RANDOM.integers(lo, hi, shape)).astype(dtype)


def truths(*shape):
    return np.asarray(RANDOM.random(shape) < 0.6)


def distinct(*shape, dtype="float32"):
    return RANDOM.permutation(int(np.prod(shape))).reshape(shape).astype(dtype)


@dataclass
class Row:
    family: str
    op: str
    arrays: tuple
    attrs: dict
    outputs: int
    in_mxnet: str  # the name that MXNet 2.0 has for it
    symbolic: bool
    numpy_shapes: bool = True  # False for the shape rules of MXNet 1.x
    tolerance: float | None = None

    def __str__(self):
        kinds = "-".join(x.dtype.name for x in self.arrays[:2])
        return f"{self.op}-{kinds}-" + ",".join(
            f"{key}={value}" for key, value in self.attrs.items()
        )

    def add_to(self, g, for_mxnet=False, symbolic=False):
        def dims(x):
            return ",".join(f"n{size}" if symbolic and size > 1 else str(size) for size in x.shape)

        values = [g.input(x, dims(x)) for x in self.arrays]
        node, _ = g.node(self.in_mxnet if for_mxnet else self.op, *values, **self.attrs)
        return g.returning(*((node, n) for n in range(self.outputs)))

    def expected(self):
        g = self.add_to(Graph(self.numpy_shapes), for_mxnet=True)
        # MXNet cannot run a graph with no input.
        return g.returning(g.relu(g.input(real(1)))).expected()[:-1]


def family(name, symbolic=True, numpy_shapes=True):
    def add(ops, *arrays, outputs=1, like=None, fixed=False, tolerance=None, **attrs):
        for op in ops.split():
            options = like or op, symbolic and not fixed, numpy_shapes, tolerance
            ROWS.append(Row(name, op, arrays, attrs, outputs, *options))

    return add


def elsewhere(ops, test):
    TESTED_ELSEWHERE.update(dict.fromkeys(ops.split(), test))


def each(template, names):
    return " ".join(template.format(name) for name in names.split())
