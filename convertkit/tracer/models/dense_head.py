"""A head of dense layers on an encoder's states, with the owner's pooling and activation."""

from __future__ import annotations

from typing import Any, Callable

from . import parts, pooling
from .parts import Array, dense, stacked


def layers(head: Any) -> Any:
    return stacked(dense(x.shape[1], x.shape[0], x.bias) for x in head.layers)


def logits(
    head: Any, built: Any, x: Array, length: Array, pooler: Callable[[Array], Array]
) -> Array:
    """The head's logits, for each token if there is no pooling. `pooler` is the body's own."""
    if head.pooling == "pooler":
        x = pooler(x)
    elif head.pooling:
        x = pooling.pooled("cls" if head.pooling == "first" else head.pooling, x, length)
    for number, layer in enumerate(built):
        if number and head.activation != "none":
            x = parts.ACTIVATIONS[head.activation](x)
        x = layer(x)
    return x
