"""`convertkit predict`, and how `run --text` shows the same answers."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import convertkit
from convertkit.cli.output import Bundle, PairColumn, TextColumn, Threads, err
from convertkit.rows.answering import BATCHES_SORTED_TOGETHER, answered, chunks
from convertkit.rows.columns import Columns, Row
from convertkit.rows.reading import read_rows
from convertkit.runtime.format.documents import finite

if TYPE_CHECKING:
    from convertkit.runtime.model import Model

BatchSize = Annotated[int, Option(min=1, help="How many texts run together.")]
Truncate = Annotated[bool, Option("--truncate", help="Cut a text that is too long for the model.")]

_SHOWN = 5


def _print_answers(model: "Model", rows: Sequence[Row], name: str, **options: Any) -> None:
    for row, answer in answered(model, rows, name, **options):
        known = {"row": row.number} if row.id is None else {"row": row.number, "id": row.id}
        line = json.dumps(finite(known | answer), ensure_ascii=False)
        sys.stdout.buffer.write(line.encode(errors="backslashreplace") + b"\n")
    sys.stdout.buffer.flush()


def predict(
    bundle: Bundle,
    file: Annotated[
        str, Argument(help="Lines of text, JSON, CSV, TSV or Parquet. Default: stdin.")
    ] = "-",
    batch_size: BatchSize = 32,
    truncate: Truncate = False,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    threads: Threads = None,
    as_json: Annotated[bool, Option("--json", help="Print a failure as JSON too.")] = False,
) -> None:
    """Answer each text of a file, and print one line of JSON for each."""
    from rich import progress

    model = convertkit.load(bundle, threads)
    model.predict([])  # a bundle that cannot answer says so before anything is read
    with ExitStack() as stack:
        stream = (
            sys.stdin.buffer
            if file == "-"
            else stack.enter_context(Path(file).expanduser().open("rb"))
        )
        # Someone who types, or waits for each answer, cannot wait for a chunk to fill.
        size = 1 if stream.isatty() or batch_size == 1 else batch_size * BATCHES_SORTED_TOGETHER
        shown = (
            err.is_terminal and not stream.isatty() and not (sys.stdout.isatty() and file == "-")
        )
        bar = stack.enter_context(
            progress.Progress(console=err, transient=True, disable=not shown, redirect_stdout=False)
        )
        total = os.fstat(stream.fileno()).st_size if shown and stream.seekable() else None
        task, name, count = (
            bar.add_task("Predict", total=total),
            "standard input" if file == "-" else file,
            0,
        )
        columns = Columns(text_column, pair_column)
        for rows in chunks(read_rows(stream, name, columns, reads_answers=False), size):
            _print_answers(model, rows, name, batch_size=batch_size, truncate=truncate)
            count += len(rows)
            bar.update(
                task, description=f"{count:,} texts", completed=stream.tell() if total else 0
            )


def _choice(what: str, best: Sequence[tuple[Any, float]]) -> dict[str, Any]:
    return {"for": what, "best": [{"value": x, "probability": p} for x, p in best[:_SHOWN]]}


def choices(result: dict[str, Any]) -> list[dict[str, Any]]:
    """A result of `predict`, in the form that `run --text` prints."""
    if "masks" in result:
        places = (
            [("next", result["next"])]
            if "next" in result
            else [("mask", x) for x in result["masks"]]
        )
        return [_choice(what, [(x["token"], x["score"]) for x in best]) for what, best in places]
    if "answer" in result:
        return [_choice("answer", [(result["answer"], result["score"])])]
    if "words" in result:
        return [_choice(x["word"], [(x["label"], x["score"])]) for x in result["words"]]
    if "scores" in result:
        return [_choice("label", sorted(result["scores"].items(), key=lambda item: -item[1]))]
    return []
