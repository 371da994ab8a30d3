"""Compiles GluonNLP and MXNet models to verified libraries for CPUs and GPUs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from convertkit.errors import (
    BadInput,
    CheckFailed,
    ConvertkitError,
    Unavailable,
    Unsettled,
    explained_os_errors,
)

if TYPE_CHECKING:
    from convertkit.conversion import Conversion
    from convertkit.runtime.model import Model

__all__ = [
    "BadInput",
    "CheckFailed",
    "ConvertkitError",
    "Unavailable",
    "Unsettled",
    "convert",
    "load",
]
__version__ = "0.2.0"

StrPath = str | os.PathLike[str]


def convert(
    source: StrPath,
    *,
    output: StrPath,
    target: StrPath = "cpu",
    weights: StrPath | None = None,
    model_config: StrPath | None = None,
    head: str | None = None,
    inputs: Sequence[str] = (),
    dims: Sequence[str] = (),
    precision: str = "fp32",
    tune: int = 0,
    skip_padding: bool = False,
    verify: bool = True,
    force: bool = False,
    python: StrPath | None = None,
    plugins: Sequence[StrPath] = (),
    tune_at: Sequence[str] = (),
    rpc: str | None = None,
    samples: StrPath | None = None,
    strict: bool = False,
    vocab: StrPath | None = None,
    target_vocab: StrPath | None = None,
    vocab_order: str | None = None,
    tokenizer: StrPath | None = None,
    labels: Sequence[str] | StrPath = (),
    dump_ir: StrPath | None = None,
    keep: Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
    revision: str | None = None,
    text_column: str | None = None,
    pair_column: str | None = None,
    gold_column: str | None = None,
) -> Conversion:
    """Writes a bundle to the folder `output`. The options are those of `convertkit convert`."""
    options = dict(locals())
    from convertkit import conversion
    from convertkit.config.recipe import Recipe
    from convertkit.config.settings import validated

    return conversion.convert(validated(Recipe, options, "convert()"))


def load(
    bundle: StrPath,
    threads: int | None = None,
    replicas: int = 1,
    check: bool = True,
    device: int = 0,
) -> Model:
    """Loads a bundle. By default the replicas share the cores that the process may use.

    `replicas` calls run at once, over one copy of the weights. With `check`, a bundle that could
    not run where it was built is held to its stored reference first. `device` is a GPU's number.
    """
    from convertkit.runtime.model import Model

    with explained_os_errors():
        return Model(bundle, threads, replicas, check, device)
