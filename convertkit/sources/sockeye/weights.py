"""Brings the parameters of every Sockeye 2 release into one layout.

Up to 2.1, a projection's rows are all the keys and then all the values, and attention over the
source has a layer for each. From 2.2 on they alternate head by head, and that attention has one
layer, `ff_kv`. During 2.1, the decoder's `self_attention` was renamed `autoregr_layer`.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.graph.params import Arrays, read_params
from convertkit.sources.model_settings import Settings


def _keys_and_values(rows: np.ndarray, heads: int) -> tuple[np.ndarray, np.ndarray]:
    by_head = rows.reshape(heads, 2, -1, rows.shape[1])
    return by_head[:, 0].reshape(-1, rows.shape[1]), by_head[:, 1].reshape(-1, rows.shape[1])


def _separated(name: str, weight: np.ndarray, settings: Settings, file: Path) -> Arrays:
    """The arrays that replace one in which keys and values alternate."""
    stack = settings["config_encoder" if name.startswith("encoder.") else "config_decoder"]
    units, heads = stack["model_size"], stack["attention_heads"]
    queries = units if ".ff_in." in name else 0
    fits = weight.ndim == 2 and weight.size and len(weight) == queries + 2 * units
    if not fits or not heads or units % heads:
        raise BadInput(
            f"{file}: {name} is {weight.shape}, which does not fit model_size={units} "
            f"and attention_heads={heads}"
        )
    keys, values = _keys_and_values(weight[queries:], heads)
    if queries:
        return {name: np.concatenate([weight[:queries], keys, values])}
    return {name.replace("ff_kv", "ff_k"): keys, name.replace("ff_kv", "ff_v"): values}


def read_weights(file: Path, settings: Settings) -> Arrays:
    """The parameters, under the names and in the layout of the card's block."""
    limits.check_file(file, limits.PARAMS_BYTES)
    saved = read_params(file)
    alternates = any(name.endswith(".ff_kv.weight") for name in saved)
    arrays: Arrays = {}
    for saved_name, weight in saved.items():
        name = saved_name.replace("autoregr_layer", "self_attention")
        if alternates and name.endswith((".ff_in.weight", ".ff_kv.weight")):
            arrays |= _separated(name, weight, settings, file)
        else:
            arrays[name] = weight
    return arrays
