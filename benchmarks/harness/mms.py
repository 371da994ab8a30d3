"""Multi Model Server as a peer: a GluonNLP BERT on MXNet, in the fastest of several settings."""

from __future__ import annotations

import argparse
import itertools
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub

from benchmarks.harness import load
from benchmarks.harness.tables import figure, markdown
from benchmarks.harness.workers import CHECKOUT
from benchmarks.harness.workloads import Classification

_HANDLER = CHECKOUT / "benchmarks/engines/mms_handler.py"
_MODEL = "mms-bert"  # its folder in --work
_CHECKPOINT = "model_bert_SST_0.params"
_BATCH_DELAY_MS = 10
_START_SECONDS = 120
_TRIAL_TEXTS, _TRIAL_TEXTS_ALONE = 128, 16
_SCORE_TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True)
class Bert(Classification):
    """Our side of the race: a bundle of the checkpoint that the peer serves."""

    def recipe(self, options: argparse.Namespace) -> dict[str, Any]:
        folder = model_folder(options)
        settings = {"lower": True, "max_len": 128, "release": "v0.10"}
        return {
            "source": folder / self.weights,
            "vocab": folder / "bert.vocab",
            "settings": settings,
        }


BERT = Bert(model="gluonnlp-bert", title="BERT-base", weights=_CHECKPOINT, peers=(), calls=1)


@dataclass(frozen=True)
class Setting:
    workers: int
    threads: int  # of each worker
    batch: int

    def __str__(self) -> str:
        return f"workers={self.workers}, threads={self.threads}, batch={self.batch}"


def settings(cores: int) -> list[Setting]:
    """The server's default, which is a worker for each core and no batches, and then others."""
    many = [Setting(cores, 1, batch) for batch in (1, 4, 8, 16)]
    return list(dict.fromkeys([*many, Setting(1, cores, 1), Setting(1, cores, 8)]))


def _python(options: argparse.Namespace) -> Path:
    if not (python := shutil.which(options.mms)):
        raise SystemExit(f"{options.mms} is missing; it needs benchmarks/requirements-mms.txt")
    return Path(python).absolute()


def model_folder(options: argparse.Namespace) -> Path:
    """The checkpoint and the vocabulary, which are written once, with the handler."""
    folder: Path = options.work / _MODEL
    folder.mkdir(exist_ok=True)
    if not (folder / _CHECKPOINT).exists():
        pieces = huggingface_hub.hf_hub_download("google-bert/bert-base-uncased", "vocab.txt")
        subprocess.run([_python(options), _HANDLER, pieces, folder], check=True)
    shutil.copy(_HANDLER, folder)
    return folder


def _free_addresses() -> Iterator[str]:
    """The system's own choice of a port would not do: the server takes none above 32767."""
    for port in range(28080, 2**15):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield f"http://127.0.0.1:{port}"


def _register(management: str, setting: Setting, server: subprocess.Popen[bytes]) -> None:
    """Waits for the server, and then for its workers to load the model."""
    query = {
        "url": _MODEL,
        "model_name": "model",
        "handler": f"{_HANDLER.stem}:handle",
        "initial_workers": setting.workers,
        "batch_size": setting.batch,
        "max_batch_delay": _BATCH_DELAY_MS,
        "synchronous": "true",
    }
    url = f"{management}/models?{urllib.parse.urlencode(query)}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(url, data=b"", timeout=_START_SECONDS).close()
            return
        except urllib.error.HTTPError as error:
            raise ConnectionError(error.read().decode()) from None
        except urllib.error.URLError:  # it does not listen yet
            time.sleep(0.1)
    raise ConnectionError("it never listened")


@contextmanager
def served(options: argparse.Namespace, setting: Setting) -> Iterator[str]:
    """Runs the server on 127.0.0.1, and gives the model's URL."""
    inference, management = itertools.islice(_free_addresses(), 2)
    properties = {
        "inference_address": inference,
        "management_address": management,
        "model_store": model_folder(options).parent,
        "number_of_gpu": 0,
        "job_queue_size": max(100, options.clients),
    }
    command = [_python(options), "-m", "mms.model_server", "--start", "--foreground"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        lines = [f"{key}={value}\n" for key, value in properties.items()]
        Path(folder, "config.properties").write_text("".join(lines))
        # Its pid file, sockets and logs all go to the folder.
        variables = {"OMP_NUM_THREADS": str(setting.threads), "TMPDIR": folder, "TEMP": folder}
        server = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | variables,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            try:
                _register(management, setting, server)
            except OSError as error:
                log.seek(0)
                ending = log.read()[-4000:].decode(errors="replace")
                raise SystemExit(f"{ending}\nMulti Model Server did not start: {error}") from None
            yield f"{inference}/predictions/model"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # its workers outlive a SIGTERM
            server.wait()


def fastest(options: argparse.Namespace, texts: Sequence[str]) -> Setting:
    """The setting with the most texts a second in a short trial. Prints each one's figures."""
    rates, lines = {}, []
    for setting in settings(options.threads):
        print(f"trying Multi Model Server with {setting}", file=sys.stderr, flush=True)
        with served(options, setting) as url:
            try:
                load.send(url, texts[-options.clients :], options.clients)
                rates[setting] = load.send(url, texts[:_TRIAL_TEXTS], options.clients).per_second
                alone = load.send(url, texts[:_TRIAL_TEXTS_ALONE], 1).replies
            except SystemExit as error:  # with batches, it now and then answers "Worker died"
                lines.append([str(setting), "failed", " ".join(str(error).split())])
                continue
        ms = 1000 * statistics.median(reply.seconds for reply in alone)
        lines.append([str(setting), figure(rates[setting]), figure(ms)])
    print(markdown(["Multi Model Server", "Texts a second", "One client, ms"], lines), end="\n\n")
    return max(rates, key=rates.__getitem__)


def check_answers(ours: Sequence[Any], theirs: Sequence[Any]) -> str:
    """Says how closely the two servers' scores agree, and stops the benchmark if they do not."""
    changes = [
        abs(score - other["scores"][label])
        for answer, other in zip(ours, theirs, strict=True)
        for label, score in answer["scores"].items()
    ]
    if not all(change <= _SCORE_TOLERANCE for change in changes):
        raise SystemExit(f"the two servers' scores differ by up to {max(changes):.1e}")
    first = [next(iter(answer["scores"].values())) for answer in theirs]
    return (
        f"The two servers' scores agree within {max(changes):.1e} on {len(ours)} texts. "
        f"They range from {min(first):.3f} to {max(first):.3f}."
    )
