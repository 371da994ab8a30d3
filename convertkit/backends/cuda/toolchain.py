"""Compiles CUDA source with NVIDIA's pip packages alone: no GPU, driver or system toolkit."""

from __future__ import annotations

import ctypes
import functools
import graphlib
import importlib.metadata
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convertkit.errors import Unavailable

_PACKAGES = ("cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-nvfatbin", "nvidia-cuda-runtime")
_OWN_INCLUDE = re.compile(r'^#include "(\w+\.cuh)".*', re.MULTILINE)


@functools.cache
def home() -> Path:
    try:
        *_, runtime = map(importlib.metadata.distribution, _PACKAGES)
    except importlib.metadata.PackageNotFoundError as error:
        raise Unavailable(
            f"CUDA targets need the package {error.name}. In convertkit's folder, run: "
            'pip install ".[cuda]"'
        ) from None
    return Path(str(runtime.locate_file("nvidia/cu13")))


def with_headers(source: str) -> str:
    """Puts this folder's headers ahead of a source that uses any: each after those it includes."""
    if "convertkit::" not in source:
        return source
    texts = {path.name: path.read_text() for path in sorted(Path(__file__).parent.glob("*.cuh"))}
    needs = {name: ["ptx.cuh", *_OWN_INCLUDE.findall(text)] for name, text in texts.items()}
    order = graphlib.TopologicalSorter(needs | {"ptx.cuh": []}).static_order()
    return "".join(_OWN_INCLUDE.sub("", texts[name]) for name in order) + source


def _nvrtc(source: str, architecture: str, *extra: str) -> tuple[bytes, str]:
    """The code, and the compiler's log."""
    for name in ("libnvrtc-builtins.so.13.0", "libnvrtc.so.13"):
        ctypes.CDLL(str(home() / "lib" / name))
    from cuda.bindings import nvrtc

    def log() -> str:
        text = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, text)
        return text.decode()

    def result(answer: tuple[Any, ...]) -> Any:
        if answer[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise Unavailable(f"NVRTC cannot compile for {architecture}: {log()[:1500]}")
        return answer[-1]

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"model.cu", 0, [], [])
    includes = (f"-I{home() / folder}" for folder in ("include", "include/cccl"))
    flags = (f"--gpu-architecture={architecture}", "--std=c++17", "-w", *includes, *extra)
    options = [flag.encode() for flag in flags]
    kind = "PTX" if architecture.startswith("compute") else "CUBIN"
    try:
        result(nvrtc.nvrtcCompileProgram(program, len(options), options))
        code = b" " * result(getattr(nvrtc, f"nvrtcGet{kind}Size")(program))
        result(getattr(nvrtc, f"nvrtcGet{kind}")(program, code))
        return code, log()
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@dataclass(frozen=True)
class Resources:
    """What ptxas says that a kernel uses. All but the registers are in bytes."""

    registers: int
    shared: int  # static shared memory of a block
    stack: int  # local memory of a thread: spills, and arrays that could not be kept in registers
    spill_stores: int
    spill_loads: int


def resources(source: str, gpu: int) -> dict[str, Resources]:
    """The report of `ptxas -v` on each kernel of the source, by name."""
    # With a driver installed, NVRTC may answer from its cache, and then has nothing to report.
    _, log = _nvrtc(source, f"sm_{gpu}", "--ptxas-options=-v", "--no-cache")
    _, *entries = re.split(r"Compiling entry function '(\w+)'", log)

    def total(text: str, unit: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {unit}", text)))

    return {
        name: Resources(
            registers=total(text, "registers"),
            shared=total(text, "bytes smem"),
            stack=total(text, "bytes stack frame"),
            spill_stores=total(text, "bytes spill stores"),
            spill_loads=total(text, "bytes spill loads"),
        )
        for name, text in zip(entries[::2], entries[1::2], strict=True)
    }


def compile_source(source: str, gpus: Sequence[int], ptx: int) -> bytes:
    """A fat binary, from which the driver takes the best that the card can run. No fast-math."""
    architectures = [*(f"sm_{gpu}" for gpu in gpus), f"compute_{ptx}"]
    with ThreadPoolExecutor() as pool:
        *binaries, text = pool.map(lambda name: _nvrtc(source, name)[0], architectures)
    library, handle, size = (
        ctypes.CDLL(str(home() / "lib" / "libnvfatbin.so.13")),
        ctypes.c_void_p(),
        ctypes.c_size_t(),
    )

    def call(name: str, *args: Any) -> None:
        if code := getattr(library, f"nvFatbin{name}")(*args):
            raise Unavailable(f"nvFatbin{name} failed with code {code}")

    call(
        "Create",
        ctypes.byref(handle),
        (ctypes.c_char_p * 1)(b"-compress=false"),
        ctypes.c_size_t(1),
    )
    for gpu, binary in zip(gpus, binaries, strict=True):
        call("AddCubin", handle, binary, ctypes.c_size_t(len(binary)), str(gpu).encode(), b"model")
    call("AddPTX", handle, text, ctypes.c_size_t(len(text)), str(ptx).encode(), b"model", b"")
    call("Size", handle, ctypes.byref(size))
    fat = ctypes.create_string_buffer(size.value)
    call("Get", handle, fat)
    call("Destroy", ctypes.byref(handle))
    return fat.raw
