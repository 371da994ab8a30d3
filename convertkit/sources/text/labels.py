"""`--labels`: the names of a model's classes or tags."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from convertkit.errors import BadInput
from convertkit.sources.text.vocabulary import read_text


def read_labels(given: Sequence[str]) -> list[str]:
    """Reads a list of labels, one string with commas, or a file with one label a line."""
    if len(given) == 1 and os.path.isfile(path := Path(given[0]).expanduser()):
        labels = [label for line in read_text(path).splitlines() if (label := line.strip())]
    else:
        labels = [label.strip() for label in (given[0].split(",") if len(given) == 1 else given)]
    if not labels or "" in labels:
        raise BadInput("--labels holds an empty name")
    if twice := [label for label, count in Counter(labels).items() if count > 1]:
        raise BadInput(f"--labels names '{twice[0]}' twice")
    return labels
