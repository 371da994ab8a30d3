"""Loads TVM's CUDA runtime for compiling, on a machine with an old driver or with none.

That library cannot be loaded unless all the driver's functions that it imports exist, though
compiling needs none of them to work. So a stand-in defines the missing ones, and each just fails.
"""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from convertkit.backends.cuda.toolchain import home
from convertkit.errors import Unavailable
from convertkit.runtime import host

# What TVM's CUDA runtime imports from the driver, and what our own runtime asks first.
_FUNCTIONS = """cuInit cuDeviceGetName cuFuncSetAttribute cuGetErrorName cuGetErrorString
cuLaunchKernelEx cuModuleGetFunction cuModuleLoadData cuModuleUnload cuTensorMapEncodeTiled"""
_DRIVER = "libcuda.so.1"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


def _load_stand_in(compiler: str, name: str, functions: Iterable[str]) -> None:
    source = "".join(f"int {function}(void) {{ return {_NO_DEVICE}; }}\n" for function in functions)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/{name}"
        command = [compiler, "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-", "-o", path]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Unavailable(
                f"building for CUDA without a driver for CUDA 13 needs gcc: {done.stderr[-300:]}"
            )
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


def _complete_driver(compiler: str) -> None:
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        _load_stand_in(compiler, _DRIVER, _FUNCTIONS.split())
        return
    if missing := [name for name in _FUNCTIONS.split() if not hasattr(driver, name)]:
        _load_stand_in(compiler, "libconvertkit_stand_in.so", missing)


def load_runtime(compiler: str, library: Path) -> None:
    """TVM embeds compiled code, and not bare source, only if its CUDA runtime is loaded."""
    if host.function("ffi.Module.create.cuda") is None:
        _complete_driver(compiler)
        ctypes.CDLL(str(home() / "lib" / "libcudart.so.13"))
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
