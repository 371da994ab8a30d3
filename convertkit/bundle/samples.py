"""Made-up inputs that suit a model: ids within its vocabulary, and uneven valid lengths."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from convertkit.errors import BadInput, unknown
from convertkit.runtime.manifest import Manifest, batch_names

Sizes = dict[str, int]


def within_bounds(manifest: Manifest, sizes: Mapping[str, int]) -> Sizes:
    return {name: min(max(sizes[name], lo), hi) for name, (lo, hi) in manifest["dims"].items()}


def typical_sizes(manifest: Manifest, chosen: Mapping[str, tuple[int, int]]) -> Sizes:
    """Sizes to measure at: batch 1 and length 128, unless chosen."""
    for name, (lo, hi) in chosen.items():
        if name not in manifest["dims"]:
            raise unknown("dimension", name, manifest["dims"])
        if lo != hi:
            raise BadInput(f"give '{name}' one size to measure at, not a range")
    batches = batch_names(manifest)
    usual = {
        name: 1 if name in batches else 0 if name == "past" else 128 for name in manifest["dims"]
    }
    return within_bounds(manifest, usual) | {name: lo for name, (lo, _) in chosen.items()}


def sample_inputs(
    manifest: Manifest, sizes: Sizes, seed: int = 0, uneven: bool = True, positive: bool = False
) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    specs = manifest["inputs"]
    shapes = {
        spec["name"]: tuple(sizes.get(size, size) for size in spec["shape"]) for spec in specs
    }

    def longest(spec: Mapping[str, Any]) -> int:
        if isinstance(spec.get("bound"), int) and spec["bound"]:
            return int(spec["bound"])
        if spec.get("bound") in sizes:
            return sizes[spec["bound"]]
        (batch,) = spec["shape"]
        times = [
            x["shape"][1 - x["shape"].index(batch)]
            for x in specs
            if len(x["shape"]) > 1 and batch in x["shape"][:2]
        ]
        return int(min((sizes.get(size, size) for size in times), default=1))

    def values(spec: Mapping[str, Any]) -> np.ndarray:
        shape, role = shapes[spec["name"]], spec.get("role")
        if role in ("ids", "types"):
            return random.integers(0, max(spec["bound"], 1), shape)
        if role == "positions":
            return random.integers(0, max(longest(spec), 1), shape)
        if role == "length" and len(shape) == 1:
            top = longest(spec)
            return np.linspace(top, -(-top // 3) if uneven else top, shape[0]).round()
        if role == "mask" or not spec["dtype"].startswith("float"):
            return random.random(shape) < 0.7
        return random.uniform(0.05, 0.95, shape) if positive else random.standard_normal(shape)

    return {spec["name"]: np.asarray(values(spec)).astype(spec["dtype"]) for spec in specs}
