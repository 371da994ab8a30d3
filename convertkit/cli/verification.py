"""What `convert` and `verify` print about a verification."""

from __future__ import annotations

from collections.abc import Sequence

from convertkit.cli.output import err, out, plain, table
from convertkit.runtime.format.schema import CheckedOutput, Compared, Verification


def _figures(rows: Sequence[CheckedOutput]) -> list[object]:
    return [
        len(rows),
        f"{max(x['max_error'] for x in rows):.1e}",
        f"{max(x['row_error'] for x in rows):.1e}",
        f"{min(x['cosine'] for x in rows):.6f}",
    ]


def _show_passed(result: Compared) -> None:
    groups: dict[tuple[str, ...], list[CheckedOutput]] = {}
    for row in result["outputs"]:
        level = [row["level"]] if "level" in row else []
        groups.setdefault((*level, row["output"], row["origin"]), []).append(row)
    columns = ["Output", "Inputs", "Cases", "Largest error", "Worst row", "Cosine"]
    if "levels" in result:
        columns.insert(0, "Level")
    table(columns, ((*names, *_figures(rows)) for names, rows in groups.items()), numbers=4)
    against = ("your outputs" if names[-1] == "recorded" else "MXNet" for names in groups)
    whom = " and ".join(sorted(set(against)))
    out.print(plain(f"Verified against {whom}: {result['bound']}.", "green"))
    if not_run := [name for name, x in result.get("levels", {}).items() if x == "not_run"]:
        advice = "Loading checks such a level, until `convertkit verify` has run on a CPU with it."
        out.print(plain(f"Not run here: {', '.join(not_run)}. {advice}", "yellow"))
    for name, share in result.get("top_answer_unchanged", {}).items():
        out.print(plain(f"On your samples, the top answer of {name} is unchanged in {share:.1%}."))
    if unreached := result.get("unreached"):
        out.print(plain(f"Not tried: {', '.join(unreached)}."))
    if "reason" in result:
        err.print(plain(f"note: {result['reason']}"))


def show_verification(result: Verification) -> None:
    if result["status"] == "passed":
        _show_passed(result)
    else:
        out.print(plain(f"Unverified: {result['reason']}", "yellow"))
    if answers := result.get("recorded_answers"):
        out.print(
            f"{answers['unchanged']:,} of your {answers['rows']:,} recorded answers are the same."
        )
    if twin := result.get("fp32_twin"):
        out.print(plain(f"The same model in fp32, on this CPU, matches: {twin}."))
