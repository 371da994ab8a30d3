"""Asks NVIDIA's driver which GPUs there are, and whether they can run a bundle."""

from __future__ import annotations

import ctypes
import os

from ..errors import BadInput
from ..format.schema import Platform

_MAJOR, _MINOR = 75, 76  # attribute numbers of the compute capability
_CUDA_13 = 13000  # as the driver reports the newest CUDA that it supports

FORKED = (
    "CUDA does not work in a process that was forked after its parent had used it. Load the model "
    "only after the fork (with gunicorn, leave out --preload), or start processes with 'spawn'"
)
_driver_process: int | None = None  # the process that initialised the driver


def is_inherited() -> bool:
    return _driver_process not in (None, os.getpid())


def _gpu_count() -> int:
    global _driver_process
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return 0
    _driver_process = _driver_process or os.getpid()
    return count.value


def local_gpu(device: int = 0) -> int | None:
    """This GPU's compute capability, as in 90, or None if there is no such GPU."""
    if device >= _gpu_count():
        return None
    driver, major, minor = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    if driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device):
        return None
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    return major.value * 10 + minor.value


def gpu_obstacle(target: Platform, device: int = 0) -> str | None:
    """Why this GPU cannot run code for the target, or None if it can."""
    if is_inherited():
        return FORKED
    if 0 < (count := _gpu_count()) <= device:
        raise BadInput(f"there is no GPU {device}: this process sees {count}, numbered from 0")
    if (gpu := local_gpu(device)) is None:
        return "this machine has no NVIDIA GPU with a driver"
    # The GPU comes first, since a newer driver would not help one that is too old.
    if gpu < target["ptx"] and not any(x <= gpu and x // 10 == gpu // 10 for x in target["gpus"]):
        oldest = min([target["ptx"], *target["gpus"]])
        return f"it needs a GPU of sm_{oldest} or later, and this one is sm_{gpu}"
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    if version.value < _CUDA_13:
        return (
            "it needs NVIDIA's driver 580 or later, for CUDA 13, and this machine's is for "
            f"CUDA {version.value // 1000}.{version.value % 1000 // 10}"
        )
    return None
