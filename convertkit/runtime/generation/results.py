"""From prompts to results: what `Model.generate` and `Model.stream` do."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import BadInput
from . import decoding

if TYPE_CHECKING:
    from ..model import Model


def _steps(
    model: Model, prompts: Sequence[Any], truncate: bool, options: dict[str, Any]
) -> Iterator[list[list[int]]]:
    if "generation" not in model.manifest:
        raise BadInput(f"{model.folder} cannot generate; convert the model with --head generate")
    settings = model.manifest["generation"]
    return decoding.generate(
        model.library, settings, [model.text.ids(x, truncate) for x in prompts], options
    )


def generate(model: Model, text: Any, truncate: bool, options: dict[str, Any]) -> Any:
    several = (
        isinstance(text, list | tuple | np.ndarray)
        and len(text)
        and not isinstance(text[0], int | np.number)
    )
    prompts = list(text) if several else [text]
    last = deque(_steps(model, prompts, truncate, options), maxlen=1).pop()
    results = [
        model.text.decode(ids) if isinstance(x, str) else ids
        for x, ids in zip(prompts, last, strict=True)
    ]
    return results if several else results[0]


def stream(model: Model, text: str, truncate: bool, options: dict[str, Any]) -> Iterator[str]:
    shown = whole = ""
    for (ids,) in _steps(model, [text], truncate, options):
        whole = model.text.decode(ids)
        settled = whole.rstrip("\ufffd")  # a character can span tokens
        if settled.startswith(shown) and settled != shown:
            yield settled[len(shown) :]
            shown = settled
    if whole[len(shown) :]:
        yield whole[len(shown) :]
