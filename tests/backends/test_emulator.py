"""The emulated GPU computes what NVIDIA's manuals say, and refuses what they forbid."""

import functools
import shutil
import subprocess
import sys

import numpy as np
import pytest

from convertkit.backends.cuda import toolchain
from tests.backends.emulator.emulation import HERE, compile_for_host

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]

# A misuse ends the process, so each launch has its own.
LAUNCH = """
import resource, sys
from ctypes import *
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
library, kernel, blocks, threads, flaw = sys.argv[1:]
source, result = create_string_buffer(sys.stdin.buffer.read(), 4096), create_string_buffer(4096)
arguments = c_void_p(addressof(source)), c_void_p(addressof(result)), c_int(int(flaw))
prepare = CDLL(library)["prepare_" + kernel]
prepare.restype = POINTER(CFUNCTYPE(None, c_void_p, c_uint, c_uint, c_uint))
call = prepare((c_void_p * 3)(*map(addressof, arguments)))
call[0](call, int(blocks), int(threads), 0)
sys.stdout.buffer.write(result.raw)
"""


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulator")
    probes = (HERE / "probes.cu").read_text()
    library = functools.cache(
        lambda gpu: compile_for_host(toolchain.with_headers(probes), folder, gpu)[:-1]
    )

    def run(kernel, data=(), gpu=80, blocks=1, threads=32, flaw=0):
        arguments = library(gpu), kernel, *map(str, (blocks, threads, flaw))
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", LAUNCH, *arguments],
            input=np.asarray(data, "float16").tobytes(),
            capture_output=True,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(done.stderr.decode())
        return np.frombuffer(done.stdout, "float32")

    return run


@pytest.mark.parametrize("gpu", [75, 80])
def test_fragments_multiply_as_matrices(launch, gpu):
    a, b = np.split(np.random.default_rng(0).integers(-9, 9, (16, 24)), [16], axis=1)
    got = launch("product", [*a.flat, *b.flat, *b.T.flat], gpu)
    np.testing.assert_array_equal(got[:512].reshape(4, 16, 8), [a @ b] * 4)


def test_shuffles_stay_within_their_segments(launch):
    lane = np.arange(32)
    want = [
        lane // 8 * 8 + 3,
        np.where(lane % 16 < 3, lane, lane - 3),
        np.where(lane > 28, lane, lane + 3),
        lane ^ 5,
        np.where(lane < 16, 0x202, 0x10000),
    ]
    np.testing.assert_array_equal(launch("shuffles")[:160].reshape(5, 32), want)


PIPELINES = ["right", "no barrier", "no wait", "short wait", "no commit", "early refill"]


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_an_asynchronous_copy_needs_its_wait_and_its_barriers(launch, pipeline):
    data = np.arange(1024).reshape(2, 512)
    got = launch("pipeline", data, threads=64, flaw=PIPELINES.index(pipeline)).reshape(2, 512)
    data[:, -4:] = 0
    if pipeline == "right":
        np.testing.assert_array_equal(got, data[:, ::-1])
    else:
        assert np.isnan(got).any()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"flaw": 1}, "misaligned shared address"),
        ({"flaw": 2}, "misaligned shared address"),
        ({"flaw": 3}, "outside every shared variable"),
        ({"flaw": 4, "gpu": 75}, "outside every shared variable"),
        ({"flaw": 5}, "mma in a warp that is not whole"),
        ({"flaw": 6}, "a lane that takes no part"),
        ({"flaw": 7}, "only some lanes of its mask"),
        ({"flaw": 8}, "a barrier that only some threads reach"),
        ({"flaw": 9}, "requires 16 byte alignment"),
        ({"flaw": 10}, "48 KB of static shared memory"),
        ({"flaw": 11}, "misaligned global address"),
        ({"flaw": 12}, "outside every shared variable"),
        ({"flaw": 13}, "from outside global memory"),
        ({"flaw": 14}, "source size above its copy size"),
        ({"threads": 96}, "__launch_bounds__"),
        ({"threads": 1025}, "a block of an invalid size"),
        ({"blocks": 0}, "a grid of an invalid size"),
        ({"blocks": 2**31}, "a grid of an invalid size"),
    ],
)
def test_a_misuse_is_refused(launch, options, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        launch("misuse", **options)


def test_ldmatrix_ignores_unused_addresses_from_sm_80_on(launch):
    assert not launch("misuse", flaw=4).any()
