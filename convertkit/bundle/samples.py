"""Made-up inputs that suit a model: ids within its vocabulary, and uneven valid lengths."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from convertkit.errors import BadInput, unknown
from convertkit.runtime.format.manifest import batch_names
from convertkit.runtime.format.schema import Description, Input, Size

Sizes = dict[str, int]


def within_bounds(manifest: Description, sizes: Mapping[str, int]) -> Sizes:
    return {name: min(max(sizes[name], lo), hi) for name, (lo, hi) in manifest["dims"].items()}


def sizes_of(manifest: Description, inputs: Mapping[str, np.ndarray]) -> Sizes:
    """The value that each named size has in these inputs."""
    return {
        name: size
        for spec in manifest["inputs"]
        for name, size in zip(spec["shape"], inputs[spec["name"]].shape, strict=True)
        if isinstance(name, str)
    }


def typical_sizes(manifest: Description, chosen: Mapping[str, tuple[int, int]]) -> Sizes:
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
    manifest: Description, sizes: Sizes, seed: int = 0, uneven: bool = True, positive: bool = False
) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    specs = manifest["inputs"]

    def resolved(size: Size) -> int:
        return sizes[size] if isinstance(size, str) else size

    def longest(spec: Input) -> int:
        bound = spec["bound"]
        if bound in sizes or (isinstance(bound, int) and bound):
            return resolved(bound)
        (batch,) = spec["shape"]
        times = [
            x["shape"][1 - x["shape"].index(batch)]
            for x in specs
            if len(x["shape"]) > 1 and batch in x["shape"][:2]
        ]
        return min(map(resolved, times), default=1)

    def values(spec: Input) -> np.ndarray:
        shape, role = tuple(map(resolved, spec["shape"])), spec.get("role")
        if role in ("ids", "types"):
            return random.integers(0, max(int(spec["bound"]), 1), shape)
        if role == "labels":  # 0 is CTC's padding, and MXNet does not check a label's range
            return random.integers(1, 3, shape)
        if role == "positions":
            return random.integers(0, max(longest(spec), 1), shape)
        if role == "length" and len(shape) == 1:
            top = longest(spec)
            return np.linspace(top, -(-top // 3) if uneven else top, shape[0]).round()
        if role == "mask" or not spec["dtype"].startswith("float"):
            return random.random(shape) < 0.7
        return random.uniform(0.05, 0.95, shape) if positive else random.standard_normal(shape)

    return {spec["name"]: np.asarray(values(spec)).astype(spec["dtype"]) for spec in specs}
