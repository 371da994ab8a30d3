"""Many requests to `convertkit serve`, with bad ones and dropped connections mixed in.

Each good request has a text of its own, and must get `predict`'s answer to it. It fails on any
other reply, or if the server's memory grows by over 10 MB after the first fifth of the requests.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import uvloop

import convertkit
from benchmarks.harness import load
from benchmarks.harness.tables import markdown
from convertkit.runtime.model import Model

_MOST_GROWTH = 10  # MB
_SAMPLES = 5  # of the memory
_BAD = [
    (b"", "text/plain"),
    (b'["a", " "]', "application/json"),
    (b'{"text": ', "application/json"),
    (b'"\\ud800"', "application/json"),
    (b"\xff\xfe\xfd", ""),
    (b"a " * 5000, "text/plain"),
    (b'text\n"a', "text/csv"),
    (b'{"inputs": {"x": [[1]]}}', "application/json"),
    (b"a", "image/png"),
]
_KINDS = {"one text": 70, "a list": 10, "bad": 10, "dropped whole": 5, "dropped halfway": 5}


def _is_same(got: Any, want: Any) -> bool:
    if isinstance(want, dict):
        return got.keys() == want.keys() and all(_is_same(got[key], want[key]) for key in want)
    if isinstance(want, list):
        return len(got) == len(want) and all(map(_is_same, got, want))
    return bool(np.isclose(got, want, 1e-4, 1e-4)) if isinstance(want, float) else got == want


class Soak:
    def __init__(self, model: Model, url: str, pid: int, count: int) -> None:
        self.model, self.url, self.server, self.count = model, url, psutil.Process(pid), count
        self.draw = random.Random(0)
        words = (model.text.decode([n]).strip() for n in range(min(model.text.vocabulary, 5000)))
        self.words = [word for word in words if word.isalpha()]
        self.sent: Counter[str] = Counter()
        self.wrong: Counter[str] = Counter()
        self.answered: list[tuple[str, Any, bytes]] = []
        self.megabytes: list[float] = []

    def _text(self) -> str:
        return " ".join(self.draw.choices(self.words, k=self.draw.randint(3, 9)))

    async def _client(self, numbers: Iterator[int]) -> None:
        connection = await load.connect(self.url)
        for number in numbers:
            (kind,) = self.draw.choices(list(_KINDS), list(_KINDS.values()))
            self.sent[kind] += 1
            asked = [self._text() for _ in range(5)] if kind == "a list" else self._text()
            request = load.request(self.url, json.dumps(asked).encode())
            if kind.startswith("dropped"):
                connection[1].write(request if kind == "dropped whole" else request[:-4])
                connection[1].close()
                connection = await load.connect(self.url)
            elif kind == "bad":
                request = load.request(self.url, *self.draw.choice(_BAD))
                self.wrong[kind] += (await load.ask(*connection, request)).status not in (400, 415)
            else:
                self.answered.append((kind, asked, (await load.ask(*connection, request)).content))
            if (number + 1) % max(self.count // _SAMPLES, 1) == 0:
                self.megabytes.append(self.server.memory_info().rss / 1e6)
        connection[1].close()

    async def send(self, clients: int) -> None:
        numbers = iter(range(self.count))
        await asyncio.gather(*(self._client(numbers) for _ in range(clients)))

    def check_answers(self) -> None:
        for kind, asked, content in self.answered:
            got, want = json.loads(content), self.model.predict(asked)
            self.wrong[kind] += type(got) is not type(want) or not _is_same(got, want)


def main() -> int:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("bundle", type=Path, help="in fp32, and one that takes single texts")
    arguments.add_argument("--requests", type=int, default=20_000)
    arguments.add_argument("--clients", type=int, default=32)
    options = arguments.parse_args()
    with load.served(options.bundle.resolve()) as (url, pid):
        soak = Soak(convertkit.load(options.bundle), url, pid, options.requests)
        started, before = time.perf_counter(), sum(soak.server.cpu_times()[:2])
        uvloop.run(soak.send(options.clients))
        seconds, used = time.perf_counter() - started, sum(soak.server.cpu_times()[:2]) - before
    soak.check_answers()
    lines = ([kind, f"{soak.sent[kind]:,}", str(soak.wrong[kind])] for kind in _KINDS)
    print(markdown(["Request", "Sent", "Wrong replies"], lines))
    print(f"\n{seconds:.1f} s, and {1000 * used / options.requests:.2f} ms of CPU for each request")
    print("The server's memory, in MB:", ", ".join(f"{x:.1f}" for x in soak.megabytes))
    has_grown = soak.megabytes[-1] > soak.megabytes[0] + _MOST_GROWTH
    return int(has_grown or soak.wrong.total() > 0)
