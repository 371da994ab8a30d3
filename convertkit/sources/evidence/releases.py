"""Tells which release of GluonNLP 0.x trained an encoder, from its layers of attention.

0.8 saves each projection's weight and then its bias, and later releases save the biases first.
0.9 joins the three biases end to end, but adds them to outputs that alternate between query, key
and value by head. So 0.9 and 0.10 compute different things from the same file.

A bias that acts on keys shifts all of a query's scores alike, and gets no gradient. The part of a
zoo model's biases that fine-tuning has left in place therefore shows which release it was.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from convertkit.graph.params import Arrays
from convertkit.graph.specs import natural_order
from convertkit.sources.cards import Variant

OLDEST, SHUFFLED, NEWEST = "v0.8", "v0.9", "v0.10"
_PROJECTIONS = ("proj_query", "proj_key", "proj_value")
_WEIGHT_THEN_BIAS = [f"{x}.{part}" for x in _PROJECTIONS for part in ("weight", "bias")]
_BIASES_FIRST = [f"{x}.{part}" for part in ("bias", "weight") for x in _PROJECTIONS]
_SAMPLED = 8  # values of each kind that a card holds
_STILL = 1e-5  # the most that rounding noise moves a bias with no gradient
_TRAINED = (3e-5, 1e-2)  # how far fine-tuning moves one; further is another model's pre-training
_CONTRAST = 30  # the least ratio between the two movements


def _cells(arrays: Arrays) -> list[str]:
    """The prefix of each layer's projections."""
    ending = _BIASES_FIRST[0]
    found = (name.removesuffix(ending) for name in arrays if name.endswith(ending))
    whole = (cell for cell in found if all(cell + x in arrays for x in _BIASES_FIRST))
    return sorted(whole, key=natural_order)


def by_order(arrays: Arrays) -> list[str]:
    """The releases that save parameters in this order, the newest first."""
    for cell in _cells(arrays)[:1]:
        order = [name.removeprefix(cell) for name in arrays if name.startswith(cell)]
        if order == _WEIGHT_THEN_BIAS:
            return [OLDEST]
        if order == _BIASES_FIRST:
            return [NEWEST, SHUFFLED]
    return [NEWEST, SHUFFLED, OLDEST]


def _joined(arrays: Arrays, cell: str) -> np.ndarray:
    return np.concatenate([arrays[f"{cell}{x}.bias"].ravel() for x in _PROJECTIONS])


def read_alike(arrays: Arrays, heads: int | None) -> bool:
    """Whether 0.9 and 0.10 add the same biases. `heads` is None if it is not known."""
    return heads == 1 or all(np.ptp(_joined(arrays, cell)) == 0 for cell in _cells(arrays))


def key_biases(arrays: Arrays, heads: int) -> dict[str, np.ndarray]:
    """For 0.9 and for 0.10, a sample of the biases that only this release adds to keys.

    They are from the last layer.
    """
    by_head = _joined(arrays, _cells(arrays)[-1]).reshape(3 * heads, -1)
    # 0.9 reads every third row as a key's, from row 1. 0.10 reads the middle third so.
    newest = next(row for row in range(heads, 2 * heads) if row % 3 != 1)
    return {SHUFFLED: by_head[1, :_SAMPLED], NEWEST: by_head[newest, :_SAMPLED]}


def _unmoved(ours: Mapping[str, np.ndarray], zoo: Mapping[str, Sequence[float]]) -> str | None:
    moved = {release: np.median(np.abs(ours[release] - zoo[release])) for release in ours}
    still, trained = sorted(moved, key=moved.__getitem__)
    is_decisive = (
        moved[still] <= min(_STILL, moved[trained] / _CONTRAST)
        and _TRAINED[0] <= moved[trained] <= _TRAINED[1]
    )
    return still if is_decisive else None


def by_key_biases(arrays: Arrays, heads: int, models: Iterable[Variant]) -> tuple[str, str] | None:
    """The release that fine-tuned one of these models, and that model's data set, if decisive."""
    for dataset, zoo in (x for model in models for x in model.key_biases.items()):
        if release := _unmoved(key_biases(arrays, heads), zoo):
            return release, dataset
    return None
