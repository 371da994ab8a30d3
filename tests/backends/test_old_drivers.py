"""Machines whose driver or GPU is too old, through a mock of NVIDIA's driver."""

import shutil
import subprocess

import pytest

from tests.conftest import python
from tests.graphs import Graph

pytest.importorskip("cuda.bindings", reason="needs the cuda extra")
pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

DRIVER = """
int cuInit(void) { return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuDeviceGetAttribute(int* x, int which) { *x = which == 75 ? GPU / 10 : GPU % 10; return 0; }
#define FAILS(name) int name(void) { return 801; }
FAILS(cuDeviceGetName) FAILS(cuFuncSetAttribute) FAILS(cuGetErrorName) FAILS(cuGetErrorString)
FAILS(cuModuleGetFunction) FAILS(cuModuleLoadData) FAILS(cuModuleUnload)
FAILS(cuGetExportTable)  // which NVRTC calls, to find the driver's cache
#if VERSION >= 12000
FAILS(cuLaunchKernelEx) FAILS(cuTensorMapEncodeTiled)
#endif
"""
OBSTACLE = """
from convertkit.runtime.cuda.driver import gpu_obstacle
print(gpu_obstacle({"gpus": [80, 90], "ptx": 75}))
"""
NEEDS_DRIVER = "it needs NVIDIA's driver 580 or later, for CUDA 13, and this machine's is for"
NEEDS_GPU = "it needs a GPU of sm_75 or later, and this one is sm_70"


def with_driver(folder, version, gpu):
    """The environment of a process that finds the mock."""
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1"]
    command = ["gcc", *options, f"-DVERSION={version}", f"-DGPU={gpu}", "-xc", "-"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder), "COLUMNS": "300"}


@pytest.mark.parametrize(
    ("version", "gpu", "obstacle"),
    [(12040, 80, f"{NEEDS_DRIVER} CUDA 12.4"), (12040, 70, NEEDS_GPU), (13000, 75, "None")],
)
def test_a_newer_driver_is_advised_only_where_it_would_help(tmp_path, version, gpu, obstacle):
    done = python("-c", OBSTACLE, env=with_driver(tmp_path, version, gpu))
    assert done.stdout.strip() == obstacle, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "gpu", "flag", "obstacle"),
    [
        (12040, 80, "--no-verify", f"{NEEDS_DRIVER} CUDA 12.4"),
        (11040, 75, "--verify", f"{NEEDS_DRIVER} CUDA 11.4"),
        (12040, 70, "--no-verify", NEEDS_GPU),
    ],
)
def test_convert_builds_the_bundle_and_says_that_it_cannot_run(
    tmp_path, version, gpu, flag, obstacle
):
    g = Graph()
    source = g.returning(g.tanh(g.input(g.normal(2, 3), "batch,3"))).save(tmp_path)
    bundle, environment = tmp_path / "bundle", with_driver(tmp_path, version, gpu)
    options = ["--input", *g.specs, "--target", "cuda", flag, "-o", bundle]
    done = python("-m", "convertkit", "convert", source, *options, env=environment)
    assert done.returncode == 0, done.stderr
    assert f"This machine's GPU cannot run the bundle: {obstacle}." in done.stdout + done.stderr
    done = python("-c", "import loader; loader.load()", cwd=bundle, env=environment)
    assert f"cannot run here: {obstacle}" in done.stderr
