"""The options that choose rows, and the rows' bundles and workers."""

from __future__ import annotations

import argparse
import dataclasses
import hashlib
import importlib.metadata
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import convertkit
from benchmarks.engines import Request
from benchmarks.harness import workers, workloads
from benchmarks.harness.workers import CHECKOUT, Worker
from benchmarks.harness.workloads import Classification, Workload, named
from convertkit.rows.columns import Columns
from convertkit.rows.reading import read_rows
from convertkit.runtime.host import cpu_flags

_CONVERT = "import convertkit, json, sys; convertkit.convert(**json.loads(sys.argv[1]))"


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = workers.parser(description)
    names = ", ".join(x.name for x in workloads.WORKLOADS)
    arguments.add_argument(
        "rows",
        nargs="*",
        type=named,
        help=f"the start of a name, or a precision. By default all of: {names}",
    )
    arguments.add_argument(
        "--texts",
        type=texts_of,
        metavar="FILE",
        help="a file of rows for the classifier, in place of made-up texts",
    )
    return arguments


def texts_of(path: str) -> tuple[str, ...]:
    try:
        with open(path, "rb") as file:
            texts = tuple(x.text for x in read_rows(file, path, Columns(), reads_answers=False))
    except (OSError, convertkit.BadInput) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not texts:
        raise argparse.ArgumentTypeError(f"{path} has no texts")
    return texts


def prepare(options: argparse.Namespace) -> None:
    """Makes the folder --work, with a cache that keeps earlier tuning out of the figures."""
    options.work = options.work.absolute()
    options.work.mkdir(parents=True, exist_ok=True)
    os.environ["CONVERTKIT_CACHE"] = str(options.work / "no-records")


def parse(arguments: argparse.ArgumentParser) -> argparse.Namespace:
    options = arguments.parse_args()
    chosen = dict.fromkeys(row for rows in options.rows for row in rows) or workloads.WORKLOADS
    options.rows = [
        dataclasses.replace(row, texts=options.texts, batch=len(options.texts))
        if options.texts and isinstance(row, Classification)
        else row
        for row in chosen
    ]
    prepare(options)
    return options


def recipe(options: argparse.Namespace, row: Workload, output: Path) -> dict[str, Any]:
    """Unverified, because verifying takes longer than the race, which compares outputs itself."""
    common = {"precision": row.precision, "output": output, "force": True, "verify": False}
    return row.recipe(options) | common


def convert(arguments: dict[str, Any], checkout: Path = CHECKOUT) -> None:
    print(f"converting {arguments['output']}", file=sys.stderr, flush=True)
    command = [sys.executable, "-c", _CONVERT, json.dumps(arguments, default=str)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    if subprocess.run(command, cwd=checkout, env=environment, check=False).returncode:
        raise SystemExit(f"{arguments['output']} could not be converted; the error is above")


def fingerprint(checkout: Path) -> str:
    """A hash of what decides a bundle besides its recipe: the compiler, packages and the CPU."""
    packages = sorted(f"{x.name} {x.version}" for x in importlib.metadata.distributions())
    digest = hashlib.sha256(json.dumps([packages, sorted(cpu_flags())]).encode())
    for folder in ("convertkit", "configs", "models"):
        for path in sorted((checkout / folder).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(f"{path.relative_to(checkout)}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def build(
    options: argparse.Namespace, folder: Path, checkout: Path = CHECKOUT, target: str = "cpu"
) -> dict[Workload, Path]:
    """A bundle in `folder` for each row. All are made before anything is timed.

    A bundle that is already there is kept only if the same compiler made it from the same recipe.
    """
    folder.mkdir(parents=True, exist_ok=True)
    bundles = {row: folder / f"{row.model}-{row.precision}" for row in options.rows}
    recipes = {x: recipe(options, row, x) | {"target": target} for row, x in bundles.items()}
    compiler = fingerprint(checkout)

    def refresh(bundle: Path) -> None:
        stamp = bundle.with_name(f"{bundle.name}.made-by")
        origin = json.dumps([compiler, recipes[bundle]], default=str)
        if not (bundle.exists() and stamp.exists() and stamp.read_text() == origin):
            stamp.unlink(missing_ok=True)
            convert(recipes[bundle], checkout)
            stamp.write_text(origin)

    with ThreadPoolExecutor(options.threads) as pool:
        list(pool.map(refresh, recipes))
    return bundles


def ours(
    options: argparse.Namespace,
    row: Workload,
    bundle: Path,
    request: Request,
    checkout: Path = CHECKOUT,
) -> Worker:
    setup = row.setup(options) | {"bundle": bundle, "checkout": checkout}
    return Worker(options, "convertkit", request=request, **setup)
