"""One request and its reply on the wire: the body's limit, a client that leaves, and events."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from convertkit.serving import replies
from convertkit.serving.bodies import JSON
from convertkit.serving.errors import CLIENT_LEFT, Refusal

_LONGEST_SILENCE = 20  # seconds, within a body. A stalled client must not hold up SIGTERM for good.


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.request, self._send = Request(scope, receive), send
        self.model = ""  # the name of the loaded model that was asked, once that is known
        self.status = CLIENT_LEFT  # until a reply is complete
        self._is_streaming = False

    def header(self, name: str) -> str:
        return self.request.headers.get(name, "")

    async def body(self, most_mb: int) -> bytes:
        most, declared = most_mb * 2**20, self.header("content-length")
        if self.header("content-encoding").lower() not in ("", "identity"):
            raise Refusal(415, "a body with a Content-Encoding is not supported; send it as it is")
        content, has_more = bytearray(), not declared.isdecimal() or int(declared) <= most
        while has_more and len(content) <= most:
            try:
                async with asyncio.timeout(_LONGEST_SILENCE):
                    message = await self.request.receive()
            except TimeoutError:
                raise Refusal(408, f"the body stalled for {_LONGEST_SILENCE} seconds") from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            content += message.get("body", b"")
            if not message.get("more_body") and len(content) <= most:
                return bytes(content)
        raise Refusal(413, f"the body is over the limit of {most_mb} MB")

    async def while_connected(self, answering: Coroutine[Any, Any, None]) -> None:
        """Runs `answering`, and cancels it if the client leaves. The body must have been read."""
        task = asyncio.ensure_future(answering)
        # The next message is the disconnection, or else the end of our own reply.
        leaving = asyncio.ensure_future(self.request.receive())
        leaving.add_done_callback(lambda _: task.cancel())
        try:
            await task
        except asyncio.CancelledError:
            if not leaving.done():  # it is this request's own task that was cancelled
                raise
        finally:
            leaving.cancel()

    async def reply(self, response: Response) -> None:
        self.status = response.status_code
        await response(self.request.scope, self.request.receive, self._send)

    async def refuse(self, refusal: Refusal, body: object) -> None:
        status = refusal.status_code
        if self._is_streaming:
            await self.send_event(replies.event(body, "error"), final_status=status)
        else:
            await self.reply(Response(replies.as_json(body), status, refusal.headers, JSON))

    async def send_event(self, event: bytes, final_status: int | None = None) -> None:
        """The reply starts only with its first event, so an earlier fault still gets its status."""
        if not self._is_streaming:
            self._is_streaming = True
            headers = [(b"content-type", replies.EVENTS.encode()), (b"cache-control", b"no-cache")]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        self.status = final_status or self.status
        await self._send(
            {"type": "http.response.body", "body": event, "more_body": not final_status}
        )
