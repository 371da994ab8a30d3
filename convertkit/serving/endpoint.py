"""A loaded, warm model behind its queue."""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from convertkit.runtime.errors import BadInput, unknown
from convertkit.runtime.generation.options import GENERATION_KEYS, UNSUPPORTED_KEYS
from convertkit.runtime.generation.sockeye import SOCKEYE_KEYS
from convertkit.runtime.generation.translation import TRANSLATION_KEYS
from convertkit.runtime.model import Model
from convertkit.runtime.text import predicting
from convertkit.runtime.text.batches import Batcher
from convertkit.runtime.text.predicting import BadText, Query
from convertkit.serving import arrays
from convertkit.serving.batching import Budget
from convertkit.serving.bodies import BodyReader
from convertkit.serving.limits import Limits
from convertkit.serving.metrics import Metrics
from convertkit.serving.questions import Keys, Question, question
from convertkit.serving.queueing import Failed, Queue, Work

_OPTION_NAMES = frozenset((*GENERATION_KEYS, *TRANSLATION_KEYS, *SOCKEYE_KEYS))
# On a CPU, reading the weights once takes about as long as 16 tokens do.
_CPU_BUDGET = Budget(tokens=1024, texts=32, call_cost=16)
# A GPU's launches, or a decoder's steps, cost nearly as much for one text as for many.
_WIDE_BUDGET = Budget(tokens=16384, texts=32, call_cost=1024)
_USUAL_NEW_TOKENS = 64  # counted against the budget where a request names no length


@dataclass(frozen=True)
class Plan:
    """What one request wants of the model."""

    works: list[Work]
    questions: list[Question]  # one for each work, unless the request gives arrays or ids
    is_list: bool


class _Abandoned(Exception):
    """The client of a stream has left."""


def _budget(model: Model, takes_text: bool) -> Budget:
    manifest = model.upgraded_manifest
    if manifest["target"]["device"] != "cpu" or "generation" in manifest:
        return _WIDE_BUDGET
    packed = Batcher(model.text).token_budget(model.library.threads) if takes_text else None
    return replace(_CPU_BUDGET, tokens=packed, pays_for_padding=False) if packed else _CPU_BUDGET


