"""Clients that each send one request after another, over a connection that they keep.

They share the cores with the server, so a request is bytes made beforehand, and a reply is only cut
out of the stream. A general HTTP client would cost as much as the server that it measures.
"""

from __future__ import annotations

import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import uvloop

from benchmarks.harness.workers import CHECKOUT

_LENGTH = re.compile(rb"content-length: *(\d+)", re.I)


@dataclass(frozen=True)
class Reply:
    status: int
    content: bytes
    seconds: float


@dataclass(frozen=True)
class Load:
    replies: list[Reply]  # in the order of the texts
    seconds: float

    @property
    def per_second(self) -> float:
        return len(self.replies) / self.seconds


def request(url: str, body: bytes, kind: str = "application/json") -> bytes:
    parts = urlsplit(url)
    return (
        f"POST {parts.path} HTTP/1.1\r\nHost: {parts.netloc}\r\nContent-Type: {kind}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    ).encode() + body


async def connect(url: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    parts = urlsplit(url)
    return await asyncio.open_connection(parts.hostname, parts.port or 80)


async def ask(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, sent: bytes) -> Reply:
    started = time.perf_counter()
    writer.write(sent)
    head = await reader.readuntil(b"\r\n\r\n")
    if not (length := _LENGTH.search(head)):
        raise SystemExit(f"the server's reply has no Content-Length: {head!r}")
    content = await reader.readexactly(int(length[1]))
    return Reply(int(head.split(maxsplit=2)[1]), content, time.perf_counter() - started)


async def _send(url: str, requests: Sequence[bytes], clients: int) -> Load:
    unsent, replies = iter(enumerate(requests)), {}

    async def client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for number, sent in unsent:
            reply = replies[number] = await ask(reader, writer, sent)
            if reply.status != 200:
                raise ConnectionError(f"it answered {reply.status}: {reply.content.decode()}")
        writer.close()

    connections = [await connect(url) for _ in range(clients)]
    started = time.perf_counter()
    await asyncio.gather(*(client(*connection) for connection in connections))
    return Load([replies[n] for n in range(len(requests))], time.perf_counter() - started)


def send(url: str, texts: Sequence[str], clients: int) -> Load:
    """Posts each text once, as {"text": ...}, to a URL like http://HOST/predictions/NAME."""
    requests = [request(url, json.dumps({"text": text}).encode()) for text in texts]
    try:
        return uvloop.run(_send(url, requests, clients))
    except (OSError, EOFError) as error:
        raise SystemExit(f"{url}: {error}") from None


@contextmanager
def served(bundle: object, *flags: object) -> Iterator[tuple[str, int]]:
    """Runs `convertkit serve` on 127.0.0.1. Gives the model's URL, and the process's id."""
    command = [sys.executable, "-m", "convertkit", "serve", f"model={bundle}", *map(str, flags)]
    command += ["--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, cwd=CHECKOUT, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            line = server.stderr.readline()
            if not (found := re.search(r"http://\S+", line)):
                raise SystemExit(line + server.stderr.read())
            yield f"{found[0]}/predictions/model", server.pid
        finally:
            server.terminate()
            sys.stderr.write(server.stderr.read())
