"""The commands that read a BUNDLE. None of them needs MXNet or the compiler."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import convertkit
from convertkit.cli.output import (
    Bundle,
    GoldColumn,
    Json,
    PairColumn,
    Samples,
    Strict,
    TextColumn,
    Threads,
    emit,
    out,
    plain,
)
from convertkit.cli.predicting import choices
from convertkit.cli.verification import show_verification
from convertkit.errors import BadInput
from convertkit.rows.columns import Columns


def _save(path: Path, arrays: dict[str, Any]) -> None:
    from convertkit.graph.params import write_arrays

    draft = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        write_arrays(draft, arrays.items())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def run(
    bundle: Bundle,
    more: Annotated[
        list[str] | None, Argument(metavar="[TEXT]...", help="Further texts, after --text.")
    ] = None,
    inputs: Annotated[
        Path | None, Option(help="An .npz file with an array for each input.")
    ] = None,
    text: Annotated[
        list[str] | None, Option(help="Text for the bundle's tokenizer. Several make a batch.")
    ] = None,
    pair: Annotated[
        list[str] | None,
        Option(help="The second sentence of each text, or the passage for a question."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the outputs as an .npz file.")
    ] = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Run a bundle on arrays or on text."""
    from convertkit.graph.params import read_params
    from convertkit.runtime.text.predicting import OneBatch

    texts = [*(text or []), *(more or [])]
    if bool(inputs) == bool(texts):
        raise BadInput("give either --inputs FILE.npz or --text TEXT")
    if inputs and output and output.resolve() == inputs.resolve():
        raise BadInput(f"-o would overwrite the inputs in {inputs}")
    model = convertkit.load(bundle, threads)
    batch = None if inputs else OneBatch(model.text, texts, pair or None)
    arrays = batch.inputs() if batch else read_params(inputs or Path())
    unnamed = list(arrays) == [f"arr_{n}" for n in range(len(arrays))]
    results = model(*arrays.values()) if unnamed else model(**arrays)
    named = {spec["name"]: x for spec, x in zip(model.manifest["outputs"], results, strict=True)}
    if output:
        _save(output, named)
    predictions: list[dict[str, Any]] = [
        {"text": x, "choices": choices(answer)}
        for x, answer in zip(texts, batch.read(results) if batch else [], strict=False)
    ]
    if as_json:
        outputs = [
            {"name": name, "shape": x.shape, "dtype": x.dtype.name} for name, x in named.items()
        ]
        emit({"outputs": outputs, "predictions": predictions, "saved": output and str(output)})
        return
    for name, x in named.items():
        out.print(
            plain(f"{name}: {x.dtype}{list(x.shape)}" + (f" = {x.tolist()}" if x.size <= 8 else ""))
        )
    for prediction in predictions:
        out.print(plain(prediction["text"], "bold"))
        for choice in prediction["choices"]:
            out.print(
                plain(
                    f"  {choice['for']}: "
                    + ", ".join(f"{x['value']} {x['probability']:.1%}" for x in choice["best"])
                )
            )


def verify(
    bundle: Bundle,
    threads: Threads = None,
    samples: Samples = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    gold_column: GoldColumn = None,
    strict: Strict = None,
    as_json: Json = False,
) -> None:
    """Check a bundle's checksums, then its outputs against the stored ones of MXNet."""
    from convertkit.verify.stored import verify_bundle

    columns = Columns(text_column, pair_column, gold_column)
    result = verify_bundle(
        bundle.expanduser(), threads, samples and samples.expanduser(), bool(strict), columns
    )
    if as_json:
        emit({"bundle": str(bundle), "verification": result})
    else:
        show_verification(result)
