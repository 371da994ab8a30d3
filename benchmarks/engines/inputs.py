"""A request as the arguments that an engine takes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.engines import Request

# An input is read by the call that warms up, and so never while timed.
_stored = functools.cache(np.load)


def in_order(setup: Any, request: Request) -> list[np.ndarray]:
    """An export's one argument, or GluonNLP's."""
    if "data" in request:
        return [_stored(request["data"])]
    ids, lengths = (np.array(request[key], np.int32) for key in ("ids", "lengths"))
    if "bart" in setup.model:
        return [ids, lengths, np.array(request["shifted"], np.int32), lengths]
    return [ids, np.zeros_like(ids), lengths]


def by_name(setup: Any, request: Request) -> dict[str, np.ndarray]:
    """An export's one argument, or Transformers'."""
    if "data" in request:
        return {"data": _stored(request["data"])}
    ids = np.array(request["ids"], np.int64)
    mask = (np.arange(ids.shape[1]) < np.array(request["lengths"])[:, None]).astype(np.int64)
    decoder = (
        {"decoder_input_ids": np.array(request["shifted"], np.int64)}
        if "bart" in setup.model
        else {}
    )
    return {"input_ids": ids, "attention_mask": mask, **decoder}


def call_by_call(request: Request, answer: Callable[[list[str]], list[Any]]) -> list[Any]:
    """The answers to the request's texts, which arrive `per_call` at a time, or all at once."""
    texts = request["texts"]
    size = request.get("per_call") or len(texts)
    return [x for start in range(0, len(texts), size) for x in answer(texts[start : start + size])]
