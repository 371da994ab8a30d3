"""What the code that builds a source's tokenizers collects on its way."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from convertkit.sources.source import Source


class Draft:
    """The text side of `source` while it is being built. The source itself does not change."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.settings = source.text.settings.copy()
        self.notes: list[str] = []
        self.tokenizer: Path | None = None
        self.target_tokenizer: Path | None = None

    def takes_no_text(self, reason: str) -> None:
        self.settings["missing"] = reason
        self.notes.append(f"The bundle takes ids and not text. {reason}")

    def finished(self) -> Source:
        """The source with the tokenizers, settings and notes of this draft."""
        text = replace(
            self.source.text,
            tokenizer=self.tokenizer,
            target_tokenizer=self.target_tokenizer,
            settings=self.settings,
        )
        return replace(self.source, text=text).with_notes(*self.notes)
