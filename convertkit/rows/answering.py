"""Has a model answer a stream of rows, a chunk at a time, so that memory does not grow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from convertkit.errors import BadInput
from convertkit.rows.columns import Row

if TYPE_CHECKING:
    from convertkit.runtime.model import Model

BATCHES_SORTED_TOGETHER = 32


def chunks(rows: Iterator[Row], size: int) -> Iterator[list[Row]]:
    """Groups the rows. On a bad one, it yields those before it and then raises."""
    chunk: list[Row] = []
    try:
        for row in rows:
            chunk.append(row)
            if len(chunk) == size:
                yield chunk
                chunk = []
    except BadInput:
        yield chunk
        raise
    yield chunk


def answered(
    model: Model, rows: Sequence[Row], name: object, **options: Any
) -> Iterator[tuple[Row, dict[str, Any]]]:
    """Each row with its answer. On a bad text, it yields those before it and then raises."""
    from convertkit.runtime.text.predicting import BadText

    try:
        answers = model.predict([x.text for x in rows], [x.pair for x in rows], **options)
    except BadText as error:
        yield from answered(model, rows[: error.index], name, **options)
        raise BadInput(f"{name}, {rows[error.index].place}: {error.cause}") from None
    yield from zip(rows, answers, strict=True)
