"""One vector for a text, from the states of its tokens, as sentence-transformers makes it."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx

from . import parts
from .parts import Array, dense, group, stacked


def layers(steps: list[Any]) -> Any:
    """The steps after pooling: a dense layer if it has a shape, or else L2 normalisation."""
    return stacked(dense(x.shape[1], x.shape[0], x.bias) if x.shape else group() for x in steps)


def pooled(mode: str, x: Array, length: Array) -> Array:
    def real(values: Array, others: float = 0) -> Array:
        return npx.sequence_mask(values, length, use_sequence_length=True, value=others, axis=1)

    count = np.expand_dims(np.maximum(length, 1).astype("float32"), 1)
    if mode == "cls":
        return x[:, 0, :]
    if mode == "lasttoken":
        return x[parts.positions(x, 0), length - 1]
    if mode == "max":
        return np.max(real(x, -1e9), axis=1)
    if mode == "weightedmean":
        places = npx.reshape(npx.arange_like(x, axis=1) + 1, (1, -1, 1))
        return np.sum(real(x * places), axis=1) / (count * (count + 1) / 2)
    return np.sum(real(x), axis=1) / (count if mode == "mean" else np.sqrt(count))


def embedding(x: Array, length: Array, modes: list[str], steps: list[Any], built: Any) -> Array:
    vector = np.concatenate([pooled(mode, x, length) for mode in modes], axis=1)
    for step, layer in zip(steps, built):
        if not step.shape:
            size = np.sqrt(np.sum(vector * vector, axis=1, keepdims=True))
            vector = vector / np.maximum(size, 1e-12)
        else:
            vector = (
                parts.ACTIVATIONS[step.activation](layer(vector))
                if step.activation
                else layer(vector)
            )
    return vector
