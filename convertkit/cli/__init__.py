"""The command line. Commands import what they need when they run, so that --help stays quick."""

from __future__ import annotations

import io
import sys
from typing import Annotated

import typer

from convertkit import __version__
from convertkit.cli import comparing, converting, generating, predicting, running, serving, timing
from convertkit.cli.output import fail
from convertkit.errors import ConvertkitError, Unavailable, explained_os_errors

# Typer's boxed help would take longer to import than all the rest.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(converting.convert)
app.command()(converting.audit_ops)
app.command()(converting.trace)
app.command()(predicting.predict)
app.command()(comparing.compare)
app.command()(running.run)
app.command()(generating.generate)
app.command()(serving.serve)
app.command()(running.verify)
app.command()(timing.bench)
app.command("list")(converting.list_catalog)
app.command()(converting.setup)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"convertkit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Compile GluonNLP and MXNet models to verified libraries. Try: convertkit convert bart"""


def _run() -> None:
    try:
        app(prog_name="convertkit")
    except ModuleNotFoundError as error:
        raise Unavailable(
            f"this command needs {error.name}, which is not installed. Install convertkit with "
            "its dependencies, or in Docker use the target cpu: the target serve only runs bundles."
        ) from error


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' texts are shown in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with explained_os_errors():
            _run()
    except ConvertkitError as error:
        fail(error, as_json="--json" in sys.argv)
        sys.exit(error.exit_code)
