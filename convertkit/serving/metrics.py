"""Prometheus's metrics. No label's value comes from a request, so the series are few."""

from __future__ import annotations

from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_TEXTS = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class QueueMetrics:
    wait: Histogram
    batch_size: Histogram
    length: Gauge


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str) -> Counter:
            return Counter(name, meaning, ["model", "status"], "convertkit", registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(
                name, meaning, ["model"], "convertkit", registry=registry, buckets=buckets
            )

        self._requests = counter("requests", "Requests for answers. 499 is a client that left.")
        self._errors = counter("errors", "Those requests that got no answer.")
        self._latency = histogram("request_seconds", "From a request to its answer.", _SECONDS)
        self._wait = histogram("queue_seconds", "Until a request's first batch.", _SECONDS)
        self._batch_size = histogram("batch_size", "The texts of a batch.", _TEXTS)
        self._length = Gauge(
            "convertkit_queue_length", "Requests not yet answered.", ["model"], registry=registry
        )

    def of_queue(self, model: str) -> QueueMetrics:
        return QueueMetrics(
            self._wait.labels(model), self._batch_size.labels(model), self._length.labels(model)
        )

    def record(self, model: str, status: int, seconds: float) -> None:
        """`model` is the name of a loaded model, or empty."""
        self._requests.labels(model, status).inc()
        if status < 400:
            self._latency.labels(model).observe(seconds)
        else:
            self._errors.labels(model, status).inc()
