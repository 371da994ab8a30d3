"""The parts that all transformers share. Inside, every sequence is (batch, time, units)."""

from __future__ import annotations

import math
from typing import Any, Callable, Iterable, NamedTuple

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter, nn

from ..exports import Rejected

Array = Any

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: npx.leaky_relu(x, act_type="gelu"),
    "gelu(tanh)": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "gelu(sigmoid)": lambda x: x * npx.sigmoid(1.702 * x),
    "relu": lambda x: npx.activation(x, "relu"),
    "tanh": lambda x: npx.activation(x, "tanh"),
    "sigmoid": lambda x: npx.activation(x, "sigmoid"),
    "softrelu": lambda x: npx.activation(x, "softrelu"),
    "softsign": lambda x: npx.activation(x, "softsign"),
    "elu": lambda x: npx.leaky_relu(x, act_type="elu", slope=1.0),
    "leaky": lambda x: npx.leaky_relu(x, act_type="leaky", slope=0.1),
    "identity": lambda x: x,
}
ACTIVATIONS["approx_gelu"] = ACTIVATIONS["gelu(tanh)"]  # as 0.x spells it


class Input(NamedTuple):
    name: str
    shape: tuple[int | str, ...]
    dtype: str = "int32"
    role: str = ""  # ids, types, length, mask or positions: what text and samples put there
    bound: int | str = 0  # ids and types stay below this number; a length reaches this dimension


MASKED_POSITIONS = Input("masked_positions", ("batch", "masks"), role="positions", bound="seq")


class Model(HybridBlock):
    """A family of models. `function` names the method that is traced next."""

    other_heads: tuple[str, ...] = ()  # prefixes of weights that this head may leave unused

    def __init__(self, config: Any, head: str) -> None:
        super().__init__()
        self.config, self.head, self.function = config, head, "main"
        self.tied: dict[str, str] = {}  # other names under which a weight may be saved
        self.example_sizes: dict[str, int] = {}  # to trace at, where a length of 3 is too short
        self.least_sizes: dict[str, int] = {}  # of dimensions that the model needs this long
        self.time_first = getattr(config, "layout", "NT") == "TN" and head != "generate"

    def forward(self, *inputs: Array) -> Any:
        return getattr(self, self.function)(*inputs)

    def functions(self) -> list[str]:
        return ["main"]

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        raise NotImplementedError

    def bounds(self) -> dict[str, int]:
        """The most that each dimension, or sum of dimensions, may be."""
        return {}

    def sequence(self, time: str) -> tuple[str, str]:
        return (time, "batch") if self.time_first else ("batch", time)

    def laid_out(self, x: Array) -> Array:
        """Converts between the model's layout and batch-first, in either direction."""
        return np.swapaxes(x, 0, 1) if self.time_first else x


def one_of(possible: list[str], stated: str | None, setting: str) -> str:
    """The value of a setting, given those that the weights leave `possible`."""
    if stated in possible or (stated is None and len(possible) == 1):
        return stated or possible[0]
    if not possible:
        raise Rejected(f"the weights do not fit any {setting}")
    raise Rejected(
        f"by the weights, {setting} is {' or '.join(possible)}; set it in --model-config"
    )


def dense(inputs: int, outputs: int, bias: bool = True) -> Any:
    return nn.Dense(outputs, in_units=inputs, use_bias=bias, flatten=False)


def linear(x: Array, weight: Array, bias: Array = None) -> Array:
    """A dense layer whose weight is computed."""
    return npx.fully_connected(
        x, weight, bias, num_hidden=weight.shape[0], no_bias=bias is None, flatten=False
    )


def cut(x: Array, axis: int, begin: int, end: int | None) -> Array:
    """Slices one axis, without fixing the traced length in the graph."""
    return npx.slice(x, begin=(*[None] * axis, begin), end=(*[None] * axis, end))


