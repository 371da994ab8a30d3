"""A loaded bundle in a server: forks, threads that come and go, replicas and CPU quotas."""

import math
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import convertkit
from convertkit.runtime.cpu import cgroups
from convertkit.runtime.cpu.routing import Route
from convertkit.runtime.cpu.threads import thread_count
from tests.bundle.test_bundles import random_call
from tests.conftest import python
from tests.graphs import Graph, assert_close
from tests.runtime.serving_scenarios import LARGE
from tests.test_compatibility import unpack


@pytest.fixture(scope="module")
def wide_bundle(tmp_path_factory):
    """Large enough for its kernel to use every thread."""
    g = Graph()
    x = g.input(LARGE, "n,512")
    g.returning(g.tanh(g.dense(g.tanh(g.dense(x, 512, 512)), 512, 512)))
    return g.convert(tmp_path_factory.mktemp("wide")).bundle


@pytest.fixture(scope="module")
def released_gpt2(tmp_path_factory):
    return unpack("gpt2", tmp_path_factory.mktemp("gpt2"))


@pytest.mark.parametrize(
    ("scenario", "setting"),
    [
        ("fork", ""),
        ("fork", "OWN_LOADER"),
        ("fork_during_calls", ""),
        ("short_lived_threads", ""),
        ("idle", "OWN_LOADER"),
        ("drop", ""),
        ("interrupts", ""),
        ("exit_with_daemons_calling", ""),
        ("exit_during_a_call", ""),
        ("exit_during_a_call", "LAST_CALL"),
    ],
)
def test_scenario(wide_bundle, monkeypatch, scenario, setting):
    monkeypatch.delenv("TVM_THREAD_POOL_SPIN_COUNT")  # the child has to set its own
    env = {setting: "1"} if setting else {}
    done = python(
        "-m", "tests.runtime.serving_scenarios", scenario, wide_bundle, env=env, timeout=90
    )
    assert done.returncode == 0, done.stderr[-3000:]


GENERATE_IN_A_CHILD = """
import sys, convertkit
from tests.runtime.serving_scenarios import in_child
model = convertkit.load(sys.argv[1])
def show():
    print(model.generate("w5 w9", num_beams=3), flush=True)
show()
in_child(show)
"""


def test_a_released_bundle_generates_in_a_forked_child(released_gpt2):
    done = python("-c", GENERATE_IN_A_CHILD, released_gpt2, timeout=90)
    text = convertkit.load(released_gpt2).generate("w5 w9", num_beams=3)
    assert (done.returncode, done.stdout) == (0, f"{text}\n" * 2), done.stderr


@pytest.mark.parametrize("replicas", [1, 3])
def test_as_many_calls_run_at_once_as_there_are_replicas(released_gpt2, replicas):
    model = convertkit.load(released_gpt2, replicas=replicas)
    all_inside, inside, most = threading.Barrier(replicas, timeout=30), set(), []

    def generate(token):
        def meet(*_):
            if token not in met:
                met.add(token)
                inside.add(token)
                all_inside.wait()
                most.append(len(inside))
                all_inside.wait()
                inside.remove(token)
            return 0

        met = set()
        with model.library.observed(meet):
            return model.generate([token], max_new_tokens=4)

    tokens = range(3, 3 + 2 * replicas)
    with ThreadPoolExecutor(len(tokens)) as pool:
        results = list(pool.map(generate, tokens))
        unobserved = list(pool.map(lambda x: model.generate([x], max_new_tokens=4), tokens))
    assert max(most) == replicas
    assert results == unobserved == [model.generate([x], max_new_tokens=4) for x in tokens]


def test_replicas_share_one_copy_of_the_weights(wide_bundle, tmp_path):
    bundle = shutil.copytree(wide_bundle, tmp_path / "bundle")
    model = convertkit.load(bundle, replicas=4)
    assert_close(model(LARGE), convertkit.load(wide_bundle)(LARGE))
    mappings = psutil.Process().memory_maps(grouped=False)
    assert [x.path for x in mappings].count(str(bundle / "weights.safetensors")) == 1


def test_python_runs_during_a_call(wide_bundle):
    """If the call held the GIL, nearly all its CPU time would pass between two of the readings."""
    library = convertkit.load(wide_bundle, threads=1).library
    huge, readings = library.tensor(np.tile(LARGE, (40, 1))), [time.process_time()]
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(library.call, "main", huge)
        while not call.done():
            time.sleep(0.001)
            readings.append(time.process_time())
    assert len(call.result()) == 1
    assert np.diff(readings).max() < np.ptp(readings) / 2


