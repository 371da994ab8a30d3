"""Results as Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def markdown(heads: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """A table whose first `labels` columns are text, and the others numbers."""
    rule = ["---"] * labels + ["--:"] * (len(heads) - labels)
    return "\n".join(f"| {' | '.join(line)} |" for line in (heads, rule, *rows))


def figure(value: float) -> str:
    """The value with at least three significant digits, if it is 1 or more."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
