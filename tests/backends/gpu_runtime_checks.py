"""`python -m tests.backends.gpu_runtime_checks NAME FOLDER` counts what calls ask of the driver."""

import ctypes
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tvm_ffi

import convertkit
from convertkit.runtime.cuda.graphs import MOST_GRAPHS
from tests.backends.emulator.emulation import install
from tests.graphs import Graph, assert_close

COUNTERS = "kernels replays captures pageable_copies waits device_waits".split()
TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3
STACK = {"units": 8, "hidden_size": 8, "num_heads": 1, "num_layers": 1}
ONE_LAYER = {"bart": {"ENCODER": STACK, "DECODER": STACK}, "gpt2": STACK}
WORDS = "the old bridge was built in stone by a baker who".split()
GLOBAL, RELAXED = 0, 2
UNSUPPORTED, INVALIDATED, IMPLICIT = 900, 901, 906


def counter(driver, name):
    return ctypes.c_int.in_dll(driver, f"emulator_{name}").value


@contextmanager
def counting(driver):
    """Gives a dict, which is then filled with the counters that the block raised."""

    def read():
        _, up, down, within = (ctypes.c_int * 4).in_dll(driver, "emulator_copies")
        allocations = sum((ctypes.c_int * 2).in_dll(driver, "emulator_allocations"))
        others = {"up": up, "down": down, "within": within, "allocations": allocations}
        return {name: counter(driver, name) for name in COUNTERS} | others

    before, raised = read(), {}
    yield raised
    raised |= {name: n - before[name] for name, n in read().items() if n != before[name]}


def made(function, *arguments):
    handle = c_void_p()
    assert function(byref(handle), *arguments) == 0
    return handle


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((2, count, 4), np.float32)


def expected(x, y):
    return [x + y, np.tanh(x * y)]


class Producer:
    """Another framework's tensor, which a stream of its own has yet to write."""

    def __init__(self, driver, library, array, orders=True):
        self.driver, self.orders = driver, orders
        self.stream = made(driver.cudaStreamCreateWithFlags, 1)
        self.source, self.tensor = library.tensor(array), library.tensor(np.zeros_like(array))
        addresses = (c_void_p(x.data_ptr()) for x in (self.tensor, self.source))
        driver.cudaMemcpyAsync(*addresses, c_size_t(array.nbytes), ON_DEVICE, self.stream)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, stream=-1):
        if self.orders and stream != -1:
            event = made(self.driver.cudaEventCreateWithFlags, 2)
            self.driver.cudaEventRecord(event, self.stream)
            self.driver.cudaStreamWaitEvent(c_void_p(stream), event, 0)
        return self.tensor.__dlpack__()


def a_call_waits_once(driver, bundle):
    model = convertkit.load(bundle)
    with counting(driver) as first:
        assert_close(model(*rows(3)), expected(*rows(3)))
    assert (first["up"], first["waits"], "pageable_copies" in first) == (1, 1, False)
    earlier = model(*rows(3, 1))
    with counting(driver) as counts:
        assert_close(model(*rows(3, 2)[:, ::-1]), expected(*rows(3, 2)[:, ::-1]))
    assert counts == {"up": 1, "replays": 1, "down": 2, "waits": 1}
    assert_close(earlier, expected(*rows(3, 1)))


def arrays_too_large_to_pin(driver, bundle):
    from convertkit.runtime.cuda import frames

    model, most = convertkit.load(bundle), frames.MOST_PINNED
    frames.MOST_PINNED = 256
    for seed in range(3):
        with counting(driver) as counts:
            assert_close(model(*rows(40, seed)[:, ::2]), expected(*rows(40, seed)[:, ::2]))
        assert counts["pageable_copies"] == 4
    frames.MOST_PINNED = most


def dlpack_inputs_are_ordered_by_stream(driver, bundle):
    model = convertkit.load(bundle)
    library, kept = model.library, []
    for seed in range(4):
        x, y = rows(3, seed)
        theirs = Producer(driver, library, x)
        with counting(driver) as counts:
            kept.append(model.dlpack(theirs, y))
        assert (counts["waits"], "device_waits" in counts) == (1, False)
    for seed, results in enumerate(kept):
        assert_close(list(map(library.array, results)), expected(*rows(3, seed)))
    del kept, results
    with counting(driver) as counts:
        model.dlpack(theirs, theirs)
    assert counts == {"within": 4, "replays": 1, "waits": 1}
    # The emulator does show a missing wait.
    assert_close(model(Producer(driver, library, x, orders=False), y), expected(x * 0, y))
    for count in (3, 5):  # with a graph, and without
        x, y = rows(count, 9)
        theirs = Producer(driver, library, x)
        with tvm_ffi.use_raw_stream(library.gpu.device, theirs.stream.value):
            assert_close(model(theirs.tensor, y), expected(x, y))
            assert tvm_ffi.get_raw_stream(library.gpu.device) == theirs.stream.value


