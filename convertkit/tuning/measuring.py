"""Times and checks single kernels with MetaSchedule's runners, here or over RPC."""

from __future__ import annotations

import functools
import os
import re
import socket
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import rpc
from tvm.s_tir import meta_schedule as ms

from convertkit.codegen.backend import Backend
from convertkit.codegen.kernel import Kernel
from convertkit.errors import BadInput, Unavailable
from convertkit.ir.rewrite import substitute
from convertkit.runtime.cpu.threads import thread_count
from convertkit.runtime.model import why_cannot_run

_TIMEOUT = 60
_LARGE = 2**19  # elements


def arguments(kernel: Kernel, sizes: Sequence[int]) -> list[Any]:
    """A kernel's arguments for MetaSchedule. Each size is passed as an array of that length."""
    values = dict(zip(kernel.symbols, sizes, strict=True))
    arrays = [(x.dtype, substitute(x.count, values)) for x in (*kernel.reads, *kernel.writes)]
    return [
        ms.arg_info.TensorInfo(dtype, [count])
        for dtype, count in arrays + [("int8", n) for n in sizes]
    ]


def _sample(dtype: str, count: int, random: np.random.Generator) -> np.ndarray:
    if dtype.startswith("float"):
        return ((random.random(count, np.float32) - 0.25) / 8).astype(dtype)
    if dtype in ("uint8", "uint16", "bool"):  # quantised or bfloat16 activations, and masks
        return random.integers(0, 2, count).astype(dtype) * np.array(
            0x3C00 if dtype == "uint16" else 1
        ).astype(dtype)
    # A short vector is lengths, and a long one ids or rows. Kernels clamp both.
    return (np.full(count, 2**20) if count <= 64 else np.arange(count) % 2**14).astype(dtype)


def _allocate(*given: Any) -> list[list[Any]]:
    """A runner's hook that makes a kernel's arguments. Over RPC, a session comes first."""
    device, infos, _ = given[-3:]
    random = np.random.default_rng(0)
    return [
        [tvm.runtime.tensor(_sample(dtype, count, random), device) for _, dtype, (count,) in infos]
    ]


def _evaluate(*given: Any) -> list[float]:
    """A runner's hook that times a kernel.

    On a CPU, large weights are flushed from the cache before each run, as the other layers of a
    model would flush them.
    """
    library, device, _, (tensors,) = given[-4:]
    cold = (
        device.dlpack_device_type() % rpc.base.RPC_SESS_MASK == 1
        and max(x.shape[0] for x in tensors[1:]) >= _LARGE
    )
    timer = functools.partial(library.time_evaluator, "main", device)
    evaluator = (
        timer(1, 15, f_preproc="cache_flush_cpu_non_first_arg")
        if cold
        else timer(1, 5, min_repeat_ms=10)
    )
    return [statistics.median(evaluator(*tensors).results)]


def _use_threads(count: int) -> None:
    os.environ["TVM_NUM_THREADS"] = str(count)


def _tracker(address: str) -> Any:
    if not (found := re.fullmatch(r"(.+):([0-9]{1,5})/(.+)", address.strip())):
        raise BadInput(f"--rpc '{address}' must look like HOST:PORT/KEY")
    name, port, key = found[1], int(found[2]), found[3]
    try:
        # TVM's own connect retries a refusal for a minute.
        socket.create_connection((name, port), timeout=10).close()
        servers = rpc.connect_tracker(name, port).summary()["server_info"]
    except (OSError, RuntimeError, OverflowError) as error:
        raise Unavailable(f"no RPC tracker answers at {name}:{port}: {error}") from None
    if not any(server["key"].partition(":")[2] == key for server in servers):
        raise Unavailable(f"the tracker at {name}:{port} has no server with the key '{key}'")
    return ms.runner.RPCConfig(name, port, key, session_timeout_sec=_TIMEOUT)


class Bench:
    """Where kernels run: on this machine, or through the RPC tracker at `address`."""

    def __init__(self, backend: Backend, address: str | None) -> None:
        profile = backend.profile
        self.device = profile.device
        self.tracker = _tracker(address) if address else None
        hooks = {"f_alloc_argument": _allocate, "f_run_evaluator": _evaluate}
        if self.tracker:
            self.runner = ms.runner.RPCRunner(self.tracker, max_workers=1, **hooks)
            return
        if reason := why_cannot_run(backend.platform):
            raise Unavailable(
                f"cannot tune for '{profile.name}' here: {reason}. Measure elsewhere with --rpc."
            )
        threads = functools.partial(_use_threads, thread_count(None))
        self.runner = ms.runner.LocalRunner(_TIMEOUT, initializer=threads, **hooks)

    def seconds(self, library: Path, infos: list[Any]) -> float:
        (future,) = self.runner.run([ms.runner.RunnerInput(str(library), self.device, infos)])
        result = future.result()
        if not result.run_secs:
            raise Unavailable(
                f"a kernel could not be measured: {str(result.error_msg).strip()[-400:]}"
            )
        return float(result.run_secs[0])

    def agree(self, libraries: Sequence[Path], infos: list[Any], outputs: range) -> bool:
        """Whether two builds of a kernel give the same results, up to the order of additions."""
        session = self.tracker.connect_server() if self.tracker else None
        device = (session or tvm).device(self.device, 0)
        results = []
        for library in libraries:
            if session:
                session.upload(str(library))
            loaded = (
                session.load_module(library.name)
                if session
                else tvm.runtime.load_module(str(library))
            )
            (tensors,) = _allocate(device, [info.as_json() for info in infos], 1)
            # TVM's workers last as long as the thread that calls, and would break a later fork.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(loaded["main"], *tensors).result()
            results.append([tensors[n].numpy() for n in outputs])
        return all(map(_is_close, *results))


def _is_close(want: np.ndarray, got: np.ndarray) -> bool:
    dtype, want = want.dtype.name, want.astype(np.float64)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    tolerance = largest * (2e-3 if dtype == "float16" else 1e-4)
    if dtype in ("uint8", "uint16", "int16"):
        tolerance += 1  # a quantised activation may round the other way
    return bool(np.allclose(got, want, rtol=0, atol=tolerance, equal_nan=True))
