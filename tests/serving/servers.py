"""Servers on 127.0.0.1 for the tests: the real command, or an app in a thread."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from convertkit.serving import App
from tests.conftest import ROOT

JSON, PATH = "application/json", "/predictions/m"


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    content: bytes

    def json(self):
        def refuse(constant):
            raise AssertionError(f"the reply has {constant}")

        return json.loads(self.content.decode(), parse_constant=refuse)


def read(connection):
    try:
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


class Client:
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self, path, body, kind=None, method="POST", **headers):
        """Sends a request, whose reply `read` gives. With no `kind`, the body is a document."""
        if kind is None and body is not None:
            body, kind = json.dumps(body), JSON
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        content = body.encode() if isinstance(body, str) else body
        connection.request(
            method, path, content, headers | ({"content-type": kind} if kind else {})
        )
        return connection

    def post(self, path, body, kind=None, **headers):
        return read(self.start(path, body, kind, **headers))

    def get(self, path, method="GET", **headers):
        return read(self.start(path, None, method=method, **headers))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").content.decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"convertkit_{name}" and labels.items() <= sample.labels.items()
        )


class Process(Client):
    """`convertkit serve`. Once it has ended, `log` is all that it wrote."""

    def __init__(self, *arguments, start=("-m", "convertkit"), **variables):
        self.process = subprocess.Popen(
            [sys.executable, *start, "serve", "--threads", "1", *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": str(ROOT), "SAGEMAKER_BIND_TO_PORT": "0", **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log = self.process.stdout.readline()
        found = re.search(r"http://127\.0\.0\.1:(\d+)", self.log)
        assert found, self.log + self.process.communicate(timeout=60)[0]
        self.port = int(found[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.log += self.process.communicate(timeout=60)[0]
        finally:
            self.process.kill()


class Threaded(Client):
    def __init__(self, app):
        self.app, listener = app, socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="on")
        self.server = uvicorn.Server(config)
        self.thread = threading.Thread(target=self.server.run, args=([listener],), daemon=True)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.server.should_exit = True
        self.thread.join(60)
        getattr(self.app, "close", lambda: None)()


class Gate:
    """Holds a served model's calls, each until `open` or `let_one` lets it run."""

    def __init__(self, app, name):
        library = app.endpoints[name].model.library
        reserved, self.calls, self._permits = library.reserved, 0, threading.Semaphore(0)

        def held(action, size):
            self.calls += 1
            assert self._permits.acquire(timeout=60)
            return reserved(action, size)

        library.reserved = held

    def let_one(self):
        self._permits.release()

    def open(self):
        self._permits.release(10**5)


class Held(Threaded):
    """Serves one model at `PATH`, behind a gate."""

    def __init__(self, model, **options):
        super().__init__(App({"m": model.folder}, threads=1, **options))
        self.gate = Gate(self.app, "m")

    def __exit__(self, *_):
        self.gate.open()
        super().__exit__()

    def wait_for_length(self, count):
        until(lambda: self.metric("queue_length") == count)

    def queued(self, first, *documents):
        """Sends the documents in order while the model is busy with `first`."""
        connections = [self.start(PATH, first)]
        until(lambda: self.gate.calls)
        for document in documents:
            connections.append(self.start(PATH, document))
            self.wait_for_length(len(connections))
        return connections

    def finished(self, connections):
        self.gate.open()
        return [read(connection) for connection in connections]


def nearly(value):
    """Equal to an answer but for the last digits, which can depend on the shape of its batch."""
    if isinstance(value, dict):
        return {key: nearly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [nearly(item) for item in value]
    return pytest.approx(value, abs=1e-5) if isinstance(value, float) else value
