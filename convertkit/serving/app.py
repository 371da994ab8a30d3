"""The routes, as an ASGI application."""

from __future__ import annotations

import asyncio
import hmac
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from convertkit.runtime.errors import BadInput
from convertkit.runtime.model import Model
from convertkit.serving import bodies, embeddings, openapi, replies
from convertkit.serving.endpoint import Endpoint, Plan
from convertkit.serving.errors import ModelNotFound, Refusal, refusal_for
from convertkit.serving.exchange import Exchange
from convertkit.serving.limits import Limits
from convertkit.serving.metrics import Metrics
from convertkit.serving.questions import Keys

T = TypeVar("T")
Handler = Callable[[Exchange], Awaitable[None]]

TOKEN_VARIABLE = "CONVERTKIT_API_TOKEN"
# Past these sizes, a request is parsed or its reply written in a thread, so as not to delay others.
_SMALL_BODY = 4096  # bytes
_FEW_ANSWERS = 8
_CONCURRENT_TRANSFORMS = 32


async def _run(function: Callable[[], T], is_quick: bool) -> T:
    return function() if is_quick else await asyncio.to_thread(function)


def _json_response(document: object) -> Response:
    return Response(replies.as_json(document), media_type=bodies.JSON)


def _token() -> bytes | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not token.strip():
        raise BadInput(f"{TOKEN_VARIABLE} is empty. Give it the token, or unset it for none.")
    return None if token is None else os.fsencode(token.strip())


