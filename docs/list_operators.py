"""Rewrites the end of operators.md from the registry."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from convertkit.ops.registry import CONVERTERS, REFUSED

PAGE = Path(__file__).with_name("operators.md")
_LAST_WRITTEN_LINE = "writes this section from the registry.\n"


def _code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def page() -> str:
    # Operators of one family that take the same attributes share a row.
    families: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in sorted(CONVERTERS, key=lambda name: (name.lstrip("_").lower(), name)):
        entry = CONVERTERS[name]
        family = entry.function.__module__.rpartition(".")[2].replace("_", " ").capitalize()
        families[family][_code(list(entry.schema))].append(name)
    lines = ["".join(PAGE.read_text().partition(_LAST_WRITTEN_LINE)[:2])]
    lines.append(f"There are {len(CONVERTERS)} names, aliases included.")
    for family, rows in sorted(families.items()):
        lines += ["", f"### {family}", "", "| Operators | Attributes |", "|---|---|"]
        lines += [f"| {_code(names)} | {attributes} |" for attributes, names in rows.items()]
    reasons: dict[str, list[str]] = defaultdict(list)
    for name in sorted(REFUSED):
        reasons[REFUSED[name]].append(name)
    lines += [
        "",
        "### Refused by design",
        "",
        "| Operators | Not converted, because |",
        "|---|---|",
    ]
    lines += [f"| {_code(names)} | {reason} |" for reason, names in sorted(reasons.items())]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
