"""`convertkit bench`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import convertkit
from convertkit.cli.converting import Keep, ModelConfig, Python, Weights, recipe_of
from convertkit.cli.output import Bundle, Json, Threads, emit, out, plain, table
from convertkit.errors import BadInput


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
    against: Annotated[
        str | None, Option(metavar="SOURCE", help="Also time the bundle's source in MXNet.")
    ] = None,
    weights: Weights = None,
    model_config: ModelConfig = None,
    keep: Keep = None,
    python: Python = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure a bundle's latency and throughput."""
    from convertkit.bundle import samples, timing
    from convertkit.graph.params import read_params
    from convertkit.graph.specs import parse_dims
    from convertkit.runtime.format.manifest import batch_names

    of_source = {"weights": weights, "model_config": model_config, "keep": keep, "python": python}
    if any(of_source.values()) and not against:
        raise BadInput("--weights, --model-config, --keep and --python go with --against SOURCE")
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
    sizes = samples.sizes_of(manifest, arrays)
    batch = max((sizes[name] for name in batch_names(manifest)), default=1)
    kernels = timing.profile(model, arrays, min(calls, 10)) if profile else []
    rate = 1e3 / latency["mean"]
    beside = None
    if against:
        from convertkit.comparing.speed import against_mxnet

        beside = against_mxnet(model, arrays, calls, recipe_of({"source": against, **of_source}))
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
                "against": beside,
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
    if beside:
        out.print(
            f"MXNet {beside['mxnet']} takes {beside['mxnet_ms']:.2f} ms, and in turns with it the "
            f"bundle {beside['bundle_ms']:.2f} ms: a ratio of {beside['ratio']:.2g}."
        )
