"""The oracle: MXNet itself, which runs a source's graph in a child process."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convertkit.errors import Unavailable
from convertkit.graph.nodes import Entry
from convertkit.graph.params import Arrays, read_params, write_arrays
from convertkit.graph.quantization import multiplies_codes
from convertkit.runtime import host
from convertkit.runtime.cpu.threads import thread_count
from convertkit.sources.source import Source
from convertkit.tracer.client import Crashed, JobFailed, run_job
from convertkit.tracer.environments import GLUONNLP_0
from convertkit.verify.document import reference_document

_MANY_WEIGHTS = 2**24  # with fewer, more threads gain nothing
_ANSWERS = (".outputs", ".error")  # the suffixes of the files that MXNet leaves for a case


@dataclass(frozen=True)
class Failure:
    """Why MXNet gave no outputs for one set of inputs."""

    reason: str


@dataclass(frozen=True)
class Disturbance:
    """A random error for MXNet to add to inputs and weights before it runs."""

    size: float  # its standard deviation, relative to each element
    names: list[str]  # the inputs and weights that get it
    by_row: list[str]  # those where it is relative to a row's usual element, as quantisation's is
    draws: list[int]  # for each case, in rising order: which random draw it gets


def _environment(source: Source) -> dict[str, str]:
    """The environment variables that MXNet runs this source with."""
    # oneDNN's `where` leaks NaN from the side not taken, and it fails on some convolutions. But
    # without it RNN and the fused operators fail, and quantisation rounds differently.
    operators = (node.op for node in source.main.graph.all_nodes())
    needed = any(re.search("(?i)rnn|quantize|with_?relu|^_sg_", op) for op in operators)
    switches = dict.fromkeys(("MXNET_ONEDNN_ENABLED", "MXNET_MKLDNN_ENABLED"), str(int(needed)))
    switches["MXNET_SUBGRAPH_BACKEND"] = "NONE"  # 1.9's own fusion can change results
    if sum(x.size for x in source.weights.values()) > _MANY_WEIGHTS:
        # Left alone, MXNet takes every second core for a hyperthread.
        switches["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", str(thread_count(None)))
    return switches


def _fused_by_mxnet_1(document: dict[str, Any]) -> bool:
    """Whether the graph has the fused operators of MXNet 1.x.

    MXNet 2.0 loads them, but with other scales and another layout of attention.
    """
    flags = document.get("attrs")
    in_mxnet_2 = isinstance(flags, dict) and flags.get("mxnet_version") == ["int", 20000]
    return not in_mxnet_2 and any(x["op"].startswith("_sg_mkldnn_") for x in document["nodes"])


def _overflows_here(source: Source) -> bool:
    """Whether MXNet's int8 products would be wrong on this CPU.

    Without VNNI, x86 adds pairs of them in 16 bits, where large ones saturate.
    """
    flags = host.cpu_flags()
    narrow = "sse2" in flags and not flags & {"avx512_vnni", "avx_vnni"}
    return narrow and multiplies_codes(source.main.graph)


class Oracle:
    """Gives MXNet's outputs for one source. The two exchange files in the folder `work`."""

    def __init__(self, source: Source, work: Path) -> None:
        self.source, self.work = source, work
        self.python = source.in_mxnet.python  # None lets `run_job` find MXNet 2.0
        self.notes: list[str] = []  # for the user

    @functools.cached_property
    def _weights_file(self) -> Path:
        if written := self.source.in_mxnet.weights_file:
            return written
        write_arrays(file := self.work / "weights.npz", self.source.weights.items())
        return file

    def use_mxnet_1(self) -> None:
        """Runs every later job in the managed MXNet 1.9.1."""
        self.python = GLUONNLP_0.python()

    def run_job(self, job: str, arguments: dict[str, Any]) -> Any:
        return run_job(job, arguments, self.work, self.python, _environment(self.source))

    def run(
        self,
        heads: Sequence[Entry],
        cases: Sequence[Arrays],
        disturbance: Disturbance | None = None,
    ) -> list[list[np.ndarray] | Failure]:
        """The values of `heads` for each case. Raises `JobFailed` if the graph does not load."""
        if _overflows_here(self.source):
            raise JobFailed(
                "its int8 products overflow on this CPU, which lacks VNNI. "
                "Convert on one that has it"
            )
        symbol, document = self.work / "reference.json", reference_document(self.source, heads)
        symbol.write_text(json.dumps(document))
        if not self.python and _fused_by_mxnet_1(document):
            self.use_mxnet_1()
            self.notes.append("MXNet 1.x fused this graph, so MXNet 1.9.1 gave the reference.")
        stems = [self.work / f"case{n}" for n in range(len(cases))]
        for stem, arrays in zip(stems, cases, strict=True):
            write_arrays(stem.with_suffix(".inputs"), arrays.items())
            for suffix in _ANSWERS:
                stem.with_suffix(suffix).unlink(missing_ok=True)
        self._answer(symbol, stems, disturbance)
        return [
            Failure(stem.with_suffix(".error").read_text())
            if stem.with_suffix(".error").exists()
            else list(read_params(stem.with_suffix(".outputs")).values())
            for stem in stems
        ]

    def _answer(self, symbol: Path, stems: list[Path], disturbance: Disturbance | None) -> None:
        """Leaves outputs or an error for each case. After a crash, a new process does the rest."""

        def unanswered() -> list[Path]:
            return [x for x in stems if not any(x.with_suffix(s).exists() for s in _ANSWERS)]

        draws = disturbance.draws if disturbance else [0] * len(stems)
        while waiting := unanswered():
            job = {
                "symbol": symbol,
                "weights": self._weights_file,
                "cases": [(x, draw) for x, draw in zip(stems, draws, strict=True) if x in waiting],
                "disturbance": disturbance and asdict(disturbance),
            }
            try:
                self.run_job("reference", job)
            except Crashed as crash:  # some of MXNet's kernels crash at sizes that others accept
                if unanswered()[:1] == stems[:1]:
                    raise Unavailable(str(crash)) from None
                for stem in unanswered()[:1]:
                    stem.with_suffix(".error").write_text(str(crash))
