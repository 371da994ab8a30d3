"""The `serve` command."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from convertkit.cli.output import PairColumn, TextColumn, Threads, err, plain
from convertkit.errors import BadInput, Unavailable

SAGEMAKER_MODEL = Path("/opt/ml/model")


def _sagemaker_bundles() -> list[str]:
    """What SageMaker unpacked: an archive of a bundle's files, or of bundles' folders."""
    from convertkit.runtime.format.manifest import MANIFEST

    found = [*SAGEMAKER_MODEL.glob(MANIFEST)] or sorted(SAGEMAKER_MODEL.glob(f"*/{MANIFEST}"))
    if not found:
        raise BadInput(f"name a bundle to serve; there is none in {SAGEMAKER_MODEL}")
    return [str(manifest.parent) for manifest in found]


def named_bundles(arguments: Sequence[str]) -> dict[str, Path]:
    """Each bundle by its name, which is its folder's unless it is given as NAME=BUNDLE."""
    bundles: dict[str, Path] = {}
    for argument in arguments or _sagemaker_bundles():
        name, is_named, folder = argument.partition("=")
        if not is_named or os.path.isdir(argument):
            name, folder = Path(os.path.abspath(argument)).name, argument
        if not name or not folder:
            raise BadInput(f"'{argument}' must be a bundle's folder, or NAME=BUNDLE")
        if name in bundles:
            raise BadInput(f"two bundles are named '{name}'; name each, as in NAME={folder}")
        bundles[name] = Path(folder)
    return bundles


def serve(
    bundles: Annotated[
        list[str] | None,
        Argument(metavar="[NAME=]BUNDLE...", help=f"Default: SageMaker's {SAGEMAKER_MODEL}."),
    ] = None,
    host: Annotated[
        str, Option(envvar="CONVERTKIT_HOST", help="0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(envvar="SAGEMAKER_BIND_TO_PORT", min=0, max=65535, help="0 takes a free one.")
    ] = 8080,
    truncate: Annotated[
        bool,
        Option(
            "--truncate",
            envvar="CONVERTKIT_TRUNCATE",
            help="Cut a text that is too long for the model.",
        ),
    ] = False,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    max_body_mb: Annotated[
        int, Option(envvar="CONVERTKIT_MAX_BODY_MB", min=1, help="The largest body.")
    ] = 6,
    max_texts: Annotated[
        int, Option(envvar="CONVERTKIT_MAX_TEXTS", min=1, help="The most texts of one request.")
    ] = 2048,
    max_queue: Annotated[
        int, Option(envvar="CONVERTKIT_MAX_QUEUE", min=1, help="The most open requests per model.")
    ] = 256,
    max_new_tokens: Annotated[
        int,
        Option(
            envvar="CONVERTKIT_MAX_NEW_TOKENS", min=1, help="The most that a request may ask for."
        ),
    ] = 1024,
    threads: Threads = None,
    replicas: Annotated[
        int, Option(envvar="CONVERTKIT_REPLICAS", help="How many batches of a model run at once.")
    ] = 1,
    device: Annotated[int, Option(help="The GPU's number.")] = 0,
) -> None:
    """Answer HTTP requests, at the routes of Multi Model Server, SageMaker and OpenAI.

    If CONVERTKIT_API_TOKEN is set, callers must send it as a bearer token.
    """
    try:
        from convertkit.serving import App, Limits, server
    except ModuleNotFoundError as error:
        raise Unavailable(f"serving needs {error.name}: pip install 'convertkit[serve]'") from None

    named = named_bundles(bundles or [])
    if not host:
        raise BadInput("--host is empty; to listen on every address, give 0.0.0.0")

    def load() -> App:
        return App(
            named,
            limits=Limits(max_body_mb, max_texts, max_queue, max_new_tokens),
            truncate=truncate,
            text_column=text_column,
            pair_column=pair_column,
            threads=threads,
            replicas=replicas,
            device=device,
        )

    server.serve(
        load, host, port, lambda url: err.print(plain(f"Serving {', '.join(named)} at {url}"))
    )
