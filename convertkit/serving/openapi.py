"""The OpenAPI description of the routes."""

from __future__ import annotations

from typing import Any

from convertkit.serving import bodies
from convertkit.serving.replies import EVENTS

Schema = dict[str, Any]

_STRING: Schema = {"type": "string"}
_INTEGER: Schema = {"type": "integer"}
_BOOLEAN: Schema = {"type": "boolean"}
_FAILURES = {
    "400": "The request is at fault",
    "401": "The token is missing or wrong",
    "404": "There is no such model",
    "413": "The request is over a limit",
    "415": "The body's format is not supported",
    "500": "The server is at fault",
    "503": "The model's queue is full",
}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _object(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "required": list(required), "properties": properties}


def _content(schemas: dict[str, Schema]) -> Schema:
    return {"content": {kind: {"schema": schema} for kind, schema in schemas.items()}}


_SCHEMAS = {
    "Text": {
        "oneOf": [
            _STRING,
            _object(
                "text",
                text=_STRING,
                pair=_STRING,
                id={"description": "Copied to the answer"},
                truncate=_BOOLEAN,
                stream=_BOOLEAN,
                parameters={"type": "object", "description": "The options of generation"},
            ),
        ]
    },
    "Arrays": _object("inputs", inputs={"type": "object", "description": "Nested lists, by name"}),
    "Answer": {"type": "object", "description": "What `predict` gives, or `outputs` for arrays"},
    "Error": _object("code", "type", "message", code=_INTEGER, type=_STRING, message=_STRING),
    "EmbeddingRequest": _object(
        "input",
        input={"anyOf": [_STRING, _list(_STRING), _list(_INTEGER), _list(_list(_INTEGER))]},
        model=_STRING,
        encoding_format={"enum": ["float", "base64"]},
        dimensions=_INTEGER,
        user=_STRING,
    ),
    "Embeddings": _object(
        "data",
        data=_list(
            _object(
                "embedding",
                index=_INTEGER,
                embedding={"oneOf": [_list({"type": "number"}), _STRING]},
            )
        ),
        model=_STRING,
        usage=_object("total_tokens", prompt_tokens=_INTEGER, total_tokens=_INTEGER),
    ),
    "EmbeddingError": _object("error", error=_object("message", message=_STRING, type=_STRING)),
}


def _post(summary: str, takes: dict[str, Schema], gives: dict[str, Schema], error: str) -> Schema:
    failed = _content({bodies.JSON: _named(error)})
    responses = {"200": {"description": "The answers", **_content(gives)}}
    responses |= {status: {"description": why, **failed} for status, why in _FAILURES.items()}
    body = {"required": True, **_content(takes)}
    return {"post": {"summary": summary, "requestBody": body, "responses": responses}}


def _get(summary: str, **more: object) -> Schema:
    return {"get": {"summary": summary, "responses": {"200": {"description": "OK"}}, **more}}


def document(models: list[str], needs_token: bool) -> Schema:
    records = dict.fromkeys((bodies.JSON_LINES[0], bodies.CSV), _STRING)
    takes = {
        bodies.JSON: {"anyOf": [_named("Text"), _list(_named("Text")), _named("Arrays")]},
        bodies.TEXT: _STRING,
        bodies.MULTIPART: _object("data", data=_STRING),
        **records,
    }
    gives = {bodies.JSON: {"oneOf": [_named("Answer"), _list(_named("Answer"))]}, **records}
    gives[EVENTS] = _STRING
    name = {"name": "name", "in": "path", "required": True, "schema": _STRING | {"enum": models}}
    return {
        "openapi": "3.0.3",
        "info": {"title": "convertkit serve", "version": "1"},
        "paths": {
            "/predictions/{name}": _post("Asks one model", takes, gives, "Error")
            | {"parameters": [name]},
            "/invocations": _post("Asks the first model", takes, gives, "Error"),
            "/v1/embeddings": _post(
                "Embeds texts, as OpenAI's route does",
                {bodies.JSON: _named("EmbeddingRequest")},
                {bodies.JSON: _named("Embeddings")},
                "EmbeddingError",
            ),
            "/ping": _get("Says that every model is loaded and warm", security=[]),
            "/metrics": _get("Gives Prometheus's metrics"),
            "/execution-parameters": _get("Gives the defaults of a SageMaker batch transform"),
        },
        "components": {
            "schemas": _SCHEMAS,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if needs_token else [],
    }
