"""Checks of what the threads of a block compute together. They run as those of checks.py do."""

import itertools
import sys
from unittest import mock

import numpy as np

from tests.backends.gpus import is_emulated, open_gpu
from tests.graphs import Graph, assert_close


def reductions():
    from convertkit.backends.cuda import CudaBackend
    from convertkit.backends.cuda.grid import GpuBuilder

    g, want = Graph(), []
    for dtype in ("float32", "float64", "float16", "int8", "uint8", "int32", "int64"):
        x = g.random.integers(-100, 100, (4, 700)).astype(dtype)
        if dtype.startswith("float"):
            x[1, 0] = x[2, 699] = np.nan
        elif dtype == "int64":
            x <<= 40
        data = g.input(x, "rows,columns")
        g.returning(g.max(data, axis=1))
        want.append(x.max(1))
        if dtype in ("float32", "int64"):
            g.returning(g.min(data, axis=1), g.sum(data, axis=1))
            want += [x.min(1), x.sum(1)]
    # Each kernel gets the next of the block sizes that tuning may choose.
    write, sizes = CudaBackend.write, itertools.cycle([32, 64, 128, 256, 512])
    with mock.patch.object(
        CudaBackend,
        "write",
        lambda self, kernel, _: write(self, kernel, {"threads": next(sizes), "block_per_row": 1}),
    ):
        assert_close(g.model(target="cuda")(**g.inputs), want, 1e-12)

    # Rows in registers, with and without spare threads; a row of odd length; a long one.
    g = Graph()
    for length in (300, 128, 301, 8300):
        x = g.input(g.normal(2, length))
        g.returning(g.LayerNorm(x, g.weight(length), g.weight(length)), g.log_softmax(x))
    shifted = g.slice_axis(g.input(g.normal(2, 66)), axis=1, begin=1, end=65)  # no aligned vectors
    g.returning(g.softmax(shifted)).check(target="cuda")
    if not is_emulated():
        return  # a card may well win the race that the emulator always loses
    with mock.patch.object(GpuBuilder, "barrier"):
        without_barriers, *_ = g.model(target="cuda")(**g.inputs)
    assert not np.allclose(without_barriers, g.expected()[0], atol=0.01)


def _hard_rows(random, length, dtype):
    rising = np.arange(length) - length // 2
    rows = [rising, -rising, rising * 0, rising % 3, random.permutation(rising)]
    if np.dtype(dtype).kind == "f":
        tiny, eps = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).eps
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny, 1, 1 + eps, -1 - eps]
        rows += [random.choice(special, length), np.full(length, np.nan)]
        rows += [random.choice([0.0, -0.0], length), random.standard_normal(length)]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        rows.append(random.choice(np.array([least, least + 1, 0, most - 1, most], dtype), length))
    return np.stack([row.astype(dtype) for row in rows])


def _stable_order(x, descending):
    """NumPy too sorts NaN last."""
    if not descending:
        return np.argsort(x, kind="stable").astype("int32")
    return x.shape[1] - 1 - _stable_order(x[:, ::-1], False)[:, ::-1]


def top_k():
    g, cases = Graph(), []
    for dtype, k, descending, columns in [
        ("float32", 5, True, "n"),
        ("float32", 70, False, "n"),
        ("float32", None, True, "n"),
        ("float64", 33, True, "n"),
        ("float16", 1, False, "n"),
        ("int64", 7, False, "n"),
        ("int8", 40, True, "n"),
        ("float32", 300, True, 8200),
        ("float32", 8, True, 8200),
        ("int64", 32, False, 8200),
    ]:
        x = _hard_rows(g.random, 70 if columns == "n" else columns, dtype)
        data = g.input(x, f"{len(x)},{columns}")
        options = {"is_ascend": not descending, "dtype": "int32"}
        g.returning(g.topk(data, k=k, **options) if k else g.argsort(data, **options))
        cases.append((dtype, k, descending, columns))
    model = g.model(target="cuda")
    for length in (70, 257, 1030):
        inputs = [_hard_rows(g.random, length if n == "n" else n, dtype) for dtype, *_, n in cases]
        want = [
            _stable_order(x, descending)[:, :k]
            for x, (_, k, descending, _) in zip(inputs, cases, strict=True)
        ]
        assert_close(model(*inputs), want)


if __name__ == "__main__":
    open_gpu(sys.argv[2])
    globals()[sys.argv[1]]()
