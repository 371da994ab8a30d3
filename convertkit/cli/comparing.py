"""`convertkit compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import convertkit
from convertkit.cli.output import (
    GoldColumn,
    Json,
    PairColumn,
    TextColumn,
    Threads,
    emit,
    err,
    out,
    plain,
    table,
)
from convertkit.cli.predicting import BatchSize, Truncate
from convertkit.errors import BadInput, CheckFailed

if TYPE_CHECKING:
    from convertkit.comparing.answers import Comparison

_CHANGES_SHOWN, _CHARACTERS_SHOWN = 10, 70


def _check_report_path(report: Path, file: Path) -> None:
    """Refuses a bad --report now, and not after the comparison has run."""
    if report.is_dir() or report.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"--report {report} must name a file that ends in .html")
    if report.resolve() == file.resolve():
        raise BadInput(f"--report would overwrite the rows in {file}")
    report.parent.mkdir(parents=True, exist_ok=True)


def _show(comparison: "Comparison") -> None:
    from convertkit.comparing import report

    columns, rows = report.summary_table(comparison.document())
    table(columns, rows, numbers=len(columns) - 2)
    for contender in report.compared(comparison):
        colour = "green" if comparison.passes(contender) else "red"
        out.print(plain(report.verdict(comparison, contender), colour))
        for change in contender.agreement.changes[:_CHANGES_SHOWN]:
            old, new, text = (
                x if len(x) <= _CHARACTERS_SHOWN else x[:_CHARACTERS_SHOWN] + "..."
                for x in (" ".join(y.split()) for y in (change.old, change.new, change.text))
            )
            out.print(plain(f"  row {change.row}: {old} -> {new}: {text}"))
        if (more := len(contender.agreement.changed) - _CHANGES_SHOWN) > 0:
            out.print(f"  and {more:,} more; see --report or --json")


def compare(
    file: Annotated[Path, Argument(help="Texts, with any recorded or true answers.")],
    bundles: Annotated[
        list[Path], Argument(help="With no recorded answers, the first is the baseline.")
    ],
    min_agreement: Annotated[
        float | None,
        Option(min=0, max=1, metavar="SHARE", help="Default: 1 in fp32, and otherwise 0.99."),
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="OUT.html", help="Also write the result as one page.")
    ] = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    gold_column: GoldColumn = None,
    batch_size: BatchSize = 32,
    truncate: Truncate = False,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Compare bundles' answers with your old model's, or with each other's."""
    from convertkit.comparing import answers
    from convertkit.comparing.report import page
    from convertkit.rows.columns import Columns
    from convertkit.rows.reading import read_rows

    file, report = file.expanduser(), report and report.expanduser()
    if report:
        _check_report_path(report, file)
    with file.open("rb") as stream, err.status("Compare") as status:
        contenders = [answers.Contender(str(x), convertkit.load(x, threads)) for x in bundles]
        for contender in contenders:
            contender.model.predict([])  # a bundle that cannot answer says so at once
        comparison = answers.Comparison(str(file), contenders, min_agreement)
        rows = read_rows(stream, file, Columns(text_column, pair_column, gold_column))
        answers.compare(
            comparison, rows, batch_size, truncate, lambda n: status.update(f"{n:,} rows")
        )
    document = comparison.document()
    if as_json:
        listed = [x | {"changed": list(x["changed"])} for x in document["bundles"]]
        emit(document | {"bundles": listed})
    else:
        _show(comparison)
    if report:
        report.write_text(page(comparison), "utf-8", "backslashreplace")
        err.print(plain(f"Wrote {report}."))
    if not document["ok"]:
        raise typer.Exit(CheckFailed.exit_code)
