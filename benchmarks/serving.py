"""`convertkit serve` beside `predict` on the same classifier. They take turns.

Many clients that each send single texts are held to one call of `predict` on all the texts, and one
client to a call for each text. The clients run on the same machine.
"""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import convertkit
from benchmarks.harness import bundles, load, mms, workers, workloads
from benchmarks.harness.tables import figure, markdown
from benchmarks.harness.texts import mixed_texts
from convertkit.runtime.model import Model

_TEXTS_ONE_BY_ONE = 100
_PAUSE = 0.3  # seconds before a turn, in which the threads of the last one stop spinning
PREDICT, OURS = "predict", "convertkit serve"


@dataclass
class Figures:
    """One engine's. `many` gives answers, and `one` each text's seconds."""

    many: Callable[[Sequence[str]], list[object]]
    one: Callable[[Sequence[str]], list[float]]
    rates: list[float] = field(default_factory=list)
    latencies: list[list[float]] = field(default_factory=list)
    answers: list[object] = field(default_factory=list)

    def take_turn(self, texts: Sequence[str]) -> None:
        time.sleep(_PAUSE)
        started = time.perf_counter()
        self.answers = self.many(texts)
        self.rates.append(len(texts) / (time.perf_counter() - started))
        self.latencies.append(self.one(texts[:_TEXTS_ONE_BY_ONE]))

    @property
    def ms(self) -> list[float]:
        """Each text's median time alone."""
        return [1000 * statistics.median(times) for times in zip(*self.latencies, strict=True)]


def in_process(model: Model) -> Figures:
    def timed(text: str) -> float:
        started = time.perf_counter()
        model.predict(text)
        return time.perf_counter() - started

    return Figures(model.predict, lambda texts: list(map(timed, texts)))


def over_http(url: str, clients: int) -> Figures:
    return Figures(
        lambda texts: [json.loads(x.content) for x in load.send(url, texts, clients).replies],
        lambda texts: [x.seconds for x in load.send(url, texts, 1).replies],
    )


def _label(answer: object) -> object:
    return answer.get("label") if isinstance(answer, dict) else None


def race(engines: dict[str, Figures], texts: Sequence[str], rounds: int) -> str:
    """A table of the engines, each beside the first."""
    for engine in engines.values():
        engine.many(texts[:64])
    for _ in range(rounds):
        for engine in engines.values():
            engine.take_turn(texts)
    first, lines = next(iter(engines.values())), []
    for name, engine in engines.items():
        shares = (a / b for a, b in zip(engine.rates, first.rates, strict=True))
        added = (a - b for a, b in zip(engine.ms, first.ms, strict=True))
        labels = zip(map(_label, engine.answers), map(_label, first.answers), strict=True)
        lines.append(
            [
                name,
                figure(statistics.median(engine.rates)),
                f"{statistics.median(shares):.2f}",
                figure(statistics.median(engine.ms)),
                f"{statistics.median(added):.2f}",
                str(sum(ours != theirs for ours, theirs in labels)),
            ]
        )
    heads = ["Engine", "Texts a second", "Share", "One client, ms", "Added, ms", "Other labels"]
    return markdown(heads, lines)


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = workers.parser(description)
    arguments.set_defaults(rounds=3)
    arguments.add_argument(
        "--texts", type=bundles.texts_of, metavar="FILE", help="in place of made-up texts"
    )
    arguments.add_argument("--clients", type=int, default=32)
    return arguments


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("bundle", nargs="?", type=Path, help="by default DistilBERT for SST-2")
    arguments.add_argument(
        "--url",
        action="append",
        default=[],
        help='of a server that you started, to race as well. It is posted {"text": ...}.',
    )
    arguments.add_argument(
        "--mms",
        metavar="PYTHON",
        help="an interpreter that has requirements-mms.txt. Races Multi Model Server as well, "
        "and the model is then a GluonNLP BERT-base with random weights.",
    )
    options = arguments.parse_args()
    if options.mms and options.bundle:
        arguments.error("--mms brings its own model, so leave out the bundle")
    if (bundle := options.bundle) is None:
        bundles.prepare(options)
        options.rows = [mms.BERT] if options.mms else workloads.named("predict-fp32")
        (bundle,) = bundles.build(options, options.work).values()
    texts = options.texts or mixed_texts(1000)
    with ExitStack() as servers:
        others = {url: url for url in options.url}
        if options.mms:
            setting = mms.fastest(options, texts)
            peer = f"Multi Model Server, {setting}"
            others[peer] = servers.enter_context(mms.served(options, setting))
        url, _ = servers.enter_context(load.served(bundle.resolve(), "--threads", options.threads))
        engines = {PREDICT: in_process(convertkit.load(bundle, options.threads))}
        engines[OURS] = over_http(url, options.clients)
        engines |= {name: over_http(other, options.clients) for name, other in others.items()}
        table = race(engines, texts, options.rounds)
    if options.mms:
        table += "\n\n" + mms.check_answers(engines[OURS].answers, engines[peer].answers)
    print(table)
