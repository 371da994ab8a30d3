"""Gives a source its tokenizer and its labels."""

from __future__ import annotations

from pathlib import Path

from convertkit.sources.source import Request, Source


def attach_text(source: Source, request: Request, beside: Path | None) -> None:
    """`beside` is the folder of a GluonNLP checkpoint."""
    if beside and (beside / "tokenizer.json").is_file():
        source.tokenizer = beside / "tokenizer.json"
