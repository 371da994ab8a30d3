"""`convertkit predict`, and how `run --text` shows the same answers."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import convertkit
from convertkit.bundle.text_files import Line, read_lines
from convertkit.cli.output import Bundle, Threads, err
from convertkit.errors import BadInput
from convertkit.runtime.documents import finite

if TYPE_CHECKING:
    from convertkit.runtime.model import Model

_BATCHES_SORTED_TOGETHER = 32
_SHOWN = 5


def _chunks(lines: Iterator[Line], size: int) -> Iterator[list[Line]]:
    """Groups the lines. On a bad line, it yields those before it and then raises."""
    chunk: list[Line] = []
    try:
        for line in lines:
            chunk.append(line)
            if len(chunk) == size:
                yield chunk
                chunk = []
    except BadInput:
        yield chunk
        raise
    yield chunk


def _answer(model: "Model", lines: Sequence[Line], name: str, **options: Any) -> None:
    from convertkit.runtime.text.predicting import BadText

    try:
        results = model.predict([x.text for x in lines], [x.pair for x in lines], **options)
    except BadText as error:
        _answer(model, lines[: error.index], name, **options)
        raise BadInput(f"{name}, line {lines[error.index].number}: {error.cause}") from None
    for result in results:
        sys.stdout.buffer.write(json.dumps(finite(result), ensure_ascii=False).encode() + b"\n")
    sys.stdout.buffer.flush()


def predict(
    bundle: Bundle,
    file: Annotated[
        str, Argument(help="Lines of text, or JSON Lines with text and pair. Default: stdin.")
    ] = "-",
    batch_size: Annotated[int, Option(min=1, help="How many texts run together.")] = 32,
    truncate: Annotated[
        bool, Option("--truncate", help="Cut a text that is too long for the model.")
    ] = False,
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
        size = 1 if stream.isatty() or batch_size == 1 else batch_size * _BATCHES_SORTED_TOGETHER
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
        for lines in _chunks(read_lines(stream, name), size):
            _answer(model, lines, name, batch_size=batch_size, truncate=truncate)
            count += len(lines)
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
