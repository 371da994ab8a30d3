"""One model's queue. Its threads form each batch from whatever is waiting, and never wait for more.

Requests take turns, so one of many texts does not hold up those behind it.
"""

from __future__ import annotations

import asyncio
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from convertkit.serving.batching import Budget, choose
from convertkit.serving.errors import Refusal
from convertkit.serving.limits import Limits
from convertkit.serving.metrics import QueueMetrics

_MOST_CANDIDATES = 256  # the texts that one batch is chosen from
_FULL_REQUESTS = 16  # a queue is also full with the texts of this many requests of the largest size


@dataclass(eq=False)
class Work:
    """One text of a request, or all its arrays."""

    payload: Any
    tokens: int
    run: Callable[[Sequence[Work]], Sequence[object]]  # gives the result of each work of a batch
    group: Hashable  # works share a batch only if this is equal, and not None
    ticket: Ticket = field(init=False)
    number: int = field(init=False)  # in its request


class Failed(Exception):
    """The work with this number raised `error`."""

    def __init__(self, number: int, error: Exception) -> None:
        self.number, self.error = number, error


class Ticket:
    """A request in the queue. Cancelling `done`, the future of its results, drops it."""

    def __init__(self, works: Sequence[Work]) -> None:
        self.done: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()
        self.queued_at: float | None = time.perf_counter()  # None once some of it has started
        self.waiting = sorted(works, key=lambda work: -work.tokens)
        self._results: list[Any] = [None] * len(works)
        self._missing = len(works)
        for number, work in enumerate(works):
            work.ticket, work.number = self, number

    def deliver(self, number: int, result: object) -> None:
        """Takes one work's result, or its `Failed`. It runs on the event loop."""
        if self.done.done():
            return
        if isinstance(result, Failed):
            self.done.set_exception(result)
            return
        self._results[number] = result
        self._missing -= 1
        if not self._missing:
            self.done.set_result(self._results)


def _deliver(work: Work, result: object) -> None:
    with suppress(RuntimeError):  # the event loop has closed, so nobody waits
        work.ticket.done.get_loop().call_soon_threadsafe(work.ticket.deliver, work.number, result)


class Queue:
    """`workers` batches run at once. All methods but the workers' own are for the event loop."""

    def __init__(self, budget: Budget, limits: Limits, metrics: QueueMetrics, workers: int) -> None:
        self._budget, self._limits, self._metrics = budget, limits, metrics
        self._tickets: deque[Ticket] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._is_closed = False
        self._accepted = self._texts = 0
        metrics.length.set_function(lambda: self._accepted)
        for _ in range(workers):
            threading.Thread(target=self._work, name="convertkit-queue", daemon=True).start()

    @contextmanager
    def place(self) -> Iterator[None]:
        """Holds a request's place from before it is parsed until it is answered."""
        limits = self._limits
        if self._accepted >= limits.max_queue or self._texts >= _FULL_REQUESTS * limits.max_texts:
            raise Refusal(503, "the model's queue is full; try again later")
        self._accepted += 1
        try:
            yield
        finally:
            self._accepted -= 1

    async def results(self, works: Sequence[Work]) -> list[Any]:
        """The result of each work, or `Failed`. If the caller is cancelled, the rest never runs."""
        if not works:
            return []
        ticket = Ticket(works)
        self._texts += len(works)
        with self._changed:
            self._tickets.append(ticket)
            self._changed.notify()
        try:
            return await ticket.done
        finally:
            self._texts -= len(works)
            with self._changed:
                if ticket.waiting:
                    ticket.waiting = []
                    self._tickets.remove(ticket)

    def close(self) -> None:
        """Lets the workers end, once nothing is waiting."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while batch := self._next_batch():
            self._metrics.batch_size.observe(len(batch))
            self._run(batch)
            del batch  # an idle server keeps no text

    def _next_batch(self) -> list[Work]:
        with self._changed:
            self._changed.wait_for(lambda: self._tickets or self._is_closed)
            if not self._tickets:
                return []
            candidates = list(itertools.islice(self._candidates(), _MOST_CANDIDATES))
            batch = [candidates[n] for n in choose([x.tokens for x in candidates], self._budget)]
            self._tickets.rotate(-1)
            for work in batch:
                self._take(work)
            if self._tickets:
                self._changed.notify()
        return batch

    def _candidates(self) -> Iterator[Work]:
        """The work whose turn it is, and then those that could share its batch."""
        first = self._tickets[0].waiting[0]
        if first.group is None:
            return iter([first])
        nearest = (x for ticket in self._tickets for x in ticket.waiting[: self._budget.texts])
        return (work for work in nearest if work.group == first.group)

    def _take(self, work: Work) -> None:
        ticket = work.ticket
        ticket.waiting.remove(work)
        if not ticket.waiting:
            self._tickets.remove(ticket)
        if ticket.queued_at is not None:
            self._metrics.wait.observe(time.perf_counter() - ticket.queued_at)
            ticket.queued_at = None

    def _run(self, batch: list[Work]) -> None:
        """Runs a batch. If it fails, its halves run apart, until the work at fault is alone."""
        if not (batch := [work for work in batch if not work.ticket.done.done()]):
            return
        try:
            answered = list(zip(batch, batch[0].run(batch), strict=True))
        except Exception as error:
            answered = [(batch[0], Failed(batch[0].number, error))] if len(batch) == 1 else []
        for work, result in answered:
            _deliver(work, result)
        if not answered:
            self._run(batch[: len(batch) // 2])
            self._run(batch[len(batch) // 2 :])
