"""Runs CUDA bundles on the CPU: TVM's real CUDA runtime, over a stand-in driver.

It says whether the generated kernels are right, and nothing of their speed or of NVIDIA's compiler.
A process that has called `install` can never use a real GPU.
"""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def install(folder):
    """Returns the driver. Call this before anything imports TVM."""
    (folder / "versions").write_text("libcudart.so.13 { global: cuda*; };")
    options = f"-Wl,-soname,libcudart.so.13,--version-script={folder / 'versions'}"
    compiler = ["gcc", "-shared", "-fPIC", "-o"]
    subprocess.run([*compiler, folder / "libcudart.so.13", HERE / "driver.c", options], check=True)
    forwarding = ["-Wl,-soname,libcuda.so.1,--no-as-needed", folder / "libcudart.so.13"]
    subprocess.run([*compiler, folder / "libcuda.so.1", *forwarding], check=True)
    driver = ctypes.CDLL(str(folder / "libcudart.so.13"), ctypes.RTLD_GLOBAL)
    ctypes.CDLL(str(folder / "libcuda.so.1"))

    from convertkit.backends.cuda import toolchain

    toolchain.compile_source = lambda source, *_: compile_for_host(source, folder)
    return driver


def compile_for_host(source, folder):
    # Drop what TVM writes ahead of its kernels: includes, and helpers in NVIDIA's assembly.
    ours, marker, theirs = source.rpartition("}  // namespace convertkit")
    kernels = theirs[theirs.index('extern "C" __global__') :]
    entries = [
        f'extern "C" void* prepare_{name}(void** x) {{ return emulator::prepare({name}, x); }}'
        for name in set(
            re.findall(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\(", kernels)
        )
    ]
    text = "\n".join([re.sub("#include.*", "", ours), marker, kernels, *entries])
    text = re.sub(r"__shared__ alignas\((\d+)\)", r"__shared__ __align__(\1)", text)
    library = Path(tempfile.mkdtemp(dir=folder), "kernels.so")
    command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-fno-gnu-unique"]
    command += ["-include", HERE / "device.h", "-xc++", "-", "-o", library]
    subprocess.run(command, input=text, text=True, check=True)
    return bytes(library) + b"\0"
