"""`Model.predict`: tokenises, sorts by length, runs batches, and gives the results in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import host
from ..errors import BadInput
from ..format.schema import Head
from . import answering, heads
from .arguments import is_one_text, paired
from .batches import Batcher, Outputs
from .buckets import BucketedBatch
from .heads import Result
from .tagging import tags
from .tokenizing import Encoded, Text
from .windows import Window, windows

# Runs the model on a batch's inputs. The first flag says that their shapes will come again, and
# the second that the outputs' `skippable` positions will not be read.
Run = Callable[[dict[str, np.ndarray], bool, bool], Sequence[np.ndarray]]
Generate = Callable[..., Any]  # `Model.generate`

HEADS: tuple[Head, ...] = ("classify", "tag", "qa", "embed", "lm", "generate")
_WHOLE_TEXT: dict[str, Callable[[Text, Encoded, Outputs], Result]] = {
    "classify": heads.classification,
    "embed": heads.embedding,
    "lm": heads.tokens,
    "generate": heads.tokens,
}


class BadText(BadInput):
    """One text of several is at fault."""

    def __init__(self, index: int, cause: str, several: bool) -> None:
        super().__init__(f"text {index + 1}: {cause}" if several else cause)
        self.index, self.cause = index, cause


@dataclass(frozen=True)
class Runner:
    """What `predict` needs of a loaded model."""

    run: Run
    generate: Generate
    threads: int  # of one call


@dataclass(frozen=True)
class Query:
    """One text with its encoded windows. Only a long passage has more than one."""

    text: str
    pair: str | None
    windows: list[Window]

    def marked(self, answer: Result) -> Result:
        """The answer, which says so if it is to a text that was cut."""
        return answer | {"truncated": True} if self.windows[0].item.truncated else answer


def head_of(reader: Text) -> Head | None:
    return reader.manifest["source"].get("head")


def query(
    reader: Text, text: str, pair: str | None, truncate: bool = False, whole: bool = False
) -> Query:
    """Encodes a text and its pair. With `whole`, a passage has to fit one window."""
    head = head_of(reader)
    if head == "qa" and not whole:
        return Query(text, pair, windows(reader, text, pair, truncate))
    if pair is not None and head in ("tag", "generate"):
        raise BadInput(f"the {head} head takes no pair")
    return Query(text, pair, [Window(reader.encoded(text, pair, truncate), 0)])


def read_window(reader: Text, asked: Query, window: Window, outputs: Outputs) -> Any:
    """Reduces one window's outputs to its answer, so that the arrays can be freed."""
    head = head_of(reader)
    if head == "qa":
        return answering.read(reader, window, outputs)
    if head == "tag":
        return tags(reader, asked.text, window.item, outputs)
    return _WHOLE_TEXT[str(head)](reader, window.item, outputs)


def result(reader: Text, asked: Query, readings: Sequence[Any]) -> Result:
    if head_of(reader) == "qa":
        return asked.marked(answering.answer(reader, str(asked.pair), readings))
    return asked.marked(readings[0])


def _scored(
    reader: Text, runner: Runner, queries: Sequence[Query], batch_size: int
) -> list[Result]:
    batcher = Batcher(reader)
    tokens, skips = batcher.token_budget(runner.threads), batcher.may_skip_outputs()
    parts = [(n, window) for n, asked in enumerate(queries) for window in asked.windows]
    readings: list[list[Any]] = [[] for _ in queries]
    for group in batcher.batches([window.item for _, window in parts], batch_size, tokens):
        items = [parts[n][1].item for n in group]
        most = batcher.most_texts(items[0], batch_size)
        padded = BucketedBatch(batcher, batcher.inputs(items), most)
        outputs = padded.trimmed(runner.run(padded.inputs, padded.recurs, skips))
        for row, (n, window) in enumerate(parts[n] for n in group):
            readings[n].append(read_window(reader, queries[n], window, batcher.row(outputs, row)))
    return [result(reader, *pair) for pair in zip(queries, readings, strict=True)]


def _generated(
    generate: Generate, queries: Sequence[Query], batch_size: int, options: dict[str, Any]
) -> list[Result]:
    order = sorted(range(len(queries)), key=lambda n: -len(queries[n].windows[0].item.ids))
    results: dict[int, Result] = {}
    for start in range(0, len(order), batch_size):
        group = order[start : start + batch_size]
        made = generate([queries[n].text for n in group], truncate=True, **options)
        for n, text in zip(group, made, strict=True):
            results[n] = queries[n].marked(
                {"text": text} if isinstance(text, str) else {"text": text[0], "texts": text}
            )
    return [results[n] for n in range(len(queries))]


class OneBatch:
    """Texts that run together whatever their lengths, for a caller that wants the arrays too."""

    def __init__(self, reader: Text, texts: Sequence[str], pairs: Sequence[str] | None) -> None:
        self.reader, self.batcher = reader, Batcher(reader)
        self.queries = []
        for text, pair in paired(texts, pairs):
            if head_of(reader) == "qa" and pair is None:  # the answer is then sought in the text
                item = reader.encoded(text)
                self.queries.append(
                    Query(text, text, [Window(replace(item, second=item.first), 0)])
                )
            else:
                asked = query(reader, text, pair, whole="max_seq_length" not in reader.settings)
                if len(asked.windows) > 1:
                    raise BadInput("the passage needs several windows, so answer it with predict")
                self.queries.append(asked)

    def inputs(self) -> dict[str, np.ndarray]:
        return self.batcher.inputs([asked.windows[0].item for asked in self.queries])

    def read(self, outputs: Sequence[np.ndarray]) -> list[Result]:
        if head_of(self.reader) not in HEADS:
            return []
        readings = (
            read_window(self.reader, asked, asked.windows[0], self.batcher.row(outputs, n))
            for n, asked in enumerate(self.queries)
        )
        return [result(self.reader, x, [y]) for x, y in zip(self.queries, readings, strict=True)]


def check_ready(reader: Text) -> None:
    """Raises if the bundle cannot answer texts at all, before an error could name a text."""
    if (head := head_of(reader)) not in HEADS:
        has = f"the {head} head" if head else "no known head"
        raise BadInput(
            f"{reader.folder} has {has}, so it gives arrays and no answers. "
            f"Convert the model with the --head that it has, of: {', '.join(HEADS)}."
        )
    reader.room(paired=False)


def predict(
    reader: Text,
    runner: Runner,
    texts: Any,
    pairs: Any,
    batch_size: int,
    truncate: bool,
    options: dict[str, Any],
) -> Any:
    check_ready(reader)
    batch_size = host.whole_number("batch_size", batch_size, 1)
    generates = head_of(reader) == "generate"
    if options and not generates:
        raise BadInput(f"the option '{next(iter(options))}' is only for the generate head")
    single = is_one_text(texts)
    queries = []
    for index, (text, pair) in enumerate(paired(texts, pairs)):
        try:
            # A server tokenises each text as it arrives, to know its length.
            queries.append(text if isinstance(text, Query) else query(reader, text, pair, truncate))
        except BadInput as error:
            raise BadText(index, str(error), not single) from None
    results = (
        _generated(runner.generate, queries, batch_size, options)
        if generates
        else _scored(reader, runner, queries, batch_size)
    )
    return results[0] if single else results