class App:
    """Loads and warms the bundles, by their names. The options are those of `convertkit serve`.

    `reshape` turns each answer into what the caller is sent, except at OpenAI's route.
    """

    def __init__(
        self,
        bundles: Mapping[str, str | os.PathLike[str]],
        *,
        reshape: Callable[[dict[str, Any]], object] | None = None,
        limits: Limits | None = None,
        truncate: bool = False,
        text_column: str | None = None,
        pair_column: str | None = None,
        threads: int | None = None,
        replicas: int = 1,
        device: int = 0,
    ) -> None:
        if not bundles:
            raise BadInput("there is no bundle to serve")
        self._token, self._reshape, self._metrics = _token(), reshape, Metrics()
        self._limits, keys = limits or Limits(), Keys(text_column, pair_column)
        self.endpoints = {
            name: Endpoint(
                name,
                Model(folder, threads, replicas, device=device),
                replicas=replicas,
                truncate=truncate,
                keys=keys,
                limits=self._limits,
                metrics=self._metrics,
            )
            for name, folder in bundles.items()
        }
        sent = ["POST", "PUT"]  # `curl -T` puts
        routes: list[tuple[str, Handler, list[str]]] = [
            ("/predictions/{name:path}", self._predict, sent),
            ("/invocations", self._predict, sent),
            ("/v1/embeddings", self._embed, ["POST"]),
            ("/ping", self._ping, ["GET", "POST"]),
            ("/metrics", self._show_metrics, ["GET"]),
            ("/execution-parameters", self._execution_parameters, ["GET"]),
            ("/openapi.json", self._describe, ["GET"]),
            ("/api-description", self._describe, ["GET"]),
            ("/", self._describe, ["OPTIONS"]),
            ("/predictions/{name:path}", self._describe, ["OPTIONS"]),
            ("/models/{name:path}/invoke", self._predict, sent),
            ("/{name}/predict", self._predict, sent),  # of Multi Model Server 0.4
        ]
        self._routes = [Route(path, handler, methods=methods) for path, handler, methods in routes]

    def close(self) -> None:
        """Ends the queues' threads, so that the models can be freed."""
        for endpoint in self.endpoints.values():
            endpoint.queue.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._respond(scope, receive, send)
        elif scope["type"] == "lifespan":
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, started, handler = Exchange(scope, receive, send), time.perf_counter(), None
        try:
            handler = self._handler(scope)
            if handler != self._ping:  # a health check has no token
                self._authorize(exchange)
            with suppress(ClientDisconnect):
                await handler(exchange)
        except Exception as error:
            refusal = refusal_for(error)
            body = refusal.openai_body() if handler == self._embed else refusal.body()
            await exchange.refuse(refusal, body)
        if handler in (self._predict, self._embed) or exchange.status >= 400:
            self._metrics.record(exchange.model, exchange.status, time.perf_counter() - started)

    def _handler(self, scope: Scope) -> Handler:
        refusal = None
        for route in self._routes:
            match, found = route.matches(scope)
            if match == Match.FULL:
                scope.update(found)
                return route.endpoint
            if match == Match.PARTIAL and not refusal:
                refusal = Refusal(405, "Requested method is not allowed, see /openapi.json.")
                refusal.headers = {"Allow": ", ".join(sorted(route.methods or ()))}
        raise refusal or Refusal(404, "Requested resource is not found, see /openapi.json.")

    def _authorize(self, exchange: Exchange) -> None:
        if self._token is not None:
            scheme, _, given = exchange.header("authorization").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._token)
            if scheme.lower() != "bearer" or not is_right:
                raise Refusal(401, "send the server's token as Authorization: Bearer TOKEN")

    async def _ping(self, exchange: Exchange) -> None:
        """The app exists only once its models are warm."""
        await exchange.reply(_json_response({"status": "Healthy"}))

    async def _show_metrics(self, exchange: Exchange) -> None:
        listing = generate_latest(self._metrics.registry)
        await exchange.reply(Response(listing, media_type=CONTENT_TYPE_PLAIN_0_0_4))

    async def _describe(self, exchange: Exchange) -> None:
        document = openapi.document(list(self.endpoints), needs_token=self._token is not None)
        await exchange.reply(_json_response(document))

    async def _execution_parameters(self, exchange: Exchange) -> None:
        """A batch transform's defaults. MULTI_RECORD would fill a payload past `max_texts`."""
        parameters = {
            "MaxConcurrentTransforms": min(
                _CONCURRENT_TRANSFORMS,
                self._limits.max_queue,
                max(100 // self._limits.max_body_mb, 1),  # SageMaker's limit on all payloads
            ),
            "BatchStrategy": "SINGLE_RECORD",
            "MaxPayloadInMB": self._limits.max_body_mb,
        }
        await exchange.reply(_json_response(parameters))

    def _endpoint(self, exchange: Exchange) -> Endpoint:
        request = exchange.request
        name = request.path_params.get("name")
        if name is None:
            name = request.query_params.get("model_name") or next(iter(self.endpoints))
        if (name := name.removesuffix("/")) not in self.endpoints:
            raise ModelNotFound(name)
        exchange.model = name
        return self.endpoints[name]

    def _reshaped(self, answer: dict[str, Any]) -> object:
        return self._reshape(answer) if self._reshape else answer

    async def _predict(self, exchange: Exchange) -> None:
        endpoint, kind = self._endpoint(exchange), replies.negotiated(exchange.header("accept"))
        content = await exchange.body(self._limits.max_body_mb)

        def planned() -> Plan:
            return endpoint.plan(content, exchange.header("content-type"))

        async def answer() -> None:
            plan = await _run(planned, len(content) <= _SMALL_BODY)
            if kind == replies.EVENTS or any(asked.stream for asked in plan.questions):
                await self._stream(exchange, endpoint, plan)
                return
            answers = list(map(self._reshaped, await endpoint.answers(plan)))
            body = await _run(
                lambda: replies.encoded(answers, plan.is_list, kind), len(answers) <= _FEW_ANSWERS
            )
            await exchange.reply(Response(body, media_type=kind))

        with endpoint.queue.place():
            await exchange.while_connected(answer())

    async def _stream(self, exchange: Exchange, endpoint: Endpoint, plan: Plan) -> None:
        """Sends each piece of text as an event, and then the whole answer as the event `done`."""
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        whole = asyncio.ensure_future(endpoint.answers(endpoint.streamed(plan, pieces.put_nowait)))
        whole.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                await exchange.send_event(replies.event({"text": piece}))
        finally:
            whole.cancel()
        answer = self._reshaped(whole.result()[0])
        await exchange.send_event(replies.event({"answer": answer}, "done"), final_status=200)

    async def _embed(self, exchange: Exchange) -> None:
        content = await exchange.body(self._limits.max_body_mb)
        is_small, kind = len(content) <= _SMALL_BODY, exchange.header("content-type")
        document = await _run(lambda: bodies.json_document(content, kind), is_small)
        endpoint = embeddings.endpoint_for(document, self.endpoints)
        exchange.model = endpoint.name
        asked = embeddings.request_of(document, endpoint)

        async def answer() -> None:
            plan = await _run(asked.plan, is_small)
            answers = await endpoint.answers(plan)
            response = await _run(
                lambda: _json_response(asked.reply(plan, answers)), len(answers) <= _FEW_ANSWERS
            )
            await exchange.reply(response)

        with endpoint.queue.place():
            await exchange.while_connected(answer())
