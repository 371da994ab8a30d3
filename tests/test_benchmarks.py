"""What the benchmarks count and judge. Nothing here is timed."""

import importlib

import numpy as np
import pytest

from convertkit.backends.devices import backend_for
from convertkit.codegen.relax_module import ModuleWriter
from convertkit.config.targets import find_target
from tests.conftest import ROOT
from tests.graphs import Graph
from tests.programs import imported


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def kernels(g):
    function, backend = imported(g), backend_for(find_target("x86-64-v3"), "fp32")
    backend.optimize([function])
    return [launch.kernel for launch in ModuleWriter([function]).launches]


def test_a_dense_layer_costs_two_operations_for_each_weight_and_row(benchmark_module):
    g = Graph()
    g.returning(g.dense(g.input(g.normal(3, 40), "batch,40"), 40, 32))
    (kernel,) = kernels(g)
    cost = benchmark_module("costs").cost(kernel, (7,))
    assert cost.operations == {"float32": 2 * 7 * 40 * 32 + 7 * 32}
    assert sum(cost.touched) == 4 * (7 * 40 + 40 * 32 + 32 + 7 * 32)


def test_an_embedding_reads_only_its_rows(benchmark_module):
    g = Graph()
    ids = g.input(np.zeros(3, np.int32), "batch")
    g.returning(g.Embedding(ids, g.weight(1000, 8), input_dim=1000, output_dim=8))
    (kernel,) = kernels(g)
    cost = benchmark_module("costs").cost(kernel, (5,))
    assert sum(cost.touched) == 4 * (5 + 2 * 5 * 8)
    assert max(cost.whole) == 4 * 1000 * 8


def test_an_activation_is_live_until_its_last_reader(benchmark_module):
    g = Graph()
    g.returning(
        g.dense(g.dense(g.dense(g.input(g.normal(3, 8), "batch,8"), 8, 96), 96, 32), 32, 48)
    )
    launch, launches, held = benchmark_module("launches").Launch, [], 1
    for kernel, result in zip(kernels(g), (2, 3, 2), strict=True):  # the last reuses an address
        launches.append(launch(kernel, (held, 0, 0, result), (10,), 0))
        held = result
    assert benchmark_module("footprint").largest_live(launches, {0}) == 4 * 10 * (96 + 32)


def test_wrong_outputs_do_not_agree(benchmark_module):
    def agrees(got, want, precision="fp32", ours=True):
        return benchmark_module("agreement").judge(got, want, precision, ours)["agrees"]

    want = np.linspace(-1, 1, 50)
    assert agrees(want + 1e-6, want) and agrees(want + 1e-2, want, "int8")
    assert not agrees(want + 1e-2, want) and not agrees(want[::-1], want, "int8")
    assert not agrees(want * np.nan, want) and not agrees(want * np.nan, want, "int8")
    text = list(range(2, 40))
    assert agrees([text], [[0, *text, 1]]) and agrees([text[1:]], [text], ours=False)
    assert not agrees([text[1:]], [text]) and not agrees([text[::-1]], [text], "int8")


def test_each_row_can_be_picked_by_its_name(benchmark_module):
    workloads = benchmark_module("workloads")
    assert all(workloads.named(row.name) == [row] for row in workloads.WORKLOADS)
