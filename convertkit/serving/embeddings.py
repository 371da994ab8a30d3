"""The request and the reply of OpenAI's /v1/embeddings."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convertkit.runtime.errors import BadInput, unknown
from convertkit.runtime.text import Text, predicting
from convertkit.runtime.text.predicting import Query
from convertkit.runtime.text.windows import Window
from convertkit.serving.endpoint import Endpoint, Plan, numbered
from convertkit.serving.errors import ModelNotFound

_KEYS = ("input", "model", "encoding_format", "dimensions", "user")
_FORMATS = ("float", "base64")


def _query_of_ids(reader: Text, ids: list[int]) -> Query:
    """Takes ids only with the special tokens that show them to be from the bundle's tokenizer.

    OpenAI's callers send the ids of OpenAI's tokenizer, which mean other words here.
    """
    frame = reader.joined([])
    before, after = frame.first.start, len(frame.ids) - frame.first.stop
    own = ids[before : len(ids) - after]
    if not frame.ids or not own or ids != [*frame.ids[:before], *own, *frame.ids[before:]]:
        raise BadInput(
            "token ids must be from this model's own tokenizer, with its special tokens around "
            "them. Send text instead; in LangChain, set check_embedding_ctx_length=False."
        )
    reader.ids(ids)  # refuses too many, and any outside the vocabulary
    return Query("", None, [Window(reader.joined(own), 0)])


@dataclass(frozen=True)
class Embeddings:
    """One request."""

    endpoint: Endpoint
    inputs: list[object]
    is_base64: bool
    dimensions: object

    def plan(self) -> Plan:
        endpoint, reader, works = self.endpoint, self.endpoint.model.text, []
        endpoint.check_takes_text()
        endpoint.limits.check_count(len(self.inputs))
        for number, item in enumerate(self.inputs):
            with numbered(number, len(self.inputs) > 1):
                if isinstance(item, str):
                    query = predicting.query(reader, item, None, endpoint.truncate)
                elif isinstance(item, list) and all(type(x) is int for x in item):
                    query = _query_of_ids(reader, item)
                else:
                    raise BadInput("an input must be a string, or a list of token ids")
            works.append(endpoint.work(query, {}))
        return Plan(works, [], len(works) > 1)

    def reply(self, plan: Plan, answers: Sequence[Mapping[str, Any]]) -> dict[str, object]:
        size = len(answers[0]["embedding"])
        if self.dimensions not in (None, size):
            raise BadInput(
                f"dimensions must be {size} or left out: only a model that was trained for it "
                "keeps its meaning in a shortened embedding"
            )
        data = []
        for index, answer in enumerate(answers):
            item = {"object": "embedding", "index": index, **answer}
            if self.is_base64:
                packed = np.array(answer["embedding"], "<f4").tobytes()
                item["embedding"] = base64.b64encode(packed).decode()
            data.append(item)
        tokens = sum(work.tokens for work in plan.works)
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": self.endpoint.name, "usage": usage}


def endpoint_for(document: object, endpoints: Mapping[str, Endpoint]) -> Endpoint:
    """The model that the request names, or else the first with the embed head."""
    if not isinstance(document, dict):
        raise BadInput("the body must be an object with 'input' and 'model'")
    if (name := document.get("model")) is None:
        name = next((x for x in endpoints if endpoints[x].head == "embed"), next(iter(endpoints)))
    if not isinstance(name, str):
        raise BadInput("'model' must be a string")
    if name not in endpoints:
        raise ModelNotFound(f"{name[:100]}. This server has: {', '.join(endpoints)}")
    return endpoints[name]


def request_of(document: Any, endpoint: Endpoint) -> Embeddings:
    if endpoint.head != "embed":
        raise BadInput(f"'{endpoint.name}' gives no embeddings; convert it with --head embed")
    if stray := next((key for key in document if key not in _KEYS), None):
        raise unknown("key", stray[:64], _KEYS)
    if (encoding := document.get("encoding_format") or "float") not in _FORMATS:
        raise BadInput("encoding_format must be float or base64")
    given = document.get("input")
    if not isinstance(given, str | list) or given == []:
        raise BadInput("'input' must be a string, or a list that is not empty")
    inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    return Embeddings(endpoint, inputs, encoding == "base64", document.get("dimensions"))
