"""The names under which a record, in a file or in a request, holds its text and its pair."""

from __future__ import annotations

import re

# The later names in each are those of GLUE's files.
TEXT_NAMES = ("text", "sentence", "sentence1", "question", "question1", "#1_string")
PAIR_NAMES = ("pair", "text_pair", "sentence2", "context", "question2", "#2_string")


def plain_name(name: str) -> str:
    """A name without what people vary: its letter case and its separators."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
