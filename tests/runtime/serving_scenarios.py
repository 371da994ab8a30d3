"""`python -m tests.runtime.serving_scenarios NAME BUNDLE` runs one scenario in its own process.

The bundle takes float32[n, 512]. With OWN_LOADER set, its own loader.py loads it.
"""

import atexit
import contextlib
import importlib
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import numpy.testing  # a fork during another thread's import would leave it half done

LARGE = np.random.default_rng(0).standard_normal((256, 512), np.float32)
TINY = LARGE[:1]


def load(bundle, **options):
    if not os.environ.get("OWN_LOADER"):
        return importlib.import_module("convertkit").load(bundle, **options)
    sys.path.insert(0, bundle)
    return importlib.import_module("loader").load(**options)


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def in_child(check):
    """The child leaves as a program does, through the exit handlers of Python and of C."""
    if not (child := os.fork()):
        signal.alarm(30)
        check()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0


def private_kilobytes_of_weights():
    mappings = Path("/proc/self/smaps").read_text().split("weights.safetensors\n")[1:]
    assert mappings
    return sum(int(x.split("Anonymous:")[1].split()[0]) for x in mappings)


def fork(bundle):
    model = load(bundle)
    (want,) = model(LARGE)

    def works():
        for x in [TINY] * 5 + [LARGE]:
            np.testing.assert_allclose(model(x)[0], want[: len(x)], atol=1e-5)

    def child():
        works()
        assert len(thread_ids()) == 1 + model.library.threads
        assert private_kilobytes_of_weights() == 0

    def child_with_a_child():
        child()
        in_child(child)

    works()
    in_child(lambda: None)
    in_child(child_with_a_child)
    works()


def fork_during_calls(bundle):
    model, stop = load(bundle, threads=2, replicas=2), threading.Event()
    (want,) = model(LARGE)

    def keep_calling(x):
        while not stop.is_set():
            np.testing.assert_allclose(model(x)[0], want[: len(x)], atol=1e-5)

    callers = [
        threading.Thread(target=keep_calling, args=[x], daemon=True) for x in (LARGE, LARGE, TINY)
    ]
    for caller in callers:
        caller.start()
    for _ in range(5):
        in_child(lambda: np.testing.assert_array_equal(model(LARGE)[0], want))
    assert all(caller.is_alive() for caller in callers)
    stop.set()
    for caller in callers:
        caller.join()


def short_lived_threads(bundle):
    model = load(bundle)
    (want,) = model(LARGE)
    settled, seen = thread_ids(), []

    def request():
        results = [model(x)[0] for x in (LARGE, TINY, TINY, TINY, LARGE)]
        started = thread_ids() - settled - {str(threading.get_native_id())}
        seen.append((np.array_equal(results[-1], want), started))

    for _ in range(20):
        threading.Thread(target=request).start()
        eventually(lambda: thread_ids() == settled)
    assert seen == [(True, set())] * 20


def idle(bundle):
    model = load(bundle)
    time.sleep(0.2)  # NumPy's own workers spin after it is imported
    model(LARGE)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.03


def drop(bundle):
    before = thread_ids()
    model = load(bundle, threads=2, replicas=3)
    (result,) = model(LARGE)
    kept = result.copy()
    with contextlib.suppress(Exception):
        model.library.call("main")
    assert thread_ids() > before
    del model
    eventually(lambda: thread_ids() == before)
    np.testing.assert_array_equal(result, kept)


def interrupts(bundle):
    model, random = load(bundle), np.random.default_rng(0)
    (want,) = model(LARGE)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for x in [TINY] * 200 + [LARGE] * 20:
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
            while True:
                model(x)
    results = []
    other = threading.Thread(target=lambda: results.extend(model(LARGE)))
    other.start()
    other.join()
    np.testing.assert_array_equal([*results, *model(LARGE)], [want, want])


def exit_during_a_call(bundle):
    def last_call():
        os._exit(0 if np.array_equal(model(LARGE)[0], want) else 1)

    if os.environ.get("LAST_CALL"):
        atexit.register(last_call)  # before the runtime's own, so it runs after that
    model, huge = load(bundle), np.tile(LARGE, (20, 1))
    (want,) = model(LARGE)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        while True:
            model(huge)


def exit_with_daemons_calling(bundle):
    model, calls = load(bundle, threads=1, replicas=2), []

    def keep_calling(x):
        while True:
            calls.append(model(x)[0].shape)

    for x in (LARGE, TINY, TINY):
        threading.Thread(target=keep_calling, args=[x], daemon=True).start()
    eventually(lambda: len(calls) > 100)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
