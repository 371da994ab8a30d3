"""A conversion that a signal or a full disk cuts short says why, and leaves nothing behind."""

import errno
import os
import resource
import select
import signal
import subprocess
import sys

import pytest

from convertkit.codegen import linking
from convertkit.config.scratch import scratch_folder
from convertkit.config.targets import find_target
from convertkit.errors import Unavailable
from tests.conftest import ROOT, python

CONVERT = """
import sys
from convertkit.bundle.staging import staged
from convertkit.config.scratch import scratch_folder
from convertkit.tracer.client import run_job
from pathlib import Path
with staged(Path("out/bundle"), False), scratch_folder(Path("out")) as scratch:
    run_job("factory", {}, scratch, sys.executable, {"PYTHONPATH": "."})
"""
# Stands in for MXNet. It holds a named pipe open for as long as its process lives.
BUSY = "import time\npipe = open('alive', 'wb', 0)\npipe.write(b'!')\ntime.sleep(120)\n"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT", "SIGKILL"])
def test_a_signal_leaves_no_files_and_no_child(name, tmp_path):
    number = signal.Signals[name]
    (tmp_path / "mxnet.py").write_text(BUSY)
    (tmp_path / "tmp").mkdir()
    os.mkfifo(tmp_path / "alive")
    alive = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)

    def as_from_a_terminal():
        for inherited in (signal.SIGHUP, signal.SIGINT):
            signal.signal(inherited, signal.SIG_DFL)

    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen(
        [sys.executable, "-c", CONVERT],
        cwd=tmp_path,
        env=environment,
        preexec_fn=as_from_a_terminal,
    ) as parent:
        assert select.select([alive], [], [], 60)[0]
        assert os.read(alive, 1) == b"!"
        parent.send_signal(number)
    assert parent.returncode == -number
    assert select.select([alive], [], [], 60)[0]
    assert os.read(alive, 1) == b""
    os.close(alive)
    if number != signal.SIGKILL:
        assert [*(tmp_path / "tmp").iterdir(), *(tmp_path / "out").iterdir()] == []


@pytest.mark.parametrize(("full", "advice"), [("tmp", "set TMPDIR"), ("out", "another -o")])
def test_a_full_folder_is_named(full, advice, tmp_path, monkeypatch):
    for name in ("tmp", "out"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    with (
        pytest.raises(Unavailable, match=f"in {tmp_path / full}: No space.*{advice}"),
        scratch_folder(tmp_path / "out"),
    ):
        raise OSError(errno.ENOSPC, "", str(tmp_path / full / "file"))
    assert not list((tmp_path / "tmp").iterdir())


def test_the_linker_on_a_full_disk(tmp_path):
    linker = tmp_path / "linker"
    linker.write_text("#!/bin/sh\necho 'final link failed: No space left on device' >&2\nexit 1\n")
    linker.chmod(0o755)
    profile = find_target("cpu").model_copy(update={"linker": str(linker)})
    with pytest.raises(Unavailable, match=f"in {tmp_path}: No space"), scratch_folder(tmp_path):
        linking.link(profile, str(tmp_path / "model.so"), [])


def test_llvm_does_not_end_the_process_when_it_cannot_write(tmp_path):
    script = """
import pathlib, convertkit
from tests.graphs import small_net
try:
    small_net().convert(pathlib.Path.cwd())
except convertkit.Unavailable as error:
    print(error)
"""
    done = python(
        "-c",
        script,
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**13, 2**13)),
    )
    assert done.returncode == 0, done.stderr
    assert "File too large" in done.stdout
    assert str(tmp_path) in done.stdout
