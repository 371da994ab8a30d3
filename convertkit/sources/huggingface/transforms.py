"""Changes renamed weights into the block's layout, with the transforms that a card names.

A transform skips weights that are missing or that do not fit it. Loading the block reports those.
"""

from __future__ import annotations

import numpy as np

from convertkit.graph.params import Arrays
from convertkit.sources.cards.huggingface import FirstRow, TiedOutput, Weights
from convertkit.sources.huggingface.patterns import matches, rewritten
from convertkit.sources.model_settings import Settings, flattened


def _concatenate(arrays: Arrays, marks: list[str]) -> None:
    """With the marks #q, #k and #v: qkv#q.bias, qkv#k.bias and qkv#v.bias become qkv.bias."""
    for name in [name for name in arrays if marks[0] in name]:
        parts = [name.replace(marks[0], mark) for mark in marks]
        if all(part in arrays and arrays[part].shape == arrays[name].shape for part in parts):
            arrays[name.replace(marks[0], "")] = np.concatenate([arrays.pop(x) for x in parts])


def _add_first_row(arrays: Arrays, rule: FirstRow, settings: Settings) -> None:
    if rule.of in arrays and rule.to in arrays:
        row, kept = arrays.pop(rule.of)[0].astype(np.float32), flattened(settings)[rule.last_rows]
        arrays[rule.to] = arrays[rule.to][-kept:] + row


def _tie_output(arrays: Arrays, rule: TiedOutput, settings: Settings) -> None:
    if rule.weight not in arrays:
        return
    is_copy = np.array_equal(arrays[rule.weight], arrays.get(rule.embedding, ()))
    if settings.get(rule.setting) and is_copy:
        del arrays[rule.weight]
    else:
        settings[rule.setting] = False


def transform(arrays: Arrays, rules: Weights, settings: Settings) -> None:
    """Brings the arrays into the block's layout, in place.

    `settings` changes too, where the output layer turns out not to be tied.
    """
    if rules.concatenate:
        _concatenate(arrays, rules.concatenate)
    for name in list(arrays):
        if matches(rules.transpose, name):
            arrays[name] = arrays[name].T
        if added := rewritten(rules.zeros, name):
            arrays[added] = np.zeros_like(arrays[name])
        for pattern, count in rules.skip_rows.items():
            if pattern.fullmatch(name):
                arrays[name] = arrays[name][count:]
    if rules.add_first_row:
        _add_first_row(arrays, rules.add_first_row, settings)
    if rules.tied_output:
        _tie_output(arrays, rules.tied_output, settings)