def graphs_are_evicted(driver, bundle):
    def replayed(count, calls=1):
        for seed in range(calls):
            with counting(driver) as counts:
                assert_close(model(*rows(count, seed)), expected(*rows(count, seed)))
        return "replays" in counts

    model = convertkit.load(bundle)
    assert all(replayed(count, 2) for count in range(1, MOST_GRAPHS + 1))
    assert replayed(1)
    assert (replayed(MOST_GRAPHS + 1, 7), replayed(MOST_GRAPHS + 1)) == (False, True)
    assert (replayed(1), replayed(2), replayed(3)) == (True, False, True)
    assert counter(driver, "live_graphs") == MOST_GRAPHS
    model.library.graphs.most_bytes = 40_000
    assert replayed(MOST_GRAPHS + 2, 8)
    assert 1 < counter(driver, "live_graphs") < 5


def graphs_give_way_when_memory_runs_out(driver, bundle):
    model = convertkit.load(bundle)
    for _ in range(2):
        model(*rows(4000))
    model.library.gpu.release_idle()
    tvm_ffi.get_global_func("vm.builtin.memory_manager.clear")()
    limit = c_size_t.in_dll(driver, "emulator_memory")
    whole, limit.value = limit.value, c_size_t.in_dll(driver, "emulator_memory_used").value
    assert_close(model(*rows(2000)), expected(*rows(2000)))
    assert counter(driver, "live_graphs") == 0
    limit.value = whole


def a_broken_capture_falls_back(driver, bundle):
    model = convertkit.load(bundle)
    library, call = model.library, model.library.call
    model(*rows(3))
    library.call = lambda *arguments: (driver.cudaDeviceSynchronize(), call(*arguments))[1]
    assert_close(model(*rows(3, 1)), expected(*rows(3, 1)))
    del library.call
    for seed in range(12):
        assert_close(model(*rows(3, seed)), expected(*rows(3, seed)))
    assert [library.graphs.counts[x] for x in ("failed_captures", "captures")] == [1, 1]


