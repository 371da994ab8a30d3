"""Results go to standard output, and everything else to standard error.

Names from a user's files are only ever shown as plain text, never as markup or control codes.
"""

from __future__ import annotations

import dataclasses
import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from convertkit.errors import ConvertkitError, Unsettled
from convertkit.runtime.format.documents import finite

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Bundle = Annotated[Path, typer.Argument(help="The bundle's folder.")]
Threads = Annotated[
    int | None,
    typer.Option(
        help="CPU threads for each call, up to the cores that the process may use. "
        "Default: TVM_NUM_THREADS, or else those cores, within any CPU quota."
    ),
]
Samples = Annotated[
    Path | None,
    typer.Option(help="Your own inputs to verify on: an .npz, or texts with any old answers."),
]
TextColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The column of the texts.")]
PairColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The column of their pairs.")]
GoldColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column of the true answers.")
]
Strict = Annotated[
    bool | None, typer.Option("--strict", help="Exit 1 unless verification ran and passed.")
]

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(value: object, style: str = "") -> Text:
    return Text(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value)), style)


def emit(document: dict[str, Any]) -> None:
    typer.echo(json.dumps(finite({"ok": True, **document}), indent=2))


def fail(error: ConvertkitError, as_json: bool) -> None:
    err.print(Text.assemble(("error: ", "bold red"), plain(error)))
    if as_json:
        document = {"ok": False, "error": str(error), "exit_code": error.exit_code}
        if problems := getattr(error, "problems", None):
            document["problems"] = [dataclasses.asdict(problem) for problem in problems]
        if isinstance(error, Unsettled):
            document["settings"] = error.settings
        if verification := getattr(error, "verification", None):
            document["verification"] = verification
        emit(document)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], numbers: int = 0) -> None:
    """The last `numbers` columns align to the right."""
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, column in enumerate(columns):
        shown.add_column(
            column,
            justify="right" if position >= len(columns) - numbers else "left",
            overflow="fold",
        )
    for row in rows:
        shown.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    # Off a terminal, lines are not wrapped.
    (out if out.is_terminal else Console(width=200)).print(shown)


class Stages:
    """A spinner or a bar on a terminal, and one line for each finished stage."""

    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        from rich import progress

        started = time.monotonic()
        columns = (
            progress.SpinnerColumn(),
            "{task.description}",
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
        )
        self._bar = progress.Progress(
            *columns, console=err, transient=True, disable=not err.is_terminal
        )
        with self._bar:
            self._task = self._bar.add_task(title, total=None)
            yield
        err.print(
            Text.assemble(("done ", "green"), f"{title} ({time.monotonic() - started:.1f} s)")
        )

    def advance(self, done: int, total: int) -> None:
        self._bar.update(self._task, completed=done, total=total)
        if not err.is_terminal and (done % 10 == 0 or done == total):
            err.print(f"     {done} of {total}")
