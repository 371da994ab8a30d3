"""Attention by relative position over a memory, which Transformer-XL and XLNet share."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter

from . import parts
from .parts import Array, Attend, Input, dense, group, layer_norm


class Distances:
    """How far each key lies before each query. The keys are the memory, then the queries.

    Each distance that can occur is embedded once: `values` lists them.
    """

    def __init__(self, x: Array, memory: Array, clamp: int | None, ahead: bool = False) -> None:
        """With `ahead`, a query also sees the keys after it, whose distances are negative."""
        now = keys = queries = parts.positions(x)
        if memory is not None:
            self.remembered = size_of(memory, 1)
            keys = parts.positions(np.concatenate([parts.positions(memory), now]), 0)
            queries = now + self.remembered
        self.keys, self.between = keys, np.expand_dims(queries, 1) - np.expand_dims(keys, 0)
        if ahead and clamp is None:
            self.values = np.concatenate([keys, -now])
            columns = np.where(self.between >= 0, self.between, size_of(keys, 0) - self.between)
        else:
            self.values = keys if clamp is None else np.clip(keys, 0, clamp)
            columns = np.maximum(self.between, np.zeros_like(self.between))
        self._places = np.stack([npx.broadcast_like(np.expand_dims(now, 1), columns), columns])

    def scores(self, query: Array, embedded: Array, heads: int) -> Array:
        """The position scores, of (batch, heads, queries, keys).

        `embedded` has a row for each distance in `self.values`.
        """
        table = np.transpose(npx.reshape(embedded, (-2, heads, -1)), (1, 2, 0))
        by_distance = np.matmul(parts.split_heads(query, heads), table)
        chosen = npx.gather_nd(np.transpose(by_distance, (2, 3, 0, 1)), self._places)
        return np.transpose(chosen, (2, 3, 0, 1))

    def mask(self, within: Array) -> Array:
        """Lets a query see itself and the keys before it, where `within` holds too."""
        return np.expand_dims(np.expand_dims(np.logical_and(self.between >= 0, within), 0), 0)


def size_of(x: Array, axis: int) -> Array:
    return npx.shape_array(x)[axis].astype("int32")


def flat(bias: Any) -> Array:
    """A bias of (heads, head size), flattened to the model's units."""
    return npx.reshape(bias.data(), (-1,))


def memory_inputs(layers: int, shape: tuple[str, str], units: int) -> list[Input]:
    return [Input(f"memory{n}", (*shape, units), "float32") for n in range(layers)]


def moved_on(memory: Array, x: Array) -> Array:
    """Appends `x` to a 0.x memory, and drops its oldest steps to keep its length."""
    kept = parts.positions(memory) + size_of(x, 1)
    return np.take(np.concatenate([memory, x], axis=1), kept, axis=1, mode="clip")


class Frequencies(HybridBlock):
    """The sinusoids of 0.x, whose frequencies are saved with the weights."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.inv_freq = Parameter("inv_freq", shape=(1, (size + 1) // 2))
        self.width = 2 * self.inv_freq.shape[1]

    def forward(self, distances: Array) -> Array:
        angles = np.expand_dims(distances.astype("float32"), 1) * self.inv_freq.data()
        return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1)


class Cell(HybridBlock):
    """A layer of 0.x. With `segments` it is XLNet's, which also asks if two tokens share one."""

    def __init__(
        self, config: Any, sinusoids: int, activation: str, eps: float, segments: bool = False
    ) -> None:
        super().__init__()
        self.config, self.activation, units = config, parts.ACTIVATIONS[activation], config.units
        per_head = (config.num_heads, parts.head_size(units, config.num_heads))
        shapes = {"query_key_bias": per_head, "query_emb_bias": per_head}
        extra = {"query_seg_bias": per_head, "seg_emb": (2, *per_head)} if segments else {}
        self.attention_cell = group(
            **{name: Parameter(name, shape=shape) for name, shape in {**shapes, **extra}.items()},
            **{f"proj_{x}": dense(units, units, bias=False) for x in ("query", "key", "value")},
            proj_emb=dense(sinusoids, units, bias=False),
        )
        self.proj, self.layer_norm = dense(units, units, bias=False), layer_norm(units, eps)
        self.ffn = group(
            ffn_1=dense(units, config.hidden_size),
            ffn_2=dense(config.hidden_size, units),
            layer_norm=layer_norm(units, eps),
        )

    def _segment_scores(self, query: Array, apart: Array) -> Array:
        cell = self.attention_cell
        query = parts.split_heads(query + flat(cell.query_seg_bias), self.config.num_heads)
        scores = np.matmul(query, np.transpose(cell.seg_emb.data(), (1, 2, 0)))
        same, other = np.split(scores, 2, axis=-1)
        return np.where(apart, other, same)

    def apply_to(
        self,
        x: Array,
        memory: Array,
        distances: Distances,
        sinusoids: Array,
        mask: Array,
        apart: Array = None,
    ) -> Array:
        config, cell, ffn = self.config, self.attention_cell, self.ffn
        context = x if memory is None else np.concatenate([memory, x], axis=1)
        query, embedded = cell.proj_query(x), cell.proj_emb(sinusoids)
        bias = distances.scores(query + flat(cell.query_emb_bias), embedded, config.num_heads)
        if apart is not None:
            bias = bias + self._segment_scores(query, apart)
        attend = Attend(config.num_heads, mask, config.scaled, bias)
        key, value = parts.jointly(context, cell.proj_key, cell.proj_value)
        change = self.proj(attend(query + flat(cell.query_key_bias), key, value))
        x = self.layer_norm(change + x if config.use_residual else change)
        change = ffn.ffn_2(self.activation(ffn.ffn_1(x)))
        return ffn.layer_norm(change + x if config.use_residual else change)
