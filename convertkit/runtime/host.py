"""This machine: whether it can run a bundle, its TVM runtime, and its threads."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import os
import platform
import threading
from pathlib import Path
from typing import Any

from .errors import BadInput, Unavailable

# Unless told not to, TVM pins the caller's own thread to one core.
os.environ.setdefault("TVM_BIND_THREADS", "0")

_ARM_FLAGS = {"asimd": 1, "asimdhp": 10, "asimddp": 20, "sve": 22, "sve2": 65, "i8mm": 77}
_HWCAP, _HWCAP2 = 16, 26
_SHARE_ALL_CORES = -3
_configured = threading.local()


@functools.cache
def cpu_flags() -> frozenset[str]:
    """Linux's names for what this CPU can do."""
    if platform.machine() == "aarch64":
        auxiliary = ctypes.CDLL(None).getauxval
        auxiliary.restype = ctypes.c_ulong
        bits = auxiliary(_HWCAP) | auxiliary(_HWCAP2) << 64
        return frozenset(name for name, bit in _ARM_FLAGS.items() if bits >> bit & 1)
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return frozenset(next(line for line in lines if line.startswith("flags")).split())


def cpu_obstacle(target: dict[str, Any]) -> str | None:
    if target["architecture"] != platform.machine():
        return f"it is built for {target['architecture']}, and this machine is {platform.machine()}"
    if lacking := sorted(set(target["cpu_features"]) - cpu_flags()):
        return f"it needs {', '.join(lacking)}, which this CPU lacks"
    return None


def function(name: str) -> Any:
    import tvm_ffi

    return tvm_ffi.get_global_func(name, allow_missing=True)


def installed_runtime(version: str) -> Path | None:
    try:
        package = importlib.metadata.distribution("apache-tvm")
    except importlib.metadata.PackageNotFoundError:
        return None
    return Path(str(package.locate_file("tvm/lib"))) if package.version == version else None


def load_runtime(folder: Path, version: str, name: str, provides: str) -> None:
    """A process holds one copy of a runtime library. If TVM is installed, it has to be TVM's."""
    if function(provides) is None:
        path = (installed_runtime(version) or folder / "lib") / name
        try:
            ctypes.CDLL(str(path.resolve()), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise Unavailable(f"cannot load TVM's runtime: {error}") from None


def thread_count(wanted: int | None) -> int:
    cores = len(os.sched_getaffinity(0))
    if wanted is None:
        setting = os.environ.get("TVM_NUM_THREADS", "")
        wanted = int(setting) if setting.isdigit() and int(setting) else cores
    if not isinstance(wanted, int) or wanted < 1:
        raise BadInput(f"threads must be a whole number from 1 up, not {wanted!r}")
    return min(wanted, cores)


def use_threads(count: int) -> None:
    """TVM keeps one pool for each calling thread."""
    if getattr(_configured, "count", None) != count:
        cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
        function("runtime.config_threadpool")(_SHARE_ALL_CORES, min(count, len(cores)), cores)
        _configured.count = count
