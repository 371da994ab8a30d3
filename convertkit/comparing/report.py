"""A comparison as a table, and as one HTML page that needs nothing beside it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from convertkit.comparing.answers import Comparison, Contender
from convertkit.comparing.tally import Point

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.2rem; margin-top: 2.5rem }
.table { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #d0d7de; text-align: left;
         vertical-align: top; white-space: pre-wrap; unicode-bidi: plaintext }
.figures :is(td, th):nth-child(n+3), .changes :is(td, th):first-child {
         text-align: right; font-variant-numeric: tabular-nums }
.changes td:nth-child(n+2) { overflow-wrap: break-word; max-width: 34rem }
.passed { color: #1a7f37 } .failed { color: #cf222e } figure { margin: 1rem 0 }
figcaption { color: #59636e } svg { max-width: 100% } .frame { fill: none; stroke: #d0d7de }
svg text { font-size: 12px; fill: #59636e; text-anchor: middle } svg .left { text-anchor: end }
"""
_SIDE, _MARGIN = 300, 52  # of the plot, in pixels
_KEPT, _CHANGED = "#0969da", "#cf222e"


def summary_table(document: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The columns and rows of the figures, from `Comparison.document`."""
    bundles, baseline = document["bundles"], document["baseline"]
    formats = {
        "agreement": ("Agreement", "{:.2%}"),
        "changed": ("Changed rows", "{:,}"),
        "accuracy": ("Accuracy", "{:.2%}"),
        "correlation": ("Correlation", "{:.4f}"),
        "largest_change": ("Largest change", "{:.2g}"),
        "texts_per_second": ("Texts/s", "{:,.1f}"),
    }
    keys = [key for key in formats if any(x.get(key) is not None for x in bundles)]
    figures = [x | {"changed": len(x["changed"])} for x in bundles]
    if len(baseline) > 1:
        figures.insert(0, baseline | {"bundle": "recorded", "precision": ""})
    rows = [
        [x["bundle"], x["precision"]]
        + ["" if x.get(key) is None else formats[key][1].format(x[key]) for key in keys]
        for x in figures
    ]
    return ["Bundle", "Precision", *(formats[key][0] for key in keys)], rows


def verdict(comparison: Comparison, contender: Contender) -> str:
    agreement = contender.agreement
    same = agreement.rows - len(agreement.changed)
    meets = "meets" if comparison.passes(contender) else "is under"
    return (
        f"{contender.name} agrees with {comparison.baseline} in {same:,} of {agreement.rows:,} "
        f"rows, which {meets} the {comparison.needed(contender):.4g} that is needed."
    )


def compared(comparison: Comparison) -> Sequence[Contender]:
    """The bundles other than the baseline."""
    return comparison.contenders[0 if comparison.has_recorded else 1 :]


def _table(kind: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cells(tag: str, values: Sequence[object]) -> str:
        texts = ("" if x is None else escape(str(x)) for x in values)
        return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

    body = "\n".join(cells("td", row) for row in rows)
    return f'<div class="table"><table class="{kind}">{cells("th", columns)}\n{body}</table></div>'


def _plot(points: Sequence[Point]) -> str:
    """A scatter plot of new scores against old ones. Unchanged scores lie on the diagonal."""
    points = [x for x in points if math.isfinite(x.old) and math.isfinite(x.new)]
    if not (values := [value for x in points for value in (x.old, x.new)]):
        return ""
    low, high = min(values), max(values)
    if (low >= 0 and high <= 1) or low == high:
        low, high = min(low, 0), max(high, 1)

    def across(value: float) -> float:
        return round(_MARGIN + (value - low) / (high - low) * _SIDE, 1)

    def up(value: float) -> float:
        return round(10 + (high - value) / (high - low) * _SIDE, 1)

    middle = (low + high) / 2
    parts = [
        f'<rect x="{_MARGIN}" y="10" width="{_SIDE}" height="{_SIDE}" class="frame"/>',
        f'<path d="M{across(low)} {up(low)}L{across(high)} {up(high)}" class="frame"/>',
        f'<text x="{across(middle)}" y="{_SIDE + 46}">Old score</text>',
        f'<text transform="translate(12 {up(middle)}) rotate(-90)">New score</text>',
    ]
    for x in (low, middle, high):
        parts.append(f'<text x="{across(x)}" y="{_SIDE + 28}">{x:.3g}</text>')
        parts.append(f'<text x="{_MARGIN - 6}" y="{up(x) + 4}" class="left">{x:.3g}</text>')
    for point in sorted(points, key=lambda x: not x.agrees):
        look = (
            f'r="2.5" fill="{_KEPT}" opacity=".4"' if point.agrees else f'r="4" fill="{_CHANGED}"'
        )
        parts.append(f'<circle cx="{across(point.old)}" cy="{up(point.new)}" {look}/>')
    size = f'width="{_SIDE + _MARGIN + 20}" viewBox="0 0 {_SIDE + _MARGIN + 20} {_SIDE + _MARGIN}"'
    return (
        f'<figure><svg role="img" aria-label="Old against new scores" {size}>{"".join(parts)}</svg>'
        f"<figcaption>One score from each of {len(points):,} rows. "
        "Large red points are changed answers.</figcaption></figure>"
    )


def _changes(contender: Contender) -> str:
    changes, count = contender.agreement.changes, len(contender.agreement.changed)
    if not changes:
        return ""
    titles = {"row": "Row", "id": "Id", "text": "Text", "pair": "Pair"}
    titles |= {"old": "Old answer", "new": "New answer", "gold": "True answer"}
    keys = [key for key in titles if any(getattr(x, key) is not None for x in changes)]
    rows = ([getattr(change, key) for key in keys] for change in changes)
    more = (
        f"<p>These are the first {len(changes):,} of {count:,}.</p>" if count > len(changes) else ""
    )
    return _table("changes", [titles[key] for key in keys], rows) + more


def page(comparison: Comparison) -> str:
    title = escape(f"Answers to {comparison.file}")
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
        """style-src 'unsafe-inline'">""",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        f"<p>{comparison.rows:,} rows. The baseline is {escape(comparison.baseline)}.</p>",
        _table("figures", *summary_table(comparison.document())),
    ]
    for contender in compared(comparison):
        outcome = "passed" if comparison.passes(contender) else "failed"
        parts += [
            f"<h2>{escape(contender.name)}</h2>",
            f'<p class="{outcome}">{escape(verdict(comparison, contender))}</p>',
            _plot(contender.agreement.points),
            _changes(contender),
        ]
    return "\n".join(parts) + "\n</html>\n"