def jointly(x: Array, *layers: Any) -> list[Array]:
    """The results of several dense layers of one size on `x`, computed as one product."""
    weight = np.concatenate([layer.weight.data() for layer in layers])
    biased = layers[0].bias is not None
    bias = np.concatenate([layer.bias.data() for layer in layers]) if biased else None
    width = len(layers) * layers[0].weight.shape[0]
    packed = npx.fully_connected(
        x, weight, bias, num_hidden=width, no_bias=not biased, flatten=False
    )
    return list(np.split(packed, len(layers), axis=-1))


def layer_norm(units: int, eps: float) -> Any:
    return nn.LayerNorm(epsilon=eps, in_channels=units)


def stacked(blocks: Iterable[Any]) -> Any:
    container = nn.HybridSequential()
    container.add(*blocks)
    return container


def group(**children: Any) -> Any:
    """A block that only gives its children a common prefix."""
    block = HybridBlock()
    for name, child in children.items():
        setattr(block, name, child)
    return block


def bias_only(size: int) -> Any:
    return group(bias=Parameter("bias", shape=(size,)))


def tied_logits(x: Array, embedding: Any, bias: Array = None) -> Array:
    return linear(x, embedding.weight.data(), bias)


def positions(x: Array, axis: int = 1) -> Array:
    return npx.arange_like(x, axis=axis).astype("int32")


def at_positions(x: Array, where: Array) -> Array:
    """From each sequence of `x`, the vectors at that row of `where`."""
    rows = npx.broadcast_like(np.expand_dims(positions(where, 0), 1), where)
    return npx.gather_nd(x, np.stack([rows, where]))


class Positions(HybridBlock):
    def __init__(self, count: int, units: int, learned: bool = True) -> None:
        super().__init__()
        self._embed = nn.Embedding(count, units) if learned else Sinusoids(units)

    def forward(self, where: Array) -> Array:
        return self._embed(where)


