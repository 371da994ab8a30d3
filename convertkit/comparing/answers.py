"""Runs bundles over a file of rows, and counts how their answers compare with a baseline."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from convertkit.comparing.tally import Accuracy, Agreement
from convertkit.errors import BadInput
from convertkit.rows.agreement import LEAST_AGREEMENT_BELOW_FP32, Answer, difference
from convertkit.rows.answering import BATCHES_SORTED_TOGETHER, answered, chunks
from convertkit.rows.columns import Row
from convertkit.runtime.model import Model


@dataclass
class Contender:
    """One bundle's results.

    It is compared with both the recorded answers and the first bundle's, since which is the
    baseline is known only after the last row.
    """

    name: str
    model: Model
    with_recorded: Agreement = field(default_factory=Agreement)
    with_first: Agreement = field(default_factory=Agreement)
    accuracy: Accuracy = field(default_factory=Accuracy)
    seconds: float = 0.0

    @property
    def agreement(self) -> Agreement:
        return self.with_recorded if self.with_recorded.rows else self.with_first


@dataclass
class Comparison:
    file: str
    contenders: Sequence[Contender]
    least_agreement: float | None  # as the user set it
    rows: int = 0
    recorded_accuracy: Accuracy = field(default_factory=Accuracy)

    @property
    def has_recorded(self) -> bool:
        return self.contenders[0].with_recorded.rows > 0

    @property
    def baseline(self) -> str:
        return "the recorded answers" if self.has_recorded else self.contenders[0].name

    def needed(self, contender: Contender) -> float:
        if self.least_agreement is not None:
            return self.least_agreement
        return 1 if contender.model.manifest["precision"] == "fp32" else LEAST_AGREEMENT_BELOW_FP32

    def passes(self, contender: Contender) -> bool:
        return round(contender.agreement.share, 12) >= self.needed(contender)

    def add(self, row: Row, answers: Sequence[Answer]) -> None:
        self.rows += 1
        for contender, answer in zip(self.contenders, answers, strict=True):
            if (found := difference(answers[0], answer)) is None:
                raise BadInput(f"{contender.name} has another head than {self.contenders[0].name}")
            contender.with_first.add(row, answers[0], answer, found)
            if found := difference(row.recorded, answer):
                contender.with_recorded.add(row, row.recorded, answer, found)
            if row.gold is not None:
                contender.accuracy.add(row.gold, answer, answer)
        if row.gold is not None and difference(row.recorded, answers[0]):
            self.recorded_accuracy.add(row.gold, row.recorded, answers[0])

    def _figures(self, contender: Contender) -> dict[str, Any]:
        agreement = contender.agreement
        return {
            "bundle": contender.name,
            "precision": contender.model.manifest["precision"],
            "ok": self.passes(contender),
            "agreement": agreement.share,
            "min_agreement": self.needed(contender),
            "compared": agreement.rows,
            **_accuracy(contender.accuracy),
            "largest_change": agreement.largest_change,
            "texts_per_second": self.rows / contender.seconds,
            "changed": agreement.changed,  # an array, which takes a quarter of a list's memory
            "changes": [asdict(change) for change in agreement.changes],
        }

    def document(self) -> dict[str, Any]:
        """The figures, as `compare --json` prints them."""
        baseline = {"name": self.baseline, **_accuracy(self.recorded_accuracy)}
        return {
            "ok": all(map(self.passes, self.contenders)),
            "file": self.file,
            "rows": self.rows,
            "baseline": baseline,
            "bundles": [self._figures(contender) for contender in self.contenders],
        }


def _accuracy(accuracy: Accuracy) -> dict[str, float]:
    figures = {"accuracy": accuracy.share, "correlation": accuracy.correlation}
    return {name: value for name, value in figures.items() if value is not None}


def compare(
    comparison: Comparison,
    rows: Iterator[Row],
    batch_size: int,
    truncate: bool,
    advance: Callable[[int], None],
) -> None:
    """Runs the rows through the bundles, which take turns so that load slows them alike."""
    name, options = comparison.file, {"batch_size": batch_size, "truncate": truncate}
    for chunk in filter(None, chunks(rows, batch_size * BATCHES_SORTED_TOGETHER)):
        columns = []
        for contender in comparison.contenders:
            if not comparison.rows:  # the first call reads the weights from disk
                list(answered(contender.model, chunk[:1], name, **options))
            started = time.perf_counter()
            columns.append([x for _, x in answered(contender.model, chunk, name, **options)])
            contender.seconds += time.perf_counter() - started
        for row, *answers in zip(chunk, *columns, strict=True):
            try:
                comparison.add(row, answers)
            except BadInput as error:
                raise BadInput(f"{name}, {row.place}: {error}") from None
        advance(comparison.rows)
    if not comparison.rows:
        raise BadInput(f"{name} holds no text")
    only = comparison.contenders[0]
    has_gold = only.accuracy.rows or only.accuracy.correlation is not None
    if len(comparison.contenders) == 1 and not (comparison.has_recorded or has_gold):
        raise BadInput(
            f"there is nothing to compare {only.name} with: {name} has no recorded answers, such "
            "as a column named label. Add them, give a second bundle, or name a --gold-column."
        )
