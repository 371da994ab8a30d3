"""This machine: whether it can run a bundle, and its TVM runtime."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import numbers
import os
import platform
import threading
from pathlib import Path
from typing import Any

from .errors import BadInput, Unavailable
from .format.schema import Platform

# Unless told not to, TVM pins the caller's own thread to one core.
os.environ.setdefault("TVM_BIND_THREADS", "0")
# A worker yields this many times before it sleeps. That is a millisecond or two, which bridges the
# gaps between kernels and between generation's steps. TVM's default is sixty times as long.
os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "5000")

_ARM_FLAGS = {"asimd": 1, "asimdhp": 10, "asimddp": 20, "sve": 22, "sve2": 65, "i8mm": 77}
_HWCAP, _HWCAP2 = 16, 26

# TVM has native locks that a fork must not copy while they are held. A fork takes this, so that no
# new work starts, and then waits for the work in progress. Loading holds it too.
FORK_GATE = threading.RLock()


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


def cpu_obstacle(target: Platform) -> str | None:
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
    """Loads a TVM runtime library, unless the function that it `provides` is already there.

    A process can hold only one copy, so an installed TVM's is preferred to the bundle's.
    """
    if function(provides) is None:
        path = (installed_runtime(version) or folder / "lib") / name
        try:
            ctypes.CDLL(str(path.resolve()), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise Unavailable(f"cannot load TVM's runtime: {error}") from None


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most is not None and value > most):
        limit = "up" if most is None else f"to {most}"
        raise BadInput(f"{name} must be a whole number from {least} {limit}, not {value!r}")
    return int(value)