class Sinusoids(HybridBlock):
    """Sines, then cosines, of the frequencies that GluonNLP 1.0 saves with the weights."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.base_mult, self.odd = Parameter("base_mult", shape=(units // 2,)), units % 2

    def forward(self, where: Array) -> Array:
        column = np.expand_dims(where.astype("float32"), -1)
        angles = column * self.base_mult.data()
        columns = [np.sin(angles), np.cos(angles)]
        if self.odd:
            columns.append(column * 0)
        return np.concatenate(columns, axis=-1)


def position_embedding(config: Any, units: int) -> Any:
    return Positions(config.max_length, units, learned=config.pos_embed_type == "learned")


def key_mask(keys: Array, length: Array) -> Array:
    """Masks the padded keys. Every mask broadcasts to (batch, heads, queries, keys)."""
    return npx.reshape(keys, (1, 1, 1, -1)) < npx.reshape(length, (-2, 1, 1, 1))


def query_mask(queries: Array, length: Array) -> Array:
    return npx.reshape(queries, (1, 1, -1, 1)) < npx.reshape(length, (-2, 1, 1, 1))


def causal_mask(queries: Array, keys: Array) -> Array:
    return npx.reshape(keys, (1, 1, 1, -1)) <= npx.reshape(queries, (1, 1, -1, 1))


def padding_mask(queries: Array, query_length: Array, keys: Array, key_length: Array) -> Array:
    """Masks padded queries as well as padded keys, as GluonNLP does."""
    return np.logical_and(query_mask(queries, query_length), key_mask(keys, key_length))


def head_size(units: int, heads: int) -> int:
    if heads < 1 or units % heads:
        raise Rejected(
            f"{units} units do not split into {heads} heads; set num_heads in --model-config"
        )
    return units // heads


def split_heads(x: Array, heads: int) -> Array:
    return np.swapaxes(npx.reshape(x, (-2, -2, heads, -1)), 1, 2)


class Attend:
    """Attention under one mask, on keys and values that are (batch, heads, time, size)."""

    def __init__(self, heads: int, mask: Array, scaled: bool = True, bias: Array = None) -> None:
        self.heads, self.mask, self.scaled, self.bias = heads, mask, scaled, bias

    def __call__(self, query: Array, key: Array, value: Array) -> Array:
        return self.over(query, split_heads(key, self.heads), split_heads(value, self.heads))

    def over(self, query: Array, keys: Array, values: Array) -> Array:
        scores = npx.batch_dot(split_heads(query, self.heads), keys, transpose_b=True)
        if self.bias is not None:
            scores = scores + self.bias
        temperature = math.sqrt(query.shape[-1] // self.heads) if self.scaled else 1.0
        weights = npx.masked_softmax(scores, self.mask, axis=-1, temperature=temperature)
        return npx.reshape(np.swapaxes(npx.batch_dot(weights, values), 1, 2), (-2, -2, -1))


class AttendWithPast(Attend):
    """Puts each layer's past keys and values before the new ones, and keeps the new ones."""

    def __init__(self, past: Iterable[Array], *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.past = iter(past)
        self.fresh: list[Array] = []
        self.whole: list[Array] = []

    def __call__(self, query: Array, key: Array, value: Array) -> Array:
        for x in (key, value):
            self.fresh.append(split_heads(x, self.heads))
            self.whole.append(np.concatenate([next(self.past), self.fresh[-1]], axis=2))
        return self.over(query, *self.whole[-2:])


def continued_positions(past: Array, x: Array) -> tuple[Array, Array]:
    """The positions of the new queries, and of all keys, after a past of (..., ..., time, ...)."""
    before, now = positions(past, 2), positions(x)
    return now + npx.shape_array(past)[2].astype("int32"), positions(
        np.concatenate([before, now]), 0
    )


class FeedForward(HybridBlock):
    def __init__(
        self,
        units: int,
        hidden: int,
        activation: str,
        norm: Any,
        pre_norm: bool,
        bias: bool = True,
        gated: bool = False,
    ) -> None:
        super().__init__()
        self.ffn_1, self.ffn_2 = dense(units, hidden, bias), dense(hidden, units, bias)
        self.gated_ffn_1 = dense(units, hidden, bias) if gated else None
        self.layer_norm, self.pre_norm, self.activation = norm, pre_norm, ACTIVATIONS[activation]

    def forward(self, x: Array) -> Array:
        inner = self.layer_norm(x) if self.pre_norm else x
        if self.gated_ffn_1 is None:
            inner = self.activation(self.ffn_1(inner))
        else:
            inner = self.activation(self.gated_ffn_1(inner)) * self.ffn_1(inner)
        x = self.ffn_2(inner) + x
        return x if self.pre_norm else self.layer_norm(x)


def residual(x: Array, norm: Any, pre_norm: bool, change: Callable[[Array], Array]) -> Array:
    """With `pre_norm`, GluonNLP adds the change to the normalised data, not to the original."""
    x = norm(x) if pre_norm else x
    x = change(x) + x
    return x if pre_norm else norm(x)


class EncoderLayer(HybridBlock):
    def __init__(self, sizes: Any, eps: float) -> None:
        super().__init__()
        units, self.pre_norm = sizes.units, getattr(sizes, "pre_norm", False)
        self.attn_qkv = dense(units, 3 * units, getattr(sizes, "use_qkv_bias", True))
        self.attention_proj, self.layer_norm = dense(units, units), layer_norm(units, eps)
        self.ffn = FeedForward(
            units, sizes.hidden_size, sizes.activation, layer_norm(units, eps), self.pre_norm
        )

    def apply_to(self, x: Array, attend: Attend) -> Array:
        def attention(y: Array) -> Array:
            return self.attention_proj(attend(*np.split(self.attn_qkv(y), 3, axis=-1)))

        return self.ffn(residual(x, self.layer_norm, self.pre_norm, attention))


def answer_spans(scores: Array, allowed: Array) -> tuple[Array, Array]:
    """Log-probabilities of each position starting and ending the answer."""
    mask = allowed.astype("bool")
    start, end = (npx.masked_log_softmax(scores[:, :, n], mask, axis=-1) for n in range(2))
    return start, end


def cache_inputs(
    name: str, rows: str, time: str, layers: int, heads: int, size: int
) -> list[Input]:
    return [
        Input(f"{name}{n}", (rows, heads, time, size), "float32", name) for n in range(2 * layers)
    ]
