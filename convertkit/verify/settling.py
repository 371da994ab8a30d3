"""Finds the open settings under which a model gives the answers that the user recorded."""

from __future__ import annotations

import itertools
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from convertkit import sources
from convertkit.config.recipe import Recipe
from convertkit.errors import BadInput
from convertkit.runtime.model import Model
from convertkit.sources.ledger import Ground, Ledger
from convertkit.sources.source import Request, Source
from convertkit.verify.answers import reproduces
from convertkit.verify.user_samples import samples_of

_MOST_COMBINATIONS = 64

Choice = dict[str, Any]


def settle(
    ledger: Ledger, attempt: Callable[[Choice], Choice | None], advance: Callable[[int, int], None]
) -> Choice | None:
    """Tries each combination of the open settings, and gives the only one that fits the answers.

    `attempt` gives the part of a combination that the model used, or None if it answers otherwise.
    With no single combination, the ledger's questions are narrowed to what is still open.
    """
    choices = ledger.open_choices()
    if (count := math.prod(map(len, choices.values()))) > _MOST_COMBINATIONS:
        ledger.remark = (
            f"The choices make {count:,} combinations, and at most {_MOST_COMBINATIONS} are tried "
            "on your recorded answers. State those that you know, and the answers settle the rest."
        )
        return None
    fitting: list[Choice] = []
    for done, values in enumerate(itertools.product(*choices.values()), 1):
        used = attempt(dict(zip(choices, values, strict=True)))
        advance(done, count)
        if used is not None and used not in fitting:
            fitting.append(used)
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        ledger.narrow({name: [x[name] for x in fitting if name in x] for name in choices})
        ledger.remark = "Your recorded answers fit each of these choices, and settle any others."
    else:
        ledger.remark = "No combination of these choices gives your recorded answers."
    return None


def _loaded_with(choice: Choice, recipe: Recipe, work: Path) -> Source:
    request = Request.of(recipe, work)
    for name, value in choice.items():
        request.ledger.witness(name, value, Ground("answers", "your recorded answers"))
    return sources.resolve(request)


def settled_by_answers(
    source: Source,
    recipe: Recipe,
    in_fp32: Callable[[Source, Path], Model],
    scratch: Path,
    advance: Callable[[int, int], None],
) -> Source:
    """The source loaded anew with the settings that fit, or else itself with fewer questions."""

    def attempt(choice: Choice) -> Choice | None:
        with tempfile.TemporaryDirectory(dir=scratch) as work:
            try:
                tried = _loaded_with(choice, recipe, Path(work))
            except BadInput:  # these choices do not go together, or not with the weights
                return None
            model = in_fp32(tried, Path(work))
            if not reproduces(model, samples_of(recipe, model.folder, model.manifest)):
                return None
        used = (x for x in tried.ledger.entries() if x["origin"] == "answers")
        return {entry["setting"]: entry["value"] for entry in used}

    if choice := settle(source.ledger, attempt, advance):
        return _loaded_with(choice, recipe, Path(tempfile.mkdtemp(dir=scratch)))
    return source
