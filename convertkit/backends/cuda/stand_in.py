"""Loads TVM's CUDA runtime for compiling, over a stand-in where the machine has no driver."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from pathlib import Path

from convertkit.backends.cuda.toolchain import home
from convertkit.errors import Unavailable
from convertkit.runtime import host

# What TVM's CUDA runtime imports from the driver, and what our own runtime asks first.
_DRIVER = """cuInit cuDeviceGetName cuFuncSetAttribute cuGetErrorName cuGetErrorString
cuLaunchKernelEx cuModuleGetFunction cuModuleLoadData cuModuleUnload cuTensorMapEncodeTiled"""
_NO_DEVICE = 100


def _load_stand_in_driver(compiler: str) -> None:
    source = "".join(f"int {name}(void) {{ return {_NO_DEVICE}; }}\n" for name in _DRIVER.split())
    with tempfile.TemporaryDirectory() as folder:
        command = [
            compiler,
            "-shared",
            "-fPIC",
            "-Wl,-soname,libcuda.so.1",
            "-xc",
            "-",
            "-o",
            f"{folder}/libcuda.so.1",
        ]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Unavailable(f"building for CUDA without a driver needs gcc: {done.stderr[-300:]}")
        ctypes.CDLL(f"{folder}/libcuda.so.1")


def load_runtime(compiler: str, library: Path) -> None:
    """TVM embeds compiled code, and not bare source, only if its CUDA runtime is loaded."""
    if host.function("ffi.Module.create.cuda") is None:
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            _load_stand_in_driver(compiler)
        ctypes.CDLL(str(home() / "lib" / "libcudart.so.13"))
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