def test_10000_calls_from_8_threads_keep_their_results_and_a_flat_memory(bart_bundle):
    calls = [random_call(np.random.default_rng(seed)) for seed in range(250)]
    alone = convertkit.load(bart_bundle, threads=1)
    wanted = [[x.copy() for x in alone(*call)] for call in calls]
    model, used = convertkit.load(bart_bundle, replicas=2), []

    def client(seed, count):
        for n in np.random.default_rng(seed).integers(len(calls), size=count):
            assert all(map(np.array_equal, model(*calls[n]), wanted[n]))

    for count in (125, 1250):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(client, range(count, count + 8), [count] * 8))
        used.append(psutil.Process().memory_info().rss)
    assert used[1] - used[0] < 8 * 2**20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"replicas": x}, "replicas must be") for x in (0, -1, 1.5, "2", None, True, 10**9)],
        *[({"threads": x}, "threads must be") for x in (0, 1.5, "2")],
        *[({"device": x}, "device must be") for x in (-1, "cuda:0", None)],
        ({"device": 1}, "built for the CPU"),
    ],
)
def test_bad_options_are_refused(net_bundle, options, message):
    with pytest.raises(convertkit.BadInput, match=message):
        convertkit.load(net_bundle, **options)


@pytest.mark.parametrize(
    ("direct", "handed_over", "goes_direct"),
    [(20e-6, 70e-6, True), (900e-6, 300e-6, False), (1e-3, 2e-3, False)],
)
def test_short_calls_settle_on_the_faster_way(direct, handed_over, goes_direct):
    route, taken = Route(), []
    for _ in range(1000):
        taken.append(route.goes_direct())
        route.record(taken[-1], direct if taken[-1] else handed_over)
    assert (taken[0], taken.count(goes_direct) > 980) == (False, True)


def test_a_call_that_turns_out_long_gets_all_threads_the_next_time():
    route = Route()
    route.record(direct=False, seconds=70e-6)
    route.record(direct=True, seconds=20e-6)
    assert route.goes_direct()
    route.record(direct=True, seconds=0.1)
    assert not route.goes_direct()


@pytest.mark.parametrize(
    ("quota", "wanted", "replicas", "threads"),
    [
        (math.inf, None, 1, 16),
        (math.inf, None, 3, 5),
        (math.inf, None, 40, 1),
        (4.5, None, 1, 4),
        (4.5, None, 2, 2),
        (0.2, None, 1, 1),
        (64.0, None, 1, 16),
        (2.0, 8, 4, 8),
        (2.0, 99, 1, 16),
    ],
)
def test_thread_counts_on_16_cores(monkeypatch, quota, wanted, replicas, threads):
    monkeypatch.delenv("TVM_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: quota)
    assert thread_count(wanted, replicas) == threads


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 50000}


@pytest.mark.parametrize(
    ("groups", "root", "files", "quota"),
    [
        ("0::/", "/", {"v 2/cpu.max": "150000 100000"}, 1.5),
        ("0::/", "/", {"v 2/cpu.max": "max 100000"}, math.inf),
        ("0::/a/b/c", "/", {"v 2/a/cpu.max": "200 100", "v 2/a/b/cpu.max": "800 100"}, 2),
        ("0::/a/b", "/", {"v 2/a/b/cpu.max": "300 100", "v 2/other/cpu.max": "100 100"}, 3),
        ("0::/../elsewhere", "/", {"v 2/cpu.max": "100 100"}, math.inf),
        ("3:cpuset:/x\n2:cpu,cpuacct:/docker/1\n0::/", "/docker/1", v1("v1", 200000), 4),
        ("2:cpu:/pod/app", "/", v1("v1/pod", 25000) | v1("v1/pod/app", -1), 0.5),
        ("2:cpu:/", "/", v1("v1", -1), math.inf),
        (None, "/", {}, math.inf),
    ],
)
def test_cpu_quotas(tmp_path, groups, root, files, quota):
    mounts = (
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"30 20 0:26 {root} {tmp_path}/v1 rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
        f"31 20 0:27 {root} {tmp_path}/v\\0402 rw - cgroup2 cgroup2 rw"
    )
    for name, text in (files | ({"cgroup": groups, "mountinfo": mounts} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroups.cpu_quota(tmp_path) == quota
