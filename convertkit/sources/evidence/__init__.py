"""What a training script left besides its weights: the checkpoint's name, a log, pickled flags.

The card's `scripts` say what to look for. `releases.py` reads the traces in the weights themselves.
"""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from convertkit.errors import BadInput
from convertkit.graph.params import Arrays
from convertkit.graph.specs import natural_order
from convertkit.sources.cards import Card, cards
from convertkit.sources.cards.scripts import Script, StockHead
from convertkit.sources.evidence.logs import logged_flags
from convertkit.sources.evidence.metadata import read_metadata
from convertkit.sources.ledger import Ground, Ledger
from convertkit.sources.model_settings import Settings
from convertkit.sources.recognition import Match

_MODEL_FLAGS = ("bert_model", "model_name", "model")


@dataclass
class Evidence:
    """What the files say, other than the settings that they give the ledger."""

    model: tuple[str, Ground] | None = None  # the name of the zoo model that was trained
    labels: tuple[list[str], Ground] | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Found:
    """A checkpoint, as far as its weights describe it."""

    file: Path
    saved: Arrays  # under the names that `save_parameters` gives
    body: Match
    head: str  # that it was saved with
    head_shapes: Sequence[Sequence[int]]  # of its dense layers, if it is a classifier


def model_in_name(card: Card, file: Path) -> str | None:
    """The zoo model whose name opens the file's, as in the zoo and in the scripts of 1.0."""
    names = [x for x in card.variants if re.match(rf"{re.escape(x)}[-_.]", file.name)]
    return max(names, key=len, default=None)


def _fits(script: Script, found: Found, task: str | None, flags: Settings) -> bool:
    """Whether a run with these flags can have made this checkpoint."""
    card, sizes = found.body.card, found.body.sizes
    if task and str(flags.get(script.task_flag, task)).lower() != task.lower():
        return False
    if any(flags.get(x, sizes.get(y)) != sizes.get(y) for x, y in script.size_flags.items()):
        return False
    # Other scripts write logs of the same name, and have another flag for the model.
    zoo = [name for other in cards() for name in other.variants]
    named = [x for flag, x in flags.items() if flag in (script.model_flag, *_MODEL_FLAGS)]
    in_name = model_in_name(card, found.file)
    possible = [in_name] if in_name else found.body.zoo_models() or list(card.variants)
    return all(name in possible for name in named if name in zoo)


def _witness(script: Script, flags: Settings, ground: Ground, ledger: Ledger) -> None:
    for name, rule in script.from_flags.items():
        if (value := flags.get(rule.flag)) is not None:
            value = bool(re.fullmatch(rule.matches, str(value))) if rule.matches else value
            ledger.witness(name, value, ground)
    for name, value in (flags | script.fixed).items():
        if value is not None:
            ledger.witness(name, value, ground)


def _is_stock(stock: StockHead, found: Found, classes: int | None) -> bool:
    """Whether the head has the names and shapes of the script's classifier."""
    beside = [name for name in found.saved if not name.startswith(stock.body)]
    weights = sorted(fnmatch.filter(beside, stock.layers), key=natural_order)
    shapes = found.head_shapes
    return (
        len(weights) == len(shapes) == stock.count
        and len(beside) == 2 * stock.count
        and all(rows == columns for rows, columns in shapes[:-1])
        and classes in (None, shapes[-1][0])
    )


def _read_task(
    script: Script, found: Found, task: str, ground: Ground, ledger: Ledger, evidence: Evidence
) -> None:
    """Takes the labels of the task, and the pooling of the script's classifier."""
    labels = found.body.card.tasks.get(task.lower())
    classes = None if labels is None else max(len(labels), 1)
    shapes = found.head_shapes
    if labels and len(labels) == (shapes[-1][0] if shapes else found.body.sizes.get("num_classes")):
        evidence.labels = labels, ground
    if script.classifier and _is_stock(script.classifier, found, classes):
        ledger.witness("pooling", "pooler" if found.body.has_pooler else "first", ground)
        if activation := script.classifier.activation:
            ledger.witness("head_activation", activation, ground)


def _read_pickle(
    script: Script, found: Found, has_labels: bool, evidence: Evidence
) -> tuple[Settings, str] | None:
    """The flags that the script pickled, and that file's name. Its tags go into `evidence`."""
    path = found.file.with_name(re.sub(script.checkpoint, script.metadata or "", found.file.name))
    if not path.is_file():
        return None
    try:
        flags, tags = read_metadata(path)
        if len(tags) != (count := found.body.sizes.get("num_tag_types")):
            raise BadInput(f"{path} has {len(tags)} tags, and {found.file.name} has {count}")
    except BadInput as error:
        if not has_labels:
            raise BadInput(f"{error}. Give the tags with --labels.") from None
        evidence.notes.append(f"{error}, so it was not used.")
        return None
    evidence.labels = tags, Ground("file", path.name)
    return flags, path.name


def _read_script(
    script: Script, found: Found, has_labels: bool, ledger: Ledger, evidence: Evidence
) -> None:
    card, by_name = found.body.card, Ground("file", f"the name {found.file.name}")
    name = re.fullmatch(script.checkpoint, found.file.name)
    in_name = name.groupdict() if name else {}
    task = in_name.pop("task", None)
    if script.metadata:
        left = _read_pickle(script, found, has_labels, evidence) if name else None
    else:
        left = logged_flags(script, found.file, functools.partial(_fits, script, found, task))
    flags, ground = (left[0], Ground("file", left[1])) if left else ({}, by_name)
    if left:
        _witness(script, flags, ground, ledger)
        if (model := str(flags.get(script.model_flag or ""))) in card.variants:
            evidence.model = evidence.model or (model, ground)
    is_stock_name = bool(name) and (task is None or task.lower() in card.tasks)
    if is_stock_name:
        _witness(script, in_name, by_name, ledger)
    if task and is_stock_name:
        _read_task(script, found, task, by_name, ledger, evidence)
    elif script.task_flag in flags:
        _read_task(script, found, str(flags[script.task_flag]), ground, ledger, evidence)


def gather(found: Found, has_labels: bool, ledger: Ledger) -> Evidence:
    """Enters in the ledger each setting that the files around the checkpoint give.

    With `has_labels`, a file of tags that cannot be used is no error.
    """
    card, evidence = found.body.card, Evidence()
    if model := model_in_name(card, found.file):
        evidence.model = model, Ground("file", f"the name {found.file.name}")
    for script in card.scripts.values():
        if script.head in (None, found.head):
            _read_script(script, found, has_labels, ledger, evidence)
    return evidence
