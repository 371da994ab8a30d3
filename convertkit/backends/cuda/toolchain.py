"""Compiles CUDA source with NVIDIA's pip packages alone: no GPU, driver or system toolkit."""

from __future__ import annotations

import functools
import graphlib
import importlib.metadata
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convertkit.backends.cuda.card import HOPPER
from convertkit.errors import Unavailable

_PACKAGES = ("cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-nvfatbin", "nvidia-cuda-runtime")
_WGMMA_COLUMNS = 32, 64, 128  # the widths of the tiles in tiles.py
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


def _wgmma(columns: int) -> str:
    """ptx.cuh's `wgmma` for one width. B is transposed: a line of weights runs along columns."""
    count = columns // 2
    registers = ", ".join(f"%{n}" for n in range(count))
    bindings = ", ".join(f'"+f"(d[{n}])' for n in range(count))
    return f"""
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
template <> __device__ __forceinline__ void convertkit::wgmma<{columns}>(
    float* d, unsigned long long a, unsigned long long b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 "
               "{{{registers}}}, %{count}, %{count + 1}, 1, 1, 1, 0, 1;"
               : {bindings} : "l"(a), "l"(b));
}}
#endif
"""


def with_headers(source: str) -> str:
    """Puts this folder's headers ahead of a source: each after those that it includes."""
    texts = {path.name: path.read_text() for path in sorted(Path(__file__).parent.glob("*.cuh"))}
    texts["ptx.cuh"] += "".join(map(_wgmma, _WGMMA_COLUMNS))
    needs = {name: ["ptx.cuh", *_OWN_INCLUDE.findall(text)] for name, text in texts.items()}
    order = graphlib.TopologicalSorter(needs | {"ptx.cuh": []}).static_order()
    return "".join(_OWN_INCLUDE.sub("", texts[name]) for name in order) + source


def _machine(gpu: int) -> str:
    """NVIDIA's name for the machine code. `wgmma` needs the kind that no later card runs."""
    return f"{gpu}a" if gpu == HOPPER else str(gpu)


def _nvrtc(source: str, architecture: str, *extra: str) -> tuple[bytes, str]:
    """The code, and the compiler's log."""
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
    _, log = _nvrtc(source, f"sm_{_machine(gpu)}", "--ptxas-options=-v", "--no-cache")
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
    from cuda.bindings import nvfatbin

    architectures = [*(f"sm_{_machine(gpu)}" for gpu in gpus), f"compute_{ptx}"]
    with ThreadPoolExecutor() as pool:
        *binaries, text = pool.map(lambda name: _nvrtc(source, name)[0], architectures)
    handle = nvfatbin.create(["-compress=false"], 1)
    try:
        for gpu, binary in zip(gpus, binaries, strict=True):
            nvfatbin.add_cubin(handle, binary, len(binary), _machine(gpu), "model")
        nvfatbin.add_ptx(handle, text, len(text), str(ptx), "model", "")
        result = bytearray(nvfatbin.size(handle))
        nvfatbin.get(handle, result)
    finally:
        nvfatbin.destroy(handle)
    return bytes(result)
