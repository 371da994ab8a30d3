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


def check_order(given: Sequence[str], trained: Sequence[str], evidence: str) -> None:
    """Refuses labels that are the training script's own names, but not in its order."""
    ours, theirs = ([label.lower() for label in labels] for labels in (given, trained))
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise BadInput(
            f"--labels has the model's labels in another order. By {evidence}, it was trained "
            f"with {','.join(trained)}. Leave --labels out to use those."
        )