class Endpoint:
    def __init__(
        self,
        name: str,
        model: Model,
        *,
        replicas: int,
        truncate: bool,
        keys: Keys,
        limits: Limits,
        metrics: Metrics,
    ) -> None:
        self.name, self.model, self.head = name, model, predicting.head_of(model.text)
        self.truncate, self.limits, self._keys = truncate, limits, keys
        self._manifest = model.upgraded_manifest
        self.needs_pair = self.head == "qa" or bool(model.text.pair_inputs)
        self._bodies = BodyReader(keys, limits, self.needs_pair)
        self._generation = self._manifest.get("generation")
        self._why_no_text: str | None = None
        try:
            predicting.check_ready(model.text)
        except BadInput as error:
            self._why_no_text = str(error).replace(str(model.folder), f"'{name}'", 1)
        with ThreadPoolExecutor(replicas) as pool:
            list(pool.map(lambda _: self._warm(), range(replicas)))
        budget = _budget(model, takes_text=self._why_no_text is None)
        self.queue = Queue(budget, limits, metrics.of_queue(name), replicas)

    def _warm(self) -> None:
        """Reads the weights in and starts the threads. A model may refuse made-up inputs."""
        with suppress(BadInput):
            self.model(*arrays.trial_inputs(self._manifest))
        options: dict[str, Any] = {}
        if self._generation:
            is_transformers = self._generation["search"] == "transformers"
            options["max_new_tokens" if is_transformers else "max_length"] = 2
        with suppress(BadInput):
            self.model.predict("a", "a" if self.needs_pair else None, truncate=True, **options)

    def check_takes_text(self) -> None:
        if self._why_no_text:
            raise BadInput(f'{self._why_no_text} Or send {{"inputs": {{NAME: nested lists}}}}.')

    def plan(self, body: bytes, content_type: str) -> Plan:
        """Checks and tokenises a request, so that most faults are found before the queue."""
        document = self._bodies.document(body, content_type)
        if (
            isinstance(document, dict)
            and "inputs" in document
            and not self._keys.names_text(document)
        ):
            values = arrays.checked(self._manifest, document["inputs"], self.limits)
            # Rows of arrays may depend on each other, so they never share a batch.
            return Plan([Work(values, 0, self._run_arrays, None)], [], is_list=False)
        self.check_takes_text()
        records = document if isinstance(document, list) else [document]
        self.limits.check_count(len(records))
        plan, windows = Plan([], [], isinstance(document, list)), 0
        for number, record in enumerate(records):
            with numbered(number, plan.is_list):
                asked = question(record, self._keys, _OPTION_NAMES if self._generation else ())
                self._check_options(asked.options)
                truncate = self.truncate if asked.truncate is None else asked.truncate
                query = predicting.query(self.model.text, asked.text, asked.pair, truncate)
            self.limits.check_passage(len(query.windows))
            windows += len(query.windows)
            self.limits.check_count(windows, "windows of passages")
            plan.questions.append(asked)
            plan.works.append(self.work(query, asked.options))
        return plan

    def _check_options(self, options: dict[str, Any]) -> None:
        for name in options:
            if not self._generation:
                raise BadInput(f"the option '{name}' is only for the generate head")
            known = (_OPTION_NAMES, UNSUPPORTED_KEYS, self._generation["defaults"])
            if not any(name in names for names in known):
                raise unknown("generation option", name[:64], sorted(_OPTION_NAMES))
        if options:
            self.limits.check_options(options)

    def work(self, query: Query, options: dict[str, Any]) -> Work:
        tokens = sum(len(window.item.ids) for window in query.windows)
        if not self._generation:
            return Work(query, tokens, self._run_texts, "")
        chosen = self._generation["defaults"] | options

        def largest(*names: str) -> int:
            return max((x for name in names if isinstance(x := chosen.get(name), int)), default=0)

        tokens += max(largest("max_new_tokens", "max_length"), 0) or _USUAL_NEW_TOKENS
        tokens *= max(largest("num_beams", "num_return_sequences"), 1)
        run = functools.partial(self._run_texts, options=options)
        return Work(query, tokens, run, json.dumps(options, sort_keys=True))

    def _run_texts(self, batch: Sequence[Work], options: dict[str, Any] | None = None) -> list[Any]:
        return self.model.predict([work.payload for work in batch], **options or {})

    def _run_arrays(self, batch: Sequence[Work]) -> list[Any]:
        (work,) = batch
        outputs = zip(self._manifest["outputs"], self.model(*work.payload), strict=True)
        return [{"outputs": {spec["name"]: array.tolist() for spec, array in outputs}}]

    def streamed(self, plan: Plan, emit: Callable[[str], None]) -> Plan:
        """The same request, which also calls `emit` on the event loop with each piece of text."""
        if not self._generation or len(plan.questions) != 1:
            raise BadInput("only one text at a time, for the generate head, can be streamed")
        (asked,), query, loop = plan.questions, plan.works[0].payload, asyncio.get_running_loop()

        def run(batch: Sequence[Work]) -> list[Any]:
            pieces = []
            for piece in self.model.stream(query.text, truncate=True, **asked.options):
                if batch[0].ticket.done.done():
                    raise _Abandoned
                pieces.append(piece)
                loop.call_soon_threadsafe(emit, piece)
            return [query.marked({"text": "".join(pieces)})]

        return Plan([Work(query, 0, run, None)], plan.questions, is_list=False)

    async def answers(self, plan: Plan) -> list[dict[str, Any]]:
        try:
            results = await self.queue.results(plan.works)
        except Failed as failed:
            with numbered(failed.number, plan.is_list):
                raise failed.error from None
        for number, asked in enumerate(plan.questions):
            if asked.id is not None:
                results[number] = {"id": asked.id} | results[number]
        return results


@contextmanager
def numbered(number: int, is_list: bool) -> Iterator[None]:
    """Says in an error which text of a list is at fault."""
    try:
        yield
    except BadInput as error:
        raise BadText(number, str(error), is_list) from None
