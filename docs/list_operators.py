"""Rewrites the end of operators.md from the registry."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from convertkit.ops.registry import BUILT_IN, REFUSED

PAGE = Path(__file__).with_name("operators.md")
_LAST_WRITTEN_LINE = "writes this section from the registry.\n"
_TITLES = {
    "control_flow": "Control flow",
    "elementwise": "Elementwise",
    "linalg": "Linear algebra",
    "nn": "Neural networks",
    "onednn": "Fused by oneDNN",
    "quantized": "Quantised",
    "reduction": "Reductions",
    "tensor": "Tensors",
    "vision": "Vision",
}


def _code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def page() -> str:
    # Operators of one file that take the same attributes share a row.
    families: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in sorted(BUILT_IN, key=lambda name: (name.lstrip("_").lower(), name)):
        entry = BUILT_IN[name]
        path = entry.function.__module__.removeprefix("convertkit.ops.").split(".")
        families[path[0]][path[-1], _code(list(entry.schema))].append(name)
    lines = ["".join(PAGE.read_text().partition(_LAST_WRITTEN_LINE)[:2])]
    lines.append(f"There are {len(BUILT_IN)} names, aliases included.")
    for family, rows in sorted(families.items()):
        lines += ["", f"### {_TITLES[family]}", "", "| File | Operators | Attributes |"]
        lines.append("|---|---|---|")
        for (file, attributes), names in sorted(rows.items(), key=lambda row: row[0][0]):
            lines.append(f"| {file} | {_code(names)} | {attributes} |")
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
