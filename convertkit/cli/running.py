"""The commands that read a BUNDLE. None of them needs MXNet or the compiler."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import convertkit
from convertkit.cli.output import (
    Bundle,
    Json,
    Samples,
    Strict,
    Threads,
    emit,
    out,
    plain,
    table,
)
from convertkit.cli.predicting import choices
from convertkit.cli.verification import show_verification
from convertkit.errors import BadInput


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
    strict: Strict = None,
    as_json: Json = False,
) -> None:
    """Check a bundle's checksums, then its outputs against the stored ones of MXNet."""
    from convertkit.verify.stored import verify_bundle

    result = verify_bundle(
        bundle.expanduser(), threads, samples and samples.expanduser(), bool(strict)
    )
    if as_json:
        emit({"bundle": str(bundle), "verification": result})
    else:
        show_verification(result)


def bench(
    bundle: Bundle,
    dims: Annotated[
        list[str] | None, Option("--dim", metavar="NAME=N", help="Default: batch 1, length 128.")
    ] = None,
    inputs: Annotated[
        Path | None, Option(help="An .npz file to time instead of made-up inputs.")
    ] = None,
    calls: Annotated[int, Option(min=1, help="How many calls to time.")] = 30,
    profile: Annotated[
        bool, Option("--profile", help="Also show the time of each kernel.")
    ] = False,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure a bundle's latency and throughput."""
    from convertkit.bundle import samples, timing
    from convertkit.graph.params import read_params
    from convertkit.graph.specs import parse_dims
    from convertkit.runtime.manifest import batch_names

    model = convertkit.load(bundle, threads)
    manifest = model.manifest
    arrays = (
        read_params(inputs)
        if inputs
        else samples.sample_inputs(
            manifest, samples.typical_sizes(manifest, parse_dims(dims or [])), uneven=False
        )
    )
    latency = timing.latency(model, arrays, calls)
    sizes = {
        dim: n
        for x in manifest["inputs"]
        for dim, n in zip(x["shape"], arrays[x["name"]].shape, strict=True)
        if isinstance(dim, str)
    }
    batch = max((sizes[name] for name in batch_names(manifest)), default=1)
    kernels = timing.profile(model, arrays, min(calls, 10)) if profile else []
    rate = 1e3 / latency["mean"]
    if as_json:
        emit(
            {
                "sizes": sizes,
                "threads": model.library.threads,
                "level": model.level,
                "calls": calls,
                "latency_ms": latency,
                "calls_per_second": rate,
                "items_per_second": rate * batch,
                "kernels": kernels,
            }
        )
        return
    if kernels:
        rows = (
            (x["kernel"], x["result"], x["launches"], f"{x['ms']:.2f}", f"{x['share']:.1%}")
            for x in kernels
        )
        table(["Kernel", "Result", "Launches", "ms", "Share"], rows, numbers=3)
    out.print(
        plain(
            ", ".join(
                [
                    *(f"{name} {size}" for name, size in sizes.items()),
                    *([f"level {model.level}"] if model.level else []),
                    f"{model.library.threads} threads",
                    f"{calls} calls",
                ]
            )
        )
    )
    out.print(
        "latency in ms: " + ", ".join(f"{name} {value:.2f}" for name, value in latency.items())
    )
    out.print(f"throughput: {rate:.1f} calls/s, {rate * batch:.1f} items/s")
