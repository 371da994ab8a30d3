"""Runs the app under uvicorn, until SIGTERM."""

from __future__ import annotations

import logging
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from convertkit.runtime.errors import Unavailable
from convertkit.serving.app import App

_KEEP_ALIVE = 75  # seconds: longer than a load balancer's 60, so that it closes first
_BACKLOG = 2048


@contextmanager
def _explained(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise Unavailable(
            f"cannot listen on {host}, port {port}: {cause}. Choose another --host or --port."
        ) from None


def serve(load: Callable[[], App], host: str, port: int, announce: Callable[[str], None]) -> None:
    """Takes the port first, so that one in use fails early, but listens only once `load` is done.

    `announce` gets the server's URL.
    """
    # uvicorn takes the signal over while it serves, finishes its requests, and then passes it on.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # Its warnings quote bytes of the body.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    is_v6 = ":" in host
    with socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET) as listener:
        with _explained(host, port):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((host, port))
        config = uvicorn.Config(
            load(),
            loop="uvloop",
            http="httptools",
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,  # a URL could hold a text
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE,
            backlog=_BACKLOG,
        )
        with _explained(host, port):
            listener.listen(_BACKLOG)
        announce(f"http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])
