"""A random graph under construction, and the inputs to call it with.

Results are comparable only if rounding cannot change them much. So each value knows whether it is
exact, as a comparison or an index needs, and whether it is tame, as a sum needs.
"""

import random
from dataclasses import dataclass, replace

import numpy as np

from tests.graphs import Graph

FLOAT_EDGES = [np.nan, np.inf, -np.inf, 0, 0.5, -0.5, 1.5, 2.5, 1, -1, 88, -104, 1e-20, 2**24, 3e38]
INTEGER_EDGES = [0, 1, -1, 127, 255, 2**24 + 1, -(2**24) - 3, 2**31 - 1, -(2**31) + 1, 2**40 + 3]
DTYPES = ["float32"] * 6 + ["int32"] * 3 + ["int64", "float64", "float16", "int8", "uint8", "bool"]


class NoFit(Exception):
    """The graph has no operand for this step yet."""


@dataclass(frozen=True)
class Value:
    entry: tuple
    shape: tuple  # numbers, and names. Equal names are equal sizes.
    dtype: str = "float32"
    exact: bool = True  # MXNet and a bundle agree on every bit
    tame: bool = True  # finite, and of moderate size

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def is_float(self):
        return self.dtype.startswith("float")

    @property
    def is_stable(self):
        """Whether further arithmetic keeps the two results close."""
        return self.exact or (self.tame and self.dtype != "float16")


class Case:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.graph = Graph()
        self.graph.random = np.random.default_rng(seed)
        self.values, self.outputs, self.options = [], [], {}
        self.makers = {}  # for each input, a function of a generator and the named sizes
        self.lengths = set()  # the inputs that --skip-padding may take for valid lengths
        self.unpadded = set()  # the entries of outputs in which it may skip nothing

    def choose(self, *options):
        return self.random.choice(options)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def pick(self, fits=lambda x: True, ndim=1):
        """A value to build on. Recent ones are likelier, which makes chains."""
        fitting = [x for x in self.values if x.is_stable and x.ndim >= ndim and fits(x)]
        if not fitting:
            raise NoFit
        return fitting[-1] if self.chance() else self.random.choice(fitting)

    def keep(self, value):
        self.values.append(value)
        return value

    def node(self, op, *operands, attrs=None, **changes):
        """The result is like the first operand, but for `changes`."""
        entry = self.graph.node(op, *(x.entry for x in operands), **(attrs or {}))
        inherited = {key: all(getattr(x, key) for x in operands) for key in ("exact", "tame")}
        return self.keep(replace(operands[0], entry=entry, **inherited | changes))

    def input(self, shape, dtype="float32", tame=True, draw=None):
        name = f"x{len(self.makers)}"

        def make(rng, sizes):
            sized = [sizes.get(size, size) for size in shape]
            values = draw(rng, sized, sizes) if draw else _random_array(rng, sized, dtype, tame)
            with np.errstate(all="ignore"):
                return np.asarray(values).astype(dtype)

        self.makers[name] = make
        self.graph.specs.append(f"{name}={','.join(map(str, shape))}:{dtype}")
        return self.keep(Value(self.graph.variable(name), tuple(shape), dtype, tame=tame))

    def weight(self, *shape):
        """Often one that the graph already has."""
        known = [x for x in self.values if x.shape == shape and self.is_weight(x)]
        if known and self.chance(0.6):
            return self.random.choice(known)
        return self.keep(Value(self.graph.weight(*shape), shape))

    def is_weight(self, x):
        return self.graph.nodes[x.entry[0]]["name"] in self.graph.weights

    def calls(self):
        """Inputs at several sizes: small ones, a long one, and some that are 1 or 0."""
        rng, names = np.random.default_rng(self.seed), ["b", "n", "m"]
        for special in (None, None, rng.choice([33, 70, 270]), 1, 0):
            sizes = {name: int(rng.integers(2, 5 if name == "b" else 20)) for name in names}
            if special is not None:
                sizes[rng.choice(names if special < 2 else names[1:])] = int(special)
            yield sizes, {name: make(rng, sizes) for name, make in self.makers.items()}


def _random_array(rng, shape, dtype, tame):
    if dtype == "bool":
        return rng.random(shape) < 0.6
    if dtype.startswith("float"):
        usual = rng.standard_normal(shape)
        usual = np.where(rng.random(shape) < 0.2, np.round(usual * 2) / 2, usual)  # ties
        edges = FLOAT_EDGES
    else:
        usual, edges = rng.integers(0 if dtype == "uint8" else -4, 7, shape), INTEGER_EDGES
    return usual if tame else np.where(rng.random(shape) < 0.4, rng.choice(edges, shape), usual)
