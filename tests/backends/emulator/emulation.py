"""Runs CUDA bundles on the CPU: TVM's real CUDA runtime, over a stand-in driver.

It says whether the generated kernels are right, and nothing of their speed or of NVIDIA's compiler.
A process that has called `install` can never use a real GPU.
"""

import ctypes
import os
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
_COMPILER = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-fno-strict-aliasing"]
_KERNEL = re.compile(r"__global__ void (?:__launch_bounds__\((\d+).*?\) )?(\w+)\(")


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

    toolchain.compile_source = lambda source, gpus, ptx: compile_for_host(
        source, folder, *_chosen_code(gpus, ptx)
    )
    return driver


def _chosen_code(gpus, ptx):
    """What a driver would take from the fat binary: its architecture, and whether it is PTX."""
    card = int(os.environ.get("EMULATED_GPU", "90"))
    suitable = [gpu for gpu in gpus if gpu // 10 == card // 10 and gpu <= card]
    return max(suitable, default=ptx), not suitable


def _ptx_call(statement):
    """`asm("a.b {%0}, [%1];" : "=r"(x) : "r"(y));` becomes `emulator::ptx::a_b({&(x)}, (y));`."""
    template, bindings = re.fullmatch(r'((?:\s*"[^"]*")+)(.*)', statement[1], re.DOTALL).groups()
    values = re.findall(r'"[=+]?[a-z]"\s*(\(.*?\))\s*(?=,\s*"|:(?!:)|$)', bindings, re.DOTALL)
    name, _, operands = "".join(re.findall(r'"([^"]*)"', template)).rstrip(";").partition(" ")
    operands = re.sub(r"^\{.*?\}", lambda result: result[0].replace("%", "&%"), operands)
    operands = re.sub(r"%(\d+)", lambda n: values[int(n[1])], re.sub(r"[][]", "", operands))
    return f"emulator::ptx::{re.sub(r'[.:]+', '_', name)}({operands});" if name else ";"


def _shared_variables(statement):
    """Each variable of a `__shared__` declaration becomes a reference into the block's memory."""
    declaration = re.sub(r"\balignas\(", "__align__(", statement[2])
    bare, count = declaration, 1
    while count:
        bare, count = re.subn(r"\[[^][]*\]|\([^()]*\)|<[^][()<>]*>", " ", bare)
    references = []
    for name in (re.findall(r"\w+", part)[-1] for part in bare.split(",")):
        model = f"{name}_declared"
        declaration = re.sub(rf"\b{name}\b(?=\s*(\[|,|$))", model, declaration)
        place = f"static_shared(&{model}, sizeof {model}, __alignof__({model}))"
        references.append(f"auto& {name} = *(decltype(&{model}))emulator::{place};")
    return f"static {statement[1]}{declaration}; {' '.join(references)}"


def _at_level(kernel, level):
    """A kernel that this level never launches would only trap, so its body need not be compiled."""
    guard = re.search(r"is_level<(\d+), (\d+)>", kernel)
    if guard and not int(guard[1]) <= level <= int(guard[2]):
        return kernel[: kernel.index("{")] + "{ __trap(); }\n"
    return kernel


def _host_source(source, level):
    # Drop what TVM writes ahead of its kernels: includes, and helpers in NVIDIA's assembly.
    ours, marker, theirs = source.rpartition("}  // namespace convertkit")
    _, *kernels = re.split('(?=extern "C" __global__)', theirs)
    kernels = "".join(_at_level(kernel, level) for kernel in kernels)
    text = re.sub("#include.*|//.*", "", "\n".join([ours, marker, kernels]))
    text = re.sub(r"\basm(?: volatile)?\s*\((.*?)\);", _ptx_call, text, flags=re.DOTALL)
    text = re.sub(
        r"extern __shared__ char (\w+)\[];", r"char* \1 = emulator::dynamic_shared();", text
    )
    text = re.sub(r"((?:__align__\(\w+\) )?)__shared__ ([^;]*);", _shared_variables, text)
    bounds = {name: bound or 1024 for bound, name in _KERNEL.findall(kernels)}
    return text + "".join(
        f'\nextern "C" void* prepare_{name}(void** x) {{'
        f' return emulator::prepare({{"{name}", __CUDA_ARCH__, {bound}}}, {name}, x); }}'
        for name, bound in bounds.items()
    )


def compile_for_host(source, folder, architecture=90, is_ptx=False):
    """The path of a library with the kernels, which stands in for a fat binary."""
    machine = folder / "libmachine.so"
    if not machine.exists():
        subprocess.run([*_COMPILER, "-O2", HERE / "machine.cc", "-o", machine], check=True)
    library = Path(tempfile.mkdtemp(dir=folder), "kernels.so")
    command = [*_COMPILER, "-Wl,-Bsymbolic", "-fno-gnu-unique", f"-D__CUDA_ARCH__={architecture}0"]
    command += ["-fsanitize=alignment", "-fno-sanitize-recover", "-include", HERE / "device.h"]
    level = 90 if architecture == 90 and not is_ptx else min(architecture, 80)
    if level == 90:
        command.append("-D__CUDA_ARCH_FEAT_SM90_ALL")
    command += ["-xc++", "-", "-xnone", machine, "-o", library]
    subprocess.run(command, input=_host_source(source, level), text=True, check=True)
    return bytes(library) + b"\0"