def gpus_share_no_lock(driver, bundle):
    first, second = (convertkit.load(bundle, device=n) for n in (0, 1))
    with ThreadPoolExecutor(2) as threads:
        with first.library.gpu.lock:
            for seed in range(3):
                result = threads.submit(second, *rows(3, seed)).result(60)
                assert_close(result, expected(*rows(3, seed)))
        results = threads.map(lambda n: (first, second)[n // 3 % 2](*rows(2, n)), range(24))
        for seed, result in enumerate(results):
            assert_close(result, expected(*rows(2, seed)))


def the_driver_enforces_the_rules_of_capture(driver, bundle):
    memory, host, graph = made(driver.cudaMalloc, c_size_t(8)), c_void_p(), c_void_p()

    def during(action, non_blocking=1, mode=RELAXED):
        stream = made(driver.cudaStreamCreateWithFlags, non_blocking)
        assert driver.cudaStreamBeginCapture(stream, mode) == 0
        return action(stream), driver.cudaStreamEndCapture(stream, byref(graph))

    def allocate(_):
        return driver.cudaMalloc(byref(c_void_p()), c_size_t(8))

    def copy(stream):
        return driver.cudaMemcpyAsync(memory, byref(host), c_size_t(8), TO_DEVICE, stream)

    assert driver.cudaStreamBeginCapture(None, RELAXED) == UNSUPPORTED
    assert (during(allocate), during(allocate, mode=GLOBAL)) == ((0, 0), (UNSUPPORTED, INVALIDATED))
    assert during(driver.cudaStreamSynchronize) == during(copy) == (UNSUPPORTED, INVALIDATED)
    assert during(lambda _: copy(None)) == (0, 0)
    assert during(lambda _: copy(None), non_blocking=0) == (IMPLICIT, INVALIDATED)


def launches_overlap_only_where_kernels_wait(driver, bundle):
    """The PTX for Turing has no waits, whichever card runs it."""
    before, model = counter(driver, "overlaps"), convertkit.load(bundle)
    waits = 90 in model.manifest["target"]["gpus"]
    for count, setting, overlaps in ((3, "", 0), (4, "1", waits)):
        with mock.patch.dict(os.environ, CONVERTKIT_OVERLAP_LAUNCHES=setting):
            for _ in range(2):
                assert_close(model(*rows(count)), expected(*rows(count)))
        assert counter(driver, "overlaps") - before == overlaps
    assert model.library.graphs.counts["replays"] == 2


def calls(folder, driver):
    g = Graph()
    x, y = (g.input(array, "rows,4") for array in rows(3))
    g.returning(g.elemwise_add(x, y), g.tanh(g.elemwise_mul(x, y)))
    bundle = g.convert(folder, target="cuda").bundle
    for check in (
        a_call_waits_once,
        arrays_too_large_to_pin,
        dlpack_inputs_are_ordered_by_stream,
        graphs_are_evicted,
        graphs_give_way_when_memory_runs_out,
        a_broken_capture_falls_back,
        gpus_share_no_lock,
        the_driver_enforces_the_rules_of_capture,
        launches_overlap_only_where_kernels_wait,
    ):
        gc.collect()
        check(driver, bundle)
    (folder / "ptx.yml").write_text("device: cuda\nptx: 75\n")
    old = g.convert(folder, target=folder / "ptx.yml", output=folder / "old").bundle
    launches_overlap_only_where_kernels_wait(driver, old)


def _on_both(folder, name):
    from tests.conftest import convert_tiny

    options = {"head": "generate", "verify": False, "changes": ONE_LAYER[name]}
    return (
        convertkit.load(convert_tiny(folder, name, target=x, output=folder / x, **options))
        for x in ("cuda", "cpu")
    )


def _check_decoding(folder, driver, name):
    from convertkit.runtime.generation.batching import Batch

    on_gpu, on_cpu = _on_both(folder, name)
    prompts = [[5, 6, 7], [9], [11, 4]]
    options = {"min_new_tokens": 35, "max_new_tokens": 35, "num_beams": 1}
    captures = []
    for _ in range(2):
        batch = Batch(on_gpu.upgraded_manifest["generation"], prompts[:1], options, str)
        steps, seen = batch.steps(on_gpu.library), []
        next(steps)
        while not batch.search.done:
            with counting(driver) as counts:
                next(steps)
            seen.append(counts)
        steps.close()
        step = {"up": 1, "replays": 1, "down": 1, "waits": 1}
        assert len(seen) == 34
        assert all(x == step or ("captures" in x and step.items() < x.items()) for x in seen), seen
        assert not any("kernels" in x for x in seen)
        captures.append(sum("captures" in x for x in seen))
    assert captures == [2, 0], captures  # for 32 keys and for 64, which the next call finds
    (tokens,) = batch.results()[0]
    assert tokens[-35:] == on_cpu.generate(prompts[0], **options)[-35:]

    sampled = {"do_sample": True, "seed": 1, "top_k": 5, "num_beams": 1, "max_new_tokens": 5}
    ending = on_cpu.generate(prompts, **sampled)[0][-4]
    for options in (
        {"num_beams": 2, "max_new_tokens": 4, "no_repeat_ngram_size": 1},
        {"num_beams": 1, "max_new_tokens": 3, "repetition_penalty": 1.5},
        sampled | {"eos_token_id": ending, "num_return_sequences": 2},  # texts leave the batch
    ):
        assert on_gpu.generate(prompts, **options) == on_cpu.generate(prompts, **options), options


def bart(folder, driver):
    _check_decoding(folder, driver, "bart")


def gpt2(folder, driver):
    _check_decoding(folder, driver, "gpt2")


def _sentences(count, random):
    """As many words as reviews' sentences have: about 20, and seldom over 45."""
    lengths = np.clip(random.gamma(4, 5, count).astype(int), 1, 55)
    return [" ".join(random.choice(WORDS, n)) for n in lengths]


def tiny_classifier(folder, target, words=WORDS, **options):
    from tests.conftest import convert_tiny

    vocabulary = folder / "vocab.txt"
    vocabulary.write_text("\n".join(["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *words]))
    changes = STACK | {"max_length": 60, "vocab_size": 5 + len(words)}
    options |= {"target": target, "output": folder / target, "force": True, "vocab": vocabulary}
    return convertkit.load(
        convert_tiny(folder, "bert", changes, head="classify", settings={"lower": True}, **options)
    )


def _shuffled_calls(texts, random):
    """Every text once, in calls of 1 to 32."""
    texts = random.permutation(texts).tolist()
    while texts:
        count = random.integers(1, 33)
        yield texts[:count]
        del texts[:count]


def buckets(folder, driver):
    random = np.random.default_rng(0)
    texts = _sentences(150, random)
    on_cpu = tiny_classifier(folder, "cpu", verify=False)
    alone = {text: on_cpu.predict(text)["scores"] for text in texts}
    for skip_padding in (False, True):
        model = tiny_classifier(folder, "cuda", verify=False, skip_padding=skip_padding)
        model.predict(texts[0])  # makes the staging buffers
        for call in (*_shuffled_calls(texts, random), *([text] for text in texts[:20])):
            with counting(driver) as counts:
                answers = model.predict(call)
            assert (counts["replays"], counts["waits"], "kernels" in counts) == (1, 1, False)
            for text, answer in zip(call, answers, strict=True):
                assert answer["scores"] == pytest.approx(alone[text], abs=1e-6)
        assert model.library.graphs.counts["captures"] <= 14  # seven batch sizes, two lengths


def pack(folder, driver):
    """Builds a pack as a machine with no GPU would, but with kernels for the emulator."""
    from benchmarks.gpu.build import build

    os.environ["EMULATED_GPU"] = "61"
    only = "^(bert-fp16|bart-generate-fp16|tagger-fp16|condition)$"
    build(folder / "check.pyz", one_layer=True, only=only, reference=False)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), install(Path(sys.argv[2])))
